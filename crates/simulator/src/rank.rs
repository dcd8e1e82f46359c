//! A rank's host thread, which goes through its program statement by statement.

use crate::log::{Log, MAIN};
use crate::network::{Network, Post, RequestId};
use crate::program::Statement;
use crate::stream::{Launch, Stream};
use crate::truth::Kind;
use crate::{Action, Job, MILLISECOND, Nccl, RankTruth, call};
use fastrand::Rng;
use rankscope_format::activity::Issued;
use rankscope_format::definition::{CodeLocation, Comm, CommKind, Context, Definition, Frame};
use rankscope_format::event::{ContextId, Enter, FrameId, SiteId, Status, Tally, Token};
use rankscope_format::process::RankSource;
use rankscope_format::time::LocalTime;
use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::path::Path;

/// The nanoseconds that a call takes when it has nothing to wait for, and those between two calls.
const CALL: u64 = 300;
const BETWEEN_CALLS: u64 = 10;
/// Processes start within this time of each other.
const LAUNCH_SPREAD: u64 = 50 * MILLISECOND;
const OPENING_LINE: u32 = 1;
const CLOSING_LINE: u32 = 2;
const WRAPPER_LINE: u32 = 1_000_000;

#[derive(Clone)]
pub struct Membership {
    /// Among the program's communicators.
    pub index: usize,
    pub comm: Comm,
}

pub struct Rank<'a> {
    job: &'a Job,
    rank: u32,
    uses_mpi: bool,
    memberships: Vec<Membership>,
    random: Rng,
    pub log: Log<'a>,
    pub stream: Stream,
    now: u64,
    /// When it left `MPI_Init`.
    pub began: u64,
    round: u64,
    next_statement: usize,
    state: State,
    /// Its next wakeup is planned, or it will never have another.
    is_planned: bool,
    /// Nonblocking operations, oldest first.
    open: VecDeque<(RequestId, Token)>,
    awaited: Vec<(RequestId, Token)>,
    operations: u64,
    /// The time in calls and polling loops, but for the first and the last call.
    in_calls: u64,
    truth: RankTruth,
}

#[derive(Clone, Copy)]
enum State {
    NotStarted,
    Opening,
    Working,
    Synchronizing,
    Calling(Enter),
    Polling(Enter),
    Closing,
}

impl<'a> Rank<'a> {
    pub fn new(
        job: &'a Job,
        dir: Option<&'a Path>,
        rank: u32,
        source: RankSource,
        memberships: Vec<Membership>,
        mut random: Rng,
    ) -> io::Result<Self> {
        let now = random.u64(..LAUNCH_SPREAD);
        Ok(Self {
            job,
            rank,
            uses_mpi: source == RankSource::Mpi,
            memberships,
            log: Log::create(job, dir, rank, source, now)?,
            stream: Stream::new(&job.machine, &mut random),
            random,
            now,
            began: 0,
            round: 0,
            next_statement: 0,
            state: State::NotStarted,
            is_planned: false,
            open: VecDeque::new(),
            awaited: Vec::new(),
            operations: 0,
            in_calls: 0,
            truth: RankTruth::default(),
        })
    }

    /// When [`Rank::wake`] is next due, if that has just become known.
    pub fn plan(&mut self, network: &Network) -> Option<u64> {
        let due = match self.state {
            _ if self.is_planned => return None,
            State::Synchronizing => self.stream.is_drained().then_some(self.stream.free_at)?,
            _ => {
                let mut ends = self.awaited.iter().map(|&(id, _)| network.end_of(id));
                ends.try_fold(0, |latest, end| Some(end?.max(latest)))?
            }
        };
        self.is_planned = true;
        Some(due.max(self.now))
    }

    pub fn wake(&mut self, now: u64, network: &mut Network) -> io::Result<()> {
        let since = std::mem::replace(&mut self.now, now);
        match self.state {
            State::NotStarted => return self.open_job(network),
            State::Opening => {
                self.leave(u64::MAX, network)?;
                self.began = self.now;
                self.define_comms();
            }
            State::Working | State::Synchronizing => {}
            State::Calling(enter) => self.finish_call(enter.time.0, network)?,
            State::Polling(enter) => {
                self.write_polls(enter)?;
                self.finish_call(enter.time.0, network)?;
            }
            State::Closing => {
                self.truth.has_finished = true;
                self.truth.useful = since - self.began - self.in_calls;
                return self.leave(since, network);
            }
        }
        self.go_on(network)
    }

