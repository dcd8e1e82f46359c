//! What each rank does in one round of a job.

use rankscope_format::definition::CommKind;
use rankscope_format::rank::CommRank;

/// Phase `n` of a program has the lines from `n` times this.
const LINES_A_PHASE: u32 = 100;

#[derive(Clone, Debug)]
pub struct Program {
    pub(crate) ranks: Vec<Vec<Statement>>,
    pub(crate) comms: Vec<Communicator>,
    phases: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Communicator {
    pub kind: CommKind,
    pub members: Vec<u32>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Statement {
    /// Its call site. A line has one function.
    pub line: u32,
    pub action: Action,
    pub rounds: Rounds,
}

/// Those in which a statement is taken.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Rounds {
    All,
    Only(u64),
    AllBut(u64),
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Nanoseconds of work on the host.
    Compute(u64),
    /// Nanoseconds of work for the GPU. The host goes on at once.
    Kernel(u64),
    /// The host waits for its GPU, in a call that is not recorded.
    Synchronize,
    Send(Message),
    Recv(Message),
    Sendrecv(Message, Message),
    Isend(Message),
    Irecv(Message),
    Collective(Collective),
    Icollective(Collective),
    /// For the oldest open request.
    Wait,
    /// Polls the oldest open request until it is complete.
    Test,
    Waitall,
    CclSend(Message),
    CclRecv(Message),
    CclAllReduce(Collective),
    /// The exclusive lock on a rank's part of a window.
    Lock(Target),
    Unlock(Target),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub window: usize,
    pub rank: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub comm: usize,
    /// A rank in `comm`, or for a receive [`CommRank::ANY`].
    pub peer: CommRank,
    pub tag: i32,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Collective {
    pub comm: usize,
    pub shape: Shape,
    pub bytes: u64,
}

/// A root is a rank in the communicator.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Barrier,
    AllReduce,
    Broadcast { root: u32 },
    Reduce { root: u32 },
}

impl Program {
    /// `MPI_COMM_WORLD`.
    pub const WORLD: usize = 0;

    pub fn new(size: u32) -> Self {
        let world = Communicator { kind: CommKind::Mpi, members: (0..size).collect() };
        Self { ranks: vec![Vec::new(); size as usize], comms: vec![world], phases: 1 }
    }

    pub fn size(&self) -> u32 {
        self.ranks.len() as u32
    }

    /// How many programs [`Program::then`] has joined into this one.
    pub fn phases(&self) -> u32 {
        self.phases
    }

    pub fn communicator(&mut self, kind: CommKind, members: impl Iterator<Item = u32>) -> usize {
        self.comms.push(Communicator { kind, members: members.collect() });
        self.comms.len() - 1
    }

    pub fn push(&mut self, rank: u32, line: u32, action: Action) {
        assert!((3..LINES_A_PHASE).contains(&line), "lines 1 and 2 open and close the job");
        self.ranks[rank as usize].push(Statement { line, action, rounds: Rounds::All });
    }

    /// The line and the action of each of a rank's statements.
    pub fn statements(&self, rank: u32) -> Vec<(u32, Action)> {
        self.ranks[rank as usize].iter().map(|it| (it.line, it.action)).collect()
    }

    /// In one round, the rank takes one more statement before the one at `place`.
    pub fn insert_once(&mut self, rank: u32, place: usize, round: u64, line: u32, action: Action) {
        self.ranks[rank as usize]
            .insert(place, Statement { line, action, rounds: Rounds::Only(round) });
    }

    /// In one round, the rank passes over the statement at `place`.
    pub fn skip_once(&mut self, rank: u32, place: usize, round: u64) {
        self.ranks[rank as usize][place].rounds = Rounds::AllBut(round);
    }

    /// Each round goes on with `next`, which keeps its own call sites and communicators.
    pub fn then(mut self, next: Program) -> Self {
        assert_eq!(self.size(), next.size());
        let (lines, comms) = (self.phases * LINES_A_PHASE, self.comms.len() - 1);
        for (statements, more) in self.ranks.iter_mut().zip(next.ranks) {
            statements.extend(more.into_iter().map(|Statement { line, mut action, rounds }| {
                action.comms().filter(|comm| **comm != Self::WORLD).for_each(|comm| *comm += comms);
                Statement { line: line + lines, action, rounds }
            }));
        }
        self.comms.extend(next.comms.into_iter().skip(1));
        self.phases += next.phases;
        self
    }

    /// Whether the rank has any work in this phase, which a delay could stretch.
    pub fn works(&self, rank: u32, phase: u32) -> bool {
        let mut in_phase = self.ranks[rank as usize].iter().filter(|it| it.phase() == phase);
        in_phase.any(|it| matches!(it.action, Action::Compute(_) | Action::Kernel(_)))
    }

    pub(crate) fn uses_mpi(&self) -> bool {
        let mut names = self.ranks.iter().flatten().filter_map(|statement| statement.action.name());
        names.any(|name| name.starts_with("MPI"))
    }
}

impl Statement {
    pub fn is_taken_in(&self, round: u64) -> bool {
        match self.rounds {
            Rounds::All => true,
            Rounds::Only(only) => round == only,
            Rounds::AllBut(skipped) => round != skipped,
        }
    }

    pub fn phase(&self) -> u32 {
        self.line / LINES_A_PHASE
    }
}

impl Action {
    fn comms(&mut self) -> impl Iterator<Item = &mut usize> {
        use Action::*;
        let comms = match self {
            Send(one) | Recv(one) | Isend(one) | Irecv(one) | CclSend(one) | CclRecv(one) => {
                [Some(&mut one.comm), None]
            }
            Sendrecv(out, back) => [Some(&mut out.comm), Some(&mut back.comm)],
            Collective(all) | Icollective(all) | CclAllReduce(all) => [Some(&mut all.comm), None],
            Lock(target) | Unlock(target) => [Some(&mut target.window), None],
            Compute(_) | Kernel(_) | Synchronize | Wait | Test | Waitall => [None, None],
        };
        comms.into_iter().flatten()
    }

    /// That of the traced function, if it calls one.
    pub(crate) fn name(&self) -> Option<&'static str> {
        use Action::*;
        let of_shape = |shape| match shape {
            Shape::Barrier => ["MPI_Barrier", "MPI_Ibarrier"],
            Shape::AllReduce => ["MPI_Allreduce", "MPI_Iallreduce"],
            Shape::Broadcast { .. } => ["MPI_Bcast", "MPI_Ibcast"],
            Shape::Reduce { .. } => ["MPI_Reduce", "MPI_Ireduce"],
        };
        Some(match self {
            Compute(_) | Kernel(_) | Synchronize => return None,
            Send(_) => "MPI_Send",
            Recv(_) => "MPI_Recv",
            Sendrecv(..) => "MPI_Sendrecv",
            Isend(_) => "MPI_Isend",
            Irecv(_) => "MPI_Irecv",
            Collective(all) => of_shape(all.shape)[0],
            Icollective(all) => of_shape(all.shape)[1],
            Wait => "MPI_Wait",
            Test => "MPI_Test",
            Waitall => "MPI_Waitall",
            Lock(_) => "MPI_Win_lock",
            Unlock(_) => "MPI_Win_unlock",
            CclSend(_) => "ncclSend",
            CclRecv(_) => "ncclRecv",
            CclAllReduce(_) => "ncclAllReduce",
        })
    }
}
