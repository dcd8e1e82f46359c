//! Writes what ranks did, call by call, and asks `status` about it.

use std::process::Command;

use rankscope_format::activity::{
    Activity, Enqueued, Finished, GpuTime, Issued, Metric, Sample, Started,
};
use rankscope_format::clock::Anchor;
use rankscope_format::definition::{Comm, CommKind, Definition, Thread};
use rankscope_format::event::{CommId, Enter, Exit, LaneId, NO_PEER, Sink, Tally};
use rankscope_format::functions::FunctionId;
use rankscope_format::launch::Launch;
use rankscope_format::log::Author;
use rankscope_format::process::{Identity, RankSource, Standing};
use rankscope_trace::Interruption;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const SECOND: u64 = 1_000_000_000;
pub const WORLD: CommId = CommId(1);
const STEP: u64 = 1000;
const LANE: LaneId = LaneId(0);

pub struct Story(TempDir);

pub struct Actor {
    pub rank: u32,
    size: u32,
    author: Author,
    now: u64,
    serial: u64,
    lane: LaneId,
    /// What its next calls are given.
    pub peer: i32,
    pub bytes: u64,
    pub stream: u64,
    pub is_timed: bool,
}

impl Story {
    /// Each of `size` ranks plays its part on a host of its own, and is last seen `quiet` later.
    pub fn of(size: u32, quiet: u64, part: impl Fn(&mut Actor)) -> Self {
        let story = Self::empty();
        (0..size).for_each(|rank| story.actor(rank, size).play(&part).vanish(quiet));
        story
    }

    pub fn empty() -> Self {
        let dir = TempDir::new().unwrap();
        rankscope_format::layout::create(dir.path()).unwrap();
        Self(dir)
    }

    /// Hosts' clocks have nothing in common.
    pub fn actor(&self, rank: u32, size: u32) -> Actor {
        self.actor_beside(rank, rank, size)
    }

    pub fn actor_beside(&self, host: u32, rank: u32, size: u32) -> Actor {
        let now = u64::from(host * 7 % 5 + 1) * 1000 * SECOND;
        let (started, pid) = (Anchor { ticks: now, ns: now }, 100 + rank);
        let launch =
            Launch { key: "job".into(), rank: Some(rank), size: Some(size), is_torch: true };
        let (host, clock, opened) = (format!("node{host}\x1b[2J"), format!("boot {host}"), started);
        let identity =
            Identity { host, clock, pid, launch, started, opened, ..Identity::default() };
        let standing = Standing { source: RankSource::Ccl, rank, size, closed: false };
        let mut author = Author::create(self.0.path(), identity, standing).unwrap();
        author.events().define(LANE, &Definition::Thread(Thread { id: pid, name: "main".into() }));
        let (serial, peer, bytes, stream, is_timed) = (0, NO_PEER, 4096, 1, true);
        Actor { rank, size, author, now, serial, lane: LANE, peer, bytes, stream, is_timed }
    }

    /// Tells the job's first host to end it, this long after its start.
    pub fn interrupt(&self, after: u64) {
        let (host, run) = ("node0\x1b[2J".into(), String::new());
        Interruption { unix_ns: after, signal: 15, host, run }.save(self.0.path()).unwrap();
    }

    pub fn status(&self, options: &[&str]) -> (Option<i32>, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rankscope"));
        let output = command.arg("status").arg(self.0.path()).args(options).output().unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    }

    #[track_caller]
    pub fn expect(&self, verdict: &str, culprits: &[u32], words: &str) -> Value {
        let status: Value = serde_json::from_str(&self.status(&["--json"]).1).unwrap();
        let ruling = json!([status["verdict"], status["culprits"]]);
        assert_eq!(ruling, json!([verdict, culprits]), "{}", self.status(&[]).1);
        assert!(status["text"].as_str().unwrap().contains(words), "{}", self.status(&[]).1);
        status
    }
}

impl Actor {
    pub fn play(mut self, part: impl Fn(&mut Self)) -> Self {
        part(&mut self);
        self
    }

    pub fn vanish(mut self, quiet: u64) {
        self.run_for(quiet);
    }

    /// With a heartbeat each second, and nothing else.
    pub fn run_for(&mut self, time: u64) {
        let end = self.now + time;
        self.author.beat(self.now).unwrap();
        while self.now < end {
            self.now = end.min(self.now + SECOND);
            self.author.beat(self.now).unwrap();
        }
    }

    pub fn be_suspended(&mut self, time: u64) {
        self.now += time;
        self.author.beat(self.now).unwrap();
    }

    pub fn on_other_thread(&mut self, part: impl Fn(&mut Self)) {
        self.lane = LaneId(1);
        let thread = Thread { id: 1000 + self.rank, name: "other".into() };
        self.author.events().define(self.lane, &Definition::Thread(thread));
        part(self);
        self.lane = LANE;
    }