    /// Takes statements up to the first that needs time or a partner.
    fn go_on(&mut self, network: &mut Network) -> io::Result<()> {
        let statements = &self.job.program.ranks[self.rank as usize];
        loop {
            if self.next_statement == statements.len() {
                (self.round, self.next_statement) = (self.round + 1, 0);
                let lost = self.job.recorder.lost.as_ref().filter(|(rank, _)| *rank == self.rank);
                let is_losing = lost.is_some_and(|(_, rounds)| rounds.contains(&self.round));
                self.log.set_losing(is_losing, self.now, self.in_calls)?;
            }
            if self.job.absent == Some((self.rank, self.round)) {
                return Ok(());
            }
            self.is_planned = false;
            if self.round >= self.job.rounds || statements.is_empty() {
                return self.close_job(network);
            }
            self.next_statement += 1;
            let statement = statements[self.next_statement - 1];
            if statement.is_taken_in(self.round)
                && let Some(state) = self.take(statement, network)?
            {
                self.state = state;
                return Ok(());
            }
            self.is_planned = true;
        }
    }

    /// Returns the state that the statement leaves the rank in, unless it is over at once.
    fn take(&mut self, statement: Statement, network: &mut Network) -> io::Result<Option<State>> {
        use Action::*;
        self.now += BETWEEN_CALLS;
        let (mut enter, position) = call::enter(statement, self.now, &self.memberships);
        if self.job.recorder.wraps_collectives && matches!(statement.action, Action::Collective(_))
        {
            (enter.site, enter.tag) = (SiteId(WRAPPER_LINE), statement.line as i32);
        }
        let stretch = self.job.machine.stretch(&mut self.random);
        let post = Post { rank: self.rank, position, time: self.now, stretch };
        let real = |work| {
            let extra = self.job.extra_work(self.rank, self.round, statement.phase());
            (work as f64 * (stretch + extra)) as u64
        };
        let is_eager = |bytes| bytes <= self.job.machine.eager_limit;
        let request = match statement.action {
            Compute(work) => {
                self.now += real(work);
                return Ok(Some(State::Working));
            }
            Synchronize => return Ok(Some(State::Synchronizing)),
            Kernel(work) => {
                self.stream.launch(Launch { action: Kernel(real(work)), operation: None, post });
                return Ok(None);
            }
            CclSend(_) | CclRecv(_) | CclAllReduce(_) => {
                return self.enqueue(statement.action, enter, post).map(|()| None);
            }
            Wait | Test | Waitall => return self.await_requests(statement.action, enter).map(Some),
            Send(out) | Isend(out) => network.send(post, out, is_eager(out.bytes)),
            Recv(back) | Irecv(back) => network.receive(post, back),
            Sendrecv(out, back) => {
                self.awaited.push((network.send(post, out, is_eager(out.bytes)), Token::NONE));
                network.receive(post, back)
            }
            Action::Collective(all) | Icollective(all) => network.join(post, all),
            Lock(target) => network.lock(post, target),
            Unlock(target) => network.unlock(post, target),
        };
        match statement.action {
            Sendrecv(_, back) => self.log.enter(enter, &[back.peer.0 as u64, back.tag as u64])?,
            _ => self.log.enter(enter, &[])?,
        }
        if matches!(statement.action, Isend(_) | Irecv(_) | Icollective(_)) {
            let handle = self.open.back().map_or(0x1000, |(_, last)| last.handle() as usize + 8);
            let token = Token::new(handle, handle);
            self.open.push_back((request, token));
            return self.return_at_once(token).map(|()| None);
        }
        self.awaited.push((request, Token::NONE));
        Ok(Some(State::Calling(enter)))
    }

    fn return_at_once(&mut self, made: Token) -> io::Result<()> {
        self.now += CALL;
        self.in_calls += CALL;
        self.log.exit(self.now, made)
    }

    fn enqueue(&mut self, action: Action, enter: Enter, post: Post) -> io::Result<()> {
        self.operations += 1;
        let operation = self.operations;
        let issued = Issued { ticket: operation, stream: call::STREAM, ..Issued::default() };
        self.log.enter(enter, &call::ccl_arguments(&enter))?;
        let reports = &self.job.recorder.nccl;
        let report = reports[operation as usize % reports.len()];
        let is_timed = report == Nccl::Timed;
        if report != Nccl::Unreported {
            self.log.activity(MAIN, self.now, issued.into())?;
            let enqueued = call::enqueued(&enter, operation, is_timed);
            self.log.activity(MAIN, self.now, enqueued.into())?;
        }
        self.stream.launch(Launch { action, operation: is_timed.then_some(operation), post });
        self.return_at_once(Token::NONE)
    }

    fn await_requests(&mut self, action: Action, enter: Enter) -> io::Result<State> {
        let count = if matches!(action, Action::Waitall) { self.open.len() } else { 1 };
        self.awaited.extend(self.open.drain(..count));
        if matches!(action, Action::Test) {
            return Ok(State::Polling(enter));
        }
        let tokens = Vec::from_iter(self.awaited.iter().map(|(_, token)| token.0));
        self.log.enter(enter, &tokens).map(|()| State::Calling(enter))
    }

