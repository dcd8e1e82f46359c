//! `status --stacks`: where the threads of this host's ranks are now, grouped where that is equal.

mod native;
mod python;

use std::collections::{BTreeMap, BTreeSet};
use std::{fs, io};

use nix::unistd::gethostname;
use rankscope_format::rank::WorldRank;
use rankscope_ledger::Definitions;
use rankscope_model::Snapshot;
use rankscope_trace::{End, RankLog, Symbols};
use serde::Serialize;

use super::names::described;
use crate::text::counted;

pub const HOW_TO_ALLOW_STACKS: &str = "run it as root, or have an administrator run `sysctl kernel.yama.ptrace_scope=0`; in a container, add the capability SYS_PTRACE";
const MAX_GROUPS_SHOWN: usize = 12;
/// How many frames are shown at each end of a long stack.
const FRAMES_SHOWN: usize = 12;

#[derive(Serialize)]
pub struct Stacks {
    /// Those of main threads come first.
    stacks: Vec<Group>,
    unread_stacks: Vec<Unread>,
}

#[derive(Serialize)]
struct Group {
    ranks: BTreeSet<WorldRank>,
    threads: u32,
    #[serde(flatten)]
    stack: Stack,
    /// The frames inside the traced call, from one of the threads. They are not compared, since
    /// threads that poll would all differ there.
    inner: Vec<String>,
}

/// Both lists have the innermost first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Stack {
    main_thread: bool,
    thread_name: String,
    python: Vec<String>,
    native: Vec<String>,
}

#[derive(Serialize)]
struct Unread {
    ranks: BTreeSet<WorldRank>,
    reason: String,
}

impl Stacks {
    pub fn read(snapshot: &Snapshot) -> Self {
        let mut unread = BTreeMap::<String, BTreeSet<WorldRank>>::new();
        let mut seen = Vec::new();
        for rank in snapshot.ranks.iter().map(|rank| &rank.log) {
            let mut report_failure =
                |reason| _ = unread.entry(reason).or_default().insert(rank.rank);
            match maps_of(rank) {
                Ok(maps) => {
                    let mut definitions = Definitions::default();
                    let threads =
                        native::read(rank.identity.pid, &mut definitions, &mut report_failure);
                    let python = python::read(rank.identity.pid, &maps).map_err(report_failure);
                    seen.push((rank, definitions, threads, python.unwrap_or_default()));
                }
                Err(reason) => report_failure(reason),
            }
        }

        let definitions = seen.iter().map(|(_, definitions, ..)| definitions);
        let symbols = Symbols::resolve(&snapshot.world.dir, definitions);
        let mut groups = BTreeMap::<Stack, Group>::new();
        for (rank, definitions, threads, mut python) in seen {
            let mut stacks = Vec::from_iter(threads.into_iter().map(|thread| {
                let (inner, native) = thread.frames(&symbols, &definitions);
                let own = python.extract_if(.., |(id, _)| *id == Some(thread.id));
                let (main_thread, python) =
                    (thread.id == rank.identity.pid, own.flat_map(|it| it.1).collect());
                (Stack { main_thread, thread_name: thread.name, python, native }, inner)
            }));
            stacks.extend(python.into_iter().map(|(id, python)| {
                let (main_thread, native) = (id == Some(rank.identity.pid), Vec::new());
                (Stack { main_thread, thread_name: "(Python)".into(), python, native }, Vec::new())
            }));
            for (stack, inner) in stacks {
                let empty = Group { ranks: BTreeSet::new(), threads: 0, stack, inner };
                let group = groups.entry(empty.stack.clone()).or_insert(empty);
                group.ranks.insert(rank.rank);
                group.threads += 1;
            }
        }
        let mut stacks = Vec::from_iter(groups.into_values());
        stacks.sort_by_key(|it| {
            let is_only_native = it.inner.is_empty() && it.stack.python.is_empty();
            (!it.stack.main_thread, is_only_native, it.ranks.first().copied())
        });
        let unread_stacks =
            unread.into_iter().map(|(reason, ranks)| Unread { ranks, reason }).collect();
        Self { stacks, unread_stacks }
    }

    pub fn paragraphs(&self, culprits: &[WorldRank]) -> Vec<Vec<String>> {
        let mut groups = Vec::from_iter(&self.stacks);
        groups.sort_by_key(|it| {
            !(it.stack.main_thread && it.ranks.iter().any(|rank| culprits.contains(rank)))
        });
        let rest = groups.split_off(groups.len().min(MAX_GROUPS_SHOWN));
        let mut notes = Vec::new();
        if !rest.is_empty() {
            notes
                .push(format!("and {}; --json has all", counted(rest.len() as u64, "other stack")));
        }
        for Unread { ranks, reason } in &self.unread_stacks {
            notes.push(format!("{}: {reason}", described(ranks)));
        }
        groups.into_iter().map(Group::lines).chain([notes]).collect()
    }
}

impl Group {
    fn lines(&self) -> Vec<String> {
        let Stack { main_thread, thread_name, python, native } = &self.stack;
        let which = match self.threads {
            _ if *main_thread => "main thread".into(),
            threads => format!("{} named {thread_name}", counted(threads, "thread")),
        };
        let mut lines = vec![format!("{}, {which}:", described(&self.ranks))];
        let inner = self.inner.iter().map(|frame| format!("| {frame}"));
        let python = python.iter().map(|frame| format!("Python: {frame}"));
        for mut frames in [python.collect(), inner.collect(), native.clone()] {
            if frames.len() > 2 * FRAMES_SHOWN + 1 {
                let middle = FRAMES_SHOWN..frames.len() - FRAMES_SHOWN;
                frames.splice(middle.clone(), [format!("... {} more", middle.len())]);
            }
            lines.extend(frames.iter().map(|frame| format!("    {frame}")));
        }
        lines
    }
}

/// Fails unless the maps show that the process with the rank's id is still that rank.
fn maps_of(rank: &RankLog) -> Result<String, String> {
    let (host, pid) = (&rank.identity.host, rank.identity.pid);
    match fs::read(format!("/proc/{pid}/maps")).map(|maps| String::from_utf8_lossy(&maps).into_owned()) {
        Ok(maps) if maps.contains(rank.stem()) => Ok(maps),
        _ if rank.end != End::Running => Err("no stacks, since the process has ended or gives no sign of life".into()),
        _ if gethostname().is_ok_and(|own| own != **host) => Err(format!("no stacks from here; try: status --stacks on {host}")),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(reason(&error)),
        _ => Err("no stacks, since the process is not visible; try: status --stacks inside its container".into()),
    }
}

fn reason(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::PermissionDenied => format!(
            "stacks are missing, since looking is not permitted, or a debugger is attached; try: {HOW_TO_ALLOW_STACKS}"
        ),
        _ => format!("a thread's stack is missing: {error}"),
    }
}
