//! Ranks, calls and communicators in words, for `status` and for the report's warnings.

use super::{BlockMismatch, Caller, CommName, Difference, Mismatch, Variant};
use crate::units::counted;
use rankscope_format::definition::CommKind;
use rankscope_format::event::SiteId;
use rankscope_format::functions::{Api, Reduction, Role};
use rankscope_format::rank::WorldRank;
use rankscope_ledger::Definitions;
use rankscope_model::RankSet;
use rankscope_trace::{PathFrame, Place, Symbols, WorldInfo, is_interpreter};
use std::collections::BTreeMap;

/// What Python's libraries call the functions that they put around their public ones.
const DECORATORS: [&str; 4] = ["wrapper", "wrapped", "inner", "_wrapped_call_impl"];

pub trait Naming {
    fn world(&self) -> &WorldInfo;
    fn symbols(&self) -> &Symbols;
    fn definitions(&self, rank: WorldRank) -> Option<&Definitions>;

    /// `ranks 0-2`, or `rank 0 and rank 1 of world 2`.
    fn ranks<'a>(&self, ranks: impl IntoIterator<Item = &'a WorldRank>) -> String {
        let (world, mut by_world) = (self.world(), BTreeMap::<_, Vec<_>>::new());
        for (home, rank) in ranks.into_iter().map(|&rank| world.home_of(rank)) {
            by_world.entry(home).or_default().push(rank);
        }
        let described =
            by_world.into_iter().map(|(home, ranks)| match RankSet::from_iter(ranks).describe() {
                ranks if world.joined.is_empty() => ranks,
                ranks => format!("{ranks} of world {home}"),
            });
        Vec::from_iter(described).join(" and ")
    }

    fn rank(&self, rank: WorldRank) -> String {
        self.ranks(&[rank])
    }

    fn place(&self, rank: WorldRank, site: SiteId) -> Place {
        self.definitions(rank).map(|it| self.symbols().place(it, site)).unwrap_or_default()
    }

    /// ` at io.c:212`, or nothing if the site is unknown.
    fn at(&self, rank: WorldRank, site: SiteId) -> String {
        let mut place = self.place(rank, site);
        // A binding has the interpreter call it once the program is over.
        if place.address.as_deref().is_some_and(is_interpreter) {
            return " as Python exits".into();
        }
        place.function.take_if(|_| place.file.is_some() && place.line.is_some());
        if place == Place::default() { String::new() } else { format!(" at {place}") }
    }

    /// The same, or ` in main > save > write_all (io.c:212)` if the path says more.
    fn location(&self, caller: &Caller) -> String {
        let frames = self.frames(caller);
        // PyTorch's backward pass has a thread of its own, and only its site is the user's.
        let is_users_site = || self.place(caller.rank, caller.site).line.is_some();
        if frames.len() < 2
            || PathFrame::is_only_interpreter(&frames)
            || frames.iter().all(|it| it.is_library) && is_users_site()
        {
            return self.at(caller.rank, caller.site);
        }
        let through = library_function(&frames).filter(|_| !self.is_barrier(caller));
        let through = through.map(|name| format!(", through {name}")).unwrap_or_default();
        format!(" in {}{through}", PathFrame::describe(&frames))
    }

    fn frames(&self, caller: &Caller) -> Vec<PathFrame<'_>> {
        let path = self.definitions(caller.rank).map(|it| self.symbols().path(it, caller.path));
        path.unwrap_or_default().frames
    }

    /// NCCL has none, so frameworks make a small all-reduce.
    fn is_barrier(&self, caller: &Caller) -> bool {
        caller.function.name == "ncclAllReduce"
            && library_function(&self.frames(caller)) == Some("barrier")
    }

    /// `, from main (a.c:9)`: where the path leaves one of `others` that has the same `location`.
    fn fork(&self, caller: &Caller, others: impl Iterator<Item = Caller>) -> String {
        let (own, location) = (self.frames(caller), self.location(caller));
        let alike = others.filter(|it| self.location(it) == location);
        let forks = alike.filter_map(|it| own.iter().zip(self.frames(&it)).find(|(a, b)| *a != b));
        let fork = forks.map(|(frame, _)| frame).find(|frame| !frame.is_library);
        fork.map(|it| format!(", from {}{}", it.name, it.position())).unwrap_or_default()
    }

    /// `MPI_Bcast at io.c:212`.
    fn call(&self, caller: &Caller) -> String {
        format!("{}{}", caller.function.name, self.location(caller))
    }

    /// By the program's own name for it, or else by its number.
    fn comm(
        &self,
        CommName { kind, number, is_world, definition: (rank, id), .. }: CommName,
    ) -> String {
        let name = self.definitions(rank).and_then(|it| it.comms.get(&id)?.name.as_ref());
        let kind = match kind {
            CommKind::Kernels => return format!("{}'s group {number}", name.map_or("", |it| it)),
            // Only PyTorch names NCCL's.
            CommKind::Ccl if name.is_some() => "process group",
            CommKind::Mpi | CommKind::Ccl => "communicator",
            CommKind::Gloo => "process group",
            CommKind::Team => "team",
            CommKind::Window => "window",
            CommKind::File => "file",
        };
        match name {
            Some(name) if name.ends_with("SHMEM_TEAM_WORLD") => name.clone(),
            Some(name) if name != "MPI_COMM_WORLD" => format!("{kind} \"{name}\""),
            _ if is_world => "MPI_COMM_WORLD".into(),
            _ => format!("{kind} {number}"),
        }
    }

    /// The call that made it, unless it has a name.
    fn origin(&self, CommName { definition: (rank, id), .. }: CommName) -> Option<Caller> {
        let definitions = self.definitions(rank)?;
        let call = definitions.comms.get(&id).filter(|entry| entry.name.is_none())?.made_by?.call;
        Some(Caller {
            rank,
            function: call.function.function(),
            site: call.site,
            path: definitions.context(call.context).path,
        })
    }

    /// `Communicator 2 was made by MPI_Cart_create at grid.c:7.`
    fn made_by(&self, comm: CommName) -> Option<String> {
        let (caller, name) = (self.origin(comm)?, capitalized(&self.comm(comm)));
        Some(match caller.function.role {
            Role::Init => format!("{name} leads from a spawned job to its parent."),
            _ => format!("{name} was made by {}.", self.call(&caller)),
        })
    }

    /// `at collective #812 on communicator 2`.
    fn point(&self, Mismatch { comm, number, difference }: &Mismatch) -> String {
        let when = if let Difference::Trimmed(_) = difference { "before" } else { "at" };
        format!("{when} collective {} on {}", self.ordinal(*comm, *number), self.comm(*comm))
    }

    /// `#812`, or `with SeqNum 813` where PyTorch's own number is known.
    fn ordinal(&self, comm: CommName, number: u64) -> String {
        let (rank, id) = comm.definition;
        match self.definitions(rank).and_then(|it| it.comms.get(&id)?.seq_num(number)) {
            Some(seq_num) => format!("with SeqNum {seq_num}"),
            None => format!("#{}", comm.ordinal(number)),
        }
    }

    /// A sentence for each side.
    fn sides(&self, mismatch: &Mismatch) -> Vec<String> {
        match &mismatch.difference {
            Difference::Calls(variants) => {
                let all = Vec::from_iter(variants);
                let side = |it: &Variant| {
                    format!(
                        "{} entered {}.",
                        capitalized(&self.ranks(&it.ranks)),
                        self.variant(it, &all)
                    )
                };
                variants.iter().map(side).collect()
            }
            Difference::Blocks(BlockMismatch::Pairs(pairs)) => {
                Vec::from_iter(pairs.iter().map(|pair| {
                    format!(
                        "{} sends {} to {} in {}, which expects {}{}.",
                        capitalized(&self.rank(pair.sender.rank)),
                        counted(pair.sent, "byte"),
                        self.rank(pair.receiver.rank),
                        self.call(&pair.sender),
                        counted(pair.expected, "byte"),
                        Some(self.location(&pair.receiver))
                            .filter(|it| *it != self.location(&pair.sender))
                            .unwrap_or_default(),
                    )
                }))
            }
            &Difference::Blocks(BlockMismatch::Totals { caller, sent, expected, .. }) => {
                let [sent, expected] =
                    [sent, expected].map(|it| counted(it.try_into().unwrap_or(u64::MAX), "byte"));
                vec![format!(
                    "In {}, the members send {sent} in all, and expect {expected}.",
                    self.call(&caller)
                )]
            }
            Difference::Trimmed(ranks) => vec![format!(
                "{} entered other collectives than the rest, in a part of the run that is no longer in the logs.",
                capitalized(&self.ranks(ranks))
            )],
        }
    }

    /// `MPI_Reduce of 16 bytes with root 0 at a.c:7`. Its type and operator are given if `all` differ in them.
    fn variant(&self, variant: &Variant, all: &[&Variant]) -> String {
        let Variant { caller, terms, reduction, element_size, .. } = variant;
        let other_type =
            all.iter().any(|it| it.element_size != *element_size && it.element_size != 0);
        let other_operator =
            all.iter().any(|it| it.reduction.is_some_and(|its| Some(its) != *reduction));
        let size = terms.bytes.map(|bytes| match u64::from(*element_size) {
            each @ 1.. if other_type => format!(
                " of {} ({} of {})",
                counted(bytes, "byte"),
                counted(bytes / each, "element"),
                counted(each, "byte")
            ),
            _ => format!(" of {}", counted(bytes, "byte")),
        });
        let operator =
            reduction.filter(|_| other_operator).map(|it| operator_name(it, caller.function.api));
        let with = Vec::from_iter(
            operator.into_iter().chain(terms.root.map(|root| format!("root {}", root.0))),
        );
        let with =
            if with.is_empty() { String::new() } else { format!(" with {}", with.join(" and ")) };
        let what = match self.is_barrier(caller) {
            true => format!("barrier ({})", caller.function.name),
            false => format!("{}{}{with}", caller.function.name, size.unwrap_or_default()),
        };
        format!(
            "{what}{}{}",
            self.location(caller),
            self.fork(caller, all.iter().map(|it| it.caller)),
        )
    }
}

/// The one that the user's code has called.
fn library_function<'a>(frames: &[PathFrame<'a>]) -> Option<&'a str> {
    let beyond = &frames[frames.iter().rposition(|it| !it.is_library)? + 1..];
    beyond.iter().map(|it| it.name).find(|name| !DECORATORS.contains(name))
}

fn operator_name(reduction: Reduction, api: Api) -> String {
    match (reduction, api) {
        (Reduction::UserDefined, _) => "an operator of the program's".into(),
        (_, Api::Mpi) => format!("MPI_{reduction:?}").to_uppercase(),
        (_, Api::Ccl) => format!("nccl{reduction:?}"),
        (_, Api::Shmem) => format!("{reduction:?}").to_lowercase(),
        (Reduction::Prod, Api::Torch) => "ReduceOp.PRODUCT".into(),
        (_, Api::Torch) => format!("ReduceOp.{}", format!("{reduction:?}").to_uppercase()),
    }
}

pub fn capitalized(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}