    /// Tallies the polls that found nothing, and enters the one that succeeds.
    fn write_polls(&mut self, enter: Enter) -> io::Result<()> {
        let Enter { time: first, site, function, .. } = enter;
        let calls = (self.now - first.0).div_ceil(CALL + BETWEEN_CALLS);
        self.now = first.0 + calls * (CALL + BETWEEN_CALLS);
        if calls > 0 {
            let (last, time) = (LocalTime(self.now - BETWEEN_CALLS), calls * CALL);
            let polls = Tally { site, function, first, last, calls, time, ..Tally::default() };
            self.log.tally(polls)?;
        }
        self.log.enter(Enter { time: LocalTime(self.now), ..enter }, &[self.awaited[0].1.0])
    }

    fn finish_call(&mut self, since: u64, network: &mut Network) -> io::Result<()> {
        self.leave(since, network)?;
        self.in_calls += self.now - since;
        Ok(())
    }

    /// Ends the open call, which has been able to wait `since` then.
    fn leave(&mut self, since: u64, network: &mut Network) -> io::Result<()> {
        self.now += CALL;
        let mut last_partner = (0, Kind::Collective);
        for (id, token) in self.awaited.drain(..) {
            let request = network.take(id);
            if request.partner_came >= last_partner.0 {
                last_partner = (request.partner_came, request.kind);
            }
            let mut status =
                Status { time: LocalTime(self.now), request: token, ..Status::default() };
            if let Some(message) = request.message {
                (status.source, status.tag, status.bytes) =
                    (message.peer, message.tag, message.bytes);
            }
            // The recorder leaves out the status of a receive that got just what it asked for.
            let is_as_asked = matches!(self.state, State::Calling(enter)
                if enter.sent == 0 && (enter.peer, enter.received) == (status.source, status.bytes));
            if token != Token::NONE || (request.message.is_some() && !is_as_asked) {
                self.log.status(status)?;
            }
        }
        self.truth.host.add(last_partner.1, last_partner.0.saturating_sub(since));
        self.log.exit(self.now, Token::NONE)
    }

    fn open_job(&mut self, network: &mut Network) -> io::Result<()> {
        let statements = self.job.program.ranks[self.rank as usize].iter();
        let calls = statements.filter(|it| it.action.name().is_some()).map(|it| it.line);
        for line in BTreeSet::from_iter(calls.chain([OPENING_LINE, CLOSING_LINE])) {
            self.log.define(Definition::Site(SiteId(line), source("main", line)));
            if self.job.recorder.wraps_collectives {
                self.define_wrapped(line);
            }
        }
        (self.state, self.is_planned) = (State::Opening, false);
        self.join_world_barrier(network);
        let name = if self.uses_mpi { "MPI_Init" } else { "ncclCommInitRank" };
        self.log.enter(call::plain(self.now, OPENING_LINE, name), &[])
    }

    /// The context, numbered as the line is, of a collective that this line makes through the wrapper.
    fn define_wrapped(&mut self, line: u32) {
        let [root, outer, inner] = [1, 2 * line, 2 * line + 1].map(FrameId);
        let wrapper = source("sum_all", WRAPPER_LINE);
        let definitions = [
            Definition::Site(SiteId(WRAPPER_LINE), wrapper.clone()),
            Definition::Frame(root, Frame::Thread { name: "main".into(), is_main: true }),
            Definition::Frame(outer, Frame::Code { caller: root, location: source("main", line) }),
            Definition::Frame(inner, Frame::Code { caller: outer, location: wrapper }),
            Definition::Context(ContextId(line), Context { path: inner, ..Context::default() }),
        ];
        definitions.into_iter().for_each(|definition| self.log.define(definition));
    }

    fn define_comms(&mut self) {
        for (place, Membership { comm, .. }) in self.memberships.iter().enumerate() {
            if self.uses_mpi || comm.kind == CommKind::Ccl {
                self.log.define(Definition::Comm(call::comm_id(place), comm.clone()));
            }
        }
    }

    fn close_job(&mut self, network: &mut Network) -> io::Result<()> {
        self.state = State::Closing;
        if self.uses_mpi {
            self.join_world_barrier(network);
        }
        let name = if self.uses_mpi { "MPI_Finalize" } else { "ncclCommDestroy" };
        self.log.enter(call::plain(self.now, CLOSING_LINE, name), &[])
    }

    fn join_world_barrier(&mut self, network: &mut Network) {
        let post = Post { rank: self.rank, position: self.rank, time: self.now, stretch: 1.0 };
        self.awaited.push((network.meet_all(post), Token::NONE));
    }

    /// A rank that has not finished is killed at `deadline`.
    pub fn close(mut self, deadline: u64) -> io::Result<RankTruth> {
        if !self.truth.has_finished {
            self.log.write_heartbeats_until(deadline)?;
        }
        self.log.close(self.truth.has_finished, &mut self.random)?;
        Ok(RankTruth { gpu: self.stream.waiting, ..self.truth })
    }
}

fn source(function: &str, line: u32) -> CodeLocation {
    CodeLocation::Source { file: "job.c".into(), line, function: function.into() }
}
