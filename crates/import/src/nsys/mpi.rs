//! The tables that `--trace=mpi` adds. A call has a row for each of its requests.

use super::{Session, members, process_and_thread};
use crate::mpi::{self, Call, Communicator, Mpi, NO_PEER, Transfer};
use crate::process::Process;
use crate::sqlite::{Database, Row};
use crate::vocabulary::MOST_RANKS;
use anyhow::Result;
use rankscope_format::event::{ANY_TAG, CommId};
use rankscope_format::functions::{Function, Mode, Role};
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_ledger::Peer;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;

const TABLES: [&str; 5] = [
    "MPI_P2P_EVENTS",
    "MPI_COLLECTIVES_EVENTS",
    "MPI_START_WAIT_EVENTS",
    "MPI_RMA_EVENTS",
    "MPI_OTHER_EVENTS",
];
const UNKNOWN_COMM: &str = "some MPI calls are on communicators that the export does not describe, so no waiting is found in them";

struct Event {
    thread: u32,
    during: Range<u64>,
    function: &'static Function,
    comm: Option<i64>,
    request: Option<i64>,
    peer: i32,
    tag: i32,
    root: Option<i32>,
    sizes: [u64; 2],
}

/// Follows one process's handles, which MPI uses again once they are free.
#[derive(Default)]
struct Handles {
    /// By handle, and from when on.
    comms: BTreeMap<(i64, u64), CommId>,
    /// Each with whether it receives.
    persistent: FxHashMap<i64, (bool, Transfer)>,
    /// The call that made it, and the latest to wait for it or test it. No row says which test succeeded.
    requests: FxHashMap<i64, (u32, Option<u32>)>,
}

pub fn read(database: &Database, session: &mut Session) -> Result<()> {
    let (mut pids, mut handles) = (FxHashMap::default(), BTreeMap::<u32, Handles>::new());
    database.each("MPI_RANKS", |row| {
        let rank = row.or_zero("rank");
        session.owner(row).rank = Some(WorldRank(rank));
        pids.insert(rank, process_and_thread(row).0);
    })?;
    database.each("MPI_COMMUNICATORS", |row| {
        let since = session.time(row, "timestamp").unwrap_or(0);
        let Some(&pid) = pids.get(&row.or_zero("rank")) else { return };
        let Some(process) = session.processes.get_mut(&pid) else { return };
        let id = add_comm(process, row);
        // The world is described a moment after it is first used.
        let since = if row.or_zero::<i64>("parentHandle") == 0 { 0 } else { since };
        handles.entry(pid).or_default().comms.insert((row.or_zero("commHandle"), since), id);
    })?;
    let mut events = BTreeMap::<u32, Vec<Event>>::new();
    for table in TABLES {
        database.each(table, |row| {
            session.owner(row);
            events.entry(process_and_thread(row).0).or_default().extend(event(session, row));
        })?;
    }
    for (pid, mut events) in events {
        let Some(process) = session.processes.get_mut(&pid) else { continue };
        let mut handles = handles.remove(&pid).unwrap_or_default();
        events.sort_by_key(|event| (event.during.start, event.thread));
        for rows in events.chunk_by(|a, b| {
            (&a.during, a.thread, a.function.id) == (&b.during, b.thread, b.function.id)
        }) {
            handles.add_call(process, rows);
        }
        handles.requests.into_values().for_each(|request| complete(&mut process.mpi, request));
    }
    Ok(())
}

fn add_comm(process: &mut Process, row: &Row) -> CommId {
    let size = row.or_zero("size");
    let identity = ["groupRoot", "groupRootUid"].map(|it| row.integer::<i64>(it));
    let key = FxBuildHasher.hash_one((identity, size));
    let mut comm =
        Communicator { key, rank: CommRank(row.or_zero("localRank")), size, ..Default::default() };
    if identity[0].is_none() && process.size.is_none() {
        process.size = Some(size);
        comm.members = (0..size.min(MOST_RANKS) as i32).collect();
    }
    process.mpi.add_comm(comm)
}

fn event(session: &Session, row: &Row) -> Option<Event> {
    let (start, duration) = session.start_and_duration(row)?;
    Some(Event {
        thread: process_and_thread(row).1,
        during: start.0..(start + duration).0,
        function: mpi::function(session.string(row, "textId")?)?,
        comm: row.integer("commHandle"),
        request: row.integer("requestHandle"),
        peer: row.or_zero("remoteRank"),
        tag: row.or_zero("tag"),
        root: row.integer("rootRank"),
        sizes: ["size", "recvSize"].map(|it| row.or_zero(it)),
    })
}

fn complete(mpi: &mut Mpi, (made_by, ended_by): (u32, Option<u32>)) {
    ended_by.inspect(|&call| mpi.calls[call as usize].completes.push(made_by));
}

