//! A process's MPI calls, in no tool's terms.

use rankscope_format::event::{CommId, NameId};
use rankscope_format::functions::{Function, FunctionId, Mode, Pattern, Role};
use rankscope_format::members::Members;
use rankscope_format::rank::CommRank;
use rankscope_ledger::Peer;
use rustc_hash::FxHashMap;
use std::ops::Range;

pub const NO_PEER: Peer = Peer { rank: CommRank::NONE, tag: 0 };
const STARTS: &str =
    "the messages that MPI_Start and MPI_Startall begin are listed as MPI_Isend and MPI_Irecv";

#[derive(Default)]
pub struct Mpi {
    /// The first has the id 1.
    pub comms: Vec<Communicator>,
    /// Each thread's are in order. A request is known by the place here of the call that made it.
    pub calls: Vec<Call>,
    pub has_starts: bool,
}

#[derive(Clone, Default)]
pub struct Communicator {
    /// The same for all its members.
    pub key: u64,
    pub rank: CommRank,
    pub size: u32,
    pub members: Members,
    pub remote: Members,
    pub name: Option<String>,
}

#[derive(Clone)]
pub struct Call {
    pub thread: u32,
    pub during: Range<u64>,
    pub function: &'static Function,
    pub site: Option<Site>,
    pub transfer: Transfer,
    /// The requests that it has ended.
    pub completes: Vec<u32>,
}

/// The function that made a call.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    pub function: NameId,
    pub file: NameId,
    pub line: u32,
}

/// What a call moves, with all that was learnt of it later.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub comm: CommId,
    pub to: Peer,
    pub from: Peer,
    pub root: CommRank,
    pub sent: u64,
    pub received: u64,
    pub is_cancelled: bool,
}

impl Default for Transfer {
    fn default() -> Self {
        let (comm, root) = (CommId::NONE, CommRank::NONE);
        Self { comm, to: NO_PEER, from: NO_PEER, root, sent: 0, received: 0, is_cancelled: false }
    }
}

/// None for one that rankscope does not record either, such as `MPI_Comm_rank`.
pub fn function(name: &str) -> Option<&'static Function> {
    let function = FunctionId::of(name.as_bytes()).function();
    let is_recorded = !matches!(function.role, Role::Control | Role::SetName);
    (name.starts_with("MPI") && function.name == name && is_recorded).then_some(function)
}

impl Mpi {
    pub fn add_comm(&mut self, comm: Communicator) -> CommId {
        self.comms.push(comm);
        CommId(self.comms.len() as u32)
    }

    pub fn comm(&self, id: CommId) -> Option<&Communicator> {
        self.comms.get(id.0.checked_sub(1)? as usize)
    }

    /// Returns its place.
    pub fn add(&mut self, call: Call) -> u32 {
        self.calls.push(call);
        self.calls.len() as u32 - 1
    }

    /// Makes a call of its own of each request that `start` has started, and shares its time among
    /// them. Each comes with whether it receives. Returns their places.
    pub fn add_starts(&mut self, start: &Call, started: &[(bool, Transfer)]) -> Range<u32> {
        let first = self.calls.len() as u32;
        let (Range { start: begin, end }, count) = (start.during.clone(), started.len() as u64);
        let time = |part: u64| {
            begin + (u128::from(end - begin) * u128::from(part) / u128::from(count)) as u64
        };
        for (&(receives, transfer), part) in started.iter().zip(0..) {
            let function =
                FunctionId::of(if receives { b"MPI_Irecv" } else { b"MPI_Isend" }).function();
            self.add(Call {
                during: time(part)..time(part + 1),
                function,
                transfer,
                ..start.clone()
            });
            self.has_starts = true;
        }
        first..self.calls.len() as u32
    }

    pub fn notes(&self) -> impl Iterator<Item = &'static str> + use<> {
        let is_unread = |call: &Call| match call.function.role {
            Role::Put | Role::Get | Role::GetAccumulate | Role::Window(_) => true,
            Role::Read | Role::Write => true,
            Role::Collective(_) => call.transfer.comm == CommId::NONE,
            _ => false,
        };
        let unread = "the trace has only the times of one-sided calls, calls on files, and neighbourhood or \
            persistent collectives, so no waiting is found in them";
        self.has_starts
            .then_some(STARTS)
            .into_iter()
            .chain(self.calls.iter().any(is_unread).then_some(unread))
    }

    /// Tools do not say what a probe has found. That is what its thread receives next.
    pub fn resolve_probes(&mut self) {
        let mut next = FxHashMap::default();
        for call in self.calls.iter_mut().rev() {
            match call.function.role {
                Role::Recv | Role::MatchedRecv => _ = next.insert(call.thread, call.transfer),
                Role::Probe | Role::MatchedProbe => {
                    let found = next.remove(&call.thread);
                    let has_waited = call.function.mode == Mode::Blocking;
                    call.transfer = found.filter(|_| has_waited).unwrap_or_default();
                }
                _ => {}
            }
        }
    }
}

/// Score-P and Nsight Systems count a collective's bytes once for each member that gets them. We count
/// a rank's input and its output.
pub fn input_and_output(pattern: Pattern, comm: &Communicator, given: &Transfer) -> (u64, u64) {
    let Transfer { sent, received, root, .. } = *given;
    let members =
        u64::from(if comm.remote.is_empty() { comm.size } else { comm.remote.len() }).max(1);
    // In place, Score-P leaves out the caller.
    let one =
        |all: u64| if all.is_multiple_of(members) { all / members } else { all / (members - 1) };
    match pattern {
        Pattern::Broadcast if root == comm.rank && comm.remote.is_empty() => (received, 0),
        Pattern::Broadcast | Pattern::AllGather => (one(sent), received),
        Pattern::Reduce | Pattern::ReduceScatter => (sent, one(received)),
        Pattern::AllReduce => (one(sent), one(received)),
        Pattern::Scan => {
            let each = sent.saturating_add(received) / (members + 1);
            (each, each)
        }
        _ => (sent, received),
    }
}