    /// Like `run_for`, and samples the process's time on so many cores.
    pub fn compute_for(&mut self, seconds: u64, cores: u64) {
        for second in 0..seconds {
            let totals =
                [(Metric::UserTime, second * cores * SECOND), (Metric::InvoluntarySwitches, 0)];
            for (metric, value) in totals {
                self.record(Sample { metric, value, ..Sample::default() });
            }
            self.run_for(SECOND);
        }
    }

    pub fn close(&mut self) {
        self.author.standing.closed = true;
    }

    pub fn exit(self, status: i32) {
        self.author.exit(self.now, status).unwrap();
    }

    pub fn checkpoint(&mut self) {
        self.author.next_segment(self.now).unwrap();
    }

    pub fn mpi_world(&mut self) {
        let (members, size) = ((0..self.size as i32).collect(), self.size);
        self.author.standing.source = RankSource::Mpi;
        let comm = Comm { kind: CommKind::Mpi, members, device: None, ..comm(1, self.rank, size) };
        self.author.events().define(LANE, &Definition::Comm(WORLD, comm));
    }

    /// A communicator of all ranks.
    pub fn join(&mut self, key: u32) -> CommId {
        self.join_as(key, self.rank, self.size)
    }

    /// As with NCCL, the plugin's definition follows that of the calls, under another key.
    pub fn join_as(&mut self, key: u32, seat: u32, size: u32) -> CommId {
        let id = 100 * key + 2 * (seat % 8);
        for (id, key) in [(id, 10 * key), (id + 1, 10 * key + 1)] {
            let comm = comm(key.into(), seat, size);
            self.author.events().define(LANE, &Definition::Comm(CommId(id), comm));
        }
        CommId(id)
    }

    pub fn enter(&mut self, name: &str, comm: CommId) {
        self.now += STEP;
        let Self { now: time, peer, bytes, .. } = *self;
        let (function, sent, received) = (FunctionId::of(name.as_bytes()), bytes, bytes);
        let enter = Enter { time, function, comm, peer, sent, received, ..Enter::default() };
        self.author.events().enter(self.lane, &enter, &[]);
    }

    pub fn leave(&mut self) {
        self.now += STEP;
        self.author.events().exit(self.lane, &Exit { time: self.now, ..Exit::default() });
    }

    pub fn call(&mut self, name: &str, comm: CommId) {
        self.enter(name, comm);
        self.leave();
    }

    pub fn lose(&mut self, name: &str) {
        let (function, first, last) = (FunctionId::of(name.as_bytes()), self.now, self.now);
        let tally = Tally { function, first, last, calls: 1, lost: 1, ..Tally::default() };
        self.author.events().tally(self.lane, &tally);
    }

    fn record(&mut self, activity: impl Into<Activity>) {
        self.now += STEP;
        self.author.events().activity(self.lane, self.now, &activity.into());
    }

    /// Enters the call, and returns its ticket.
    fn issue(&mut self, name: &str, comm: CommId, captured: bool) -> u64 {
        self.serial += 1;
        self.enter(name, comm);
        self.record(Issued { ticket: self.serial, stream: self.stream, captured });
        self.serial
    }

    pub fn capture(&mut self, name: &str, comm: CommId) -> u64 {
        let ticket = self.issue(name, comm, true);
        self.leave();
        ticket
    }

    pub fn launch(&mut self, name: &str, comm: CommId, ticket: u64) -> u64 {
        self.serial += 1;
        let Self { serial: operation, peer, bytes, is_timed, .. } = *self;
        let (function, comm) = (FunctionId::of(name.as_bytes()), CommId(comm.0 + 1));
        let blank = Enqueued::default();
        self.record(Enqueued { operation, ticket, function, comm, peer, bytes, is_timed, ..blank });
        operation
    }

    pub fn enqueue(&mut self, name: &str, comm: CommId) -> u64 {
        let ticket = self.issue(name, comm, false);
        let operation = self.launch(name, comm, ticket);
        self.leave();
        operation
    }

    pub fn start(&mut self, name: &str, comm: CommId) -> u64 {
        let operation = self.enqueue(name, comm);
        self.record(Started { operation, start: GpuTime(self.now) });
        operation
    }

    pub fn finish(&mut self, operation: u64) {
        self.record(Finished { operation, start: GpuTime(self.now), duration: STEP });
    }

    pub fn complete(&mut self, name: &str, comm: CommId) {
        let operation = self.start(name, comm);
        self.finish(operation);
    }
}

fn comm(key: u64, rank: u32, size: u32) -> Comm {
    let (alias, members, remote) = Default::default();
    Comm { kind: CommKind::Ccl, key, alias, rank, size, members, remote, device: Some(rank) }
}