impl Event {
    fn destination(&self) -> Peer {
        if self.peer < 0 { NO_PEER } else { Peer { rank: CommRank(self.peer), tag: self.tag } }
    }

    /// MPIs differ in which negative rank is any, and which is none.
    fn source(&self) -> Peer {
        let rank = if self.peer < 0 { CommRank::ANY } else { CommRank(self.peer) };
        Peer { rank, tag: self.tag.max(ANY_TAG) }
    }
}

impl Handles {
    fn add_call(&mut self, process: &mut Process, rows: &[Event]) {
        let Event { thread, ref during, function, request, .. } = rows[0];
        let transfer = self.transfer(process, rows);
        let call = Call {
            thread,
            during: during.clone(),
            function,
            site: None,
            transfer,
            completes: Vec::new(),
        };
        let (mpi, requests) = (&mut process.mpi, rows.iter().filter_map(|row| row.request));
        match (function.role, function.mode) {
            (Role::Start, _) => {
                let known = requests.filter_map(|it| Some((it, *self.persistent.get(&it)?)));
                let (handles, started): (Vec<_>, Vec<_>) = known.unzip();
                let places = mpi.add_starts(&call, &started);
                handles
                    .into_iter()
                    .zip(places)
                    .for_each(|(handle, place)| self.open(mpi, handle, place));
            }
            (role, Mode::Persistent) => {
                let of_message = request.filter(|_| matches!(role, Role::Send | Role::Recv));
                self.persistent.extend(of_message.map(|it| (it, (role == Role::Recv, transfer))));
                mpi.add(Call { transfer: Transfer::default(), ..call });
            }
            (Role::Complete(_), _) => {
                let place = mpi.add(call);
                requests.for_each(|it| {
                    _ = self.requests.entry(it).and_modify(|open| open.1 = Some(place))
                });
            }
            (_, mode) => {
                let place = mpi.add(call);
                request
                    .filter(|_| mode == Mode::Nonblocking)
                    .inspect(|&it| self.open(mpi, it, place));
            }
        }
    }

    fn open(&mut self, mpi: &mut Mpi, handle: i64, made_by: u32) {
        self.requests.insert(handle, (made_by, None)).inspect(|&earlier| complete(mpi, earlier));
    }

    fn transfer(&self, process: &mut Process, rows: &[Event]) -> Transfer {
        let event @ &Event { function, sizes: [size, received], .. } = &rows[0];
        let in_force =
            |handle| self.comms.range((handle, 0)..=(handle, event.during.start)).next_back();
        let comm = event.comm.and_then(in_force).map_or(CommId::NONE, |(_, &id)| id);
        let transfer = Transfer { comm, ..Transfer::default() };
        let Some(communicator) = process.mpi.comm(comm) else {
            if matches!(
                function.role,
                Role::Send | Role::Recv | Role::SendRecv | Role::Collective(_)
            ) {
                process.note(UNKNOWN_COMM);
            }
            return Transfer::default();
        };
        let send = Transfer {
            to: event.destination(),
            sent: if event.peer < 0 { 0 } else { size },
            ..transfer
        };
        match (function.role, rows.get(1)) {
            (Role::Send, _) => send,
            (Role::Recv | Role::MatchedRecv, _) => {
                Transfer { from: event.source(), received: size, ..transfer }
            }
            (Role::SendRecv, Some(half)) => {
                Transfer { from: half.source(), received: half.sizes[0], ..send }
            }
            (Role::SendRecv, None) => {
                Transfer { from: Peer { rank: CommRank::ANY, tag: ANY_TAG }, ..send }
            }
            (Role::Collective(pattern), _) => {
                let root = event.root.filter(|&root| root >= 0).map_or(CommRank::NONE, CommRank);
                let given = Transfer { root, sent: size, received, ..transfer };
                let (sent, received) = mpi::input_and_output(pattern, communicator, &given);
                Transfer { sent, received, ..given }
            }
            _ => Transfer::default(),
        }
    }
}

/// Each file has only its own rank's place in a communicator.
pub fn find_members(ranks: &mut [Process]) {
    let mut places = BTreeMap::<(u64, u32), Vec<_>>::new();
    for process in &*ranks {
        for comm in &process.mpi.comms {
            places
                .entry((comm.key, comm.size))
                .or_default()
                .extend(process.rank.map(|rank| (comm.rank, rank)));
        }
    }
    let found = FxHashMap::from_iter(
        places.into_iter().map(|((key, size), all)| (key, members(size, all.into_iter()))),
    );
    for comm in ranks.iter_mut().flat_map(|it| &mut it.mpi.comms).filter(|it| it.members.is_empty())
    {
        comm.members = found[&comm.key].clone();
    }
}
