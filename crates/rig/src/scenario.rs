//! Writes what ranks did, call by call, for the tests of the hang verdict.

use std::path::Path;

use rankscope_format::activity::{
    Activity, Enqueued, Finished, GpuTime, Issued, Metric, Sample, Started,
};
use rankscope_format::clock::Anchor;
use rankscope_format::definition::{Comm, CommKind, Definition, Thread};
use rankscope_format::event::{CommId, Enter, Exit, LaneId, NameId, Sink, Tally};
use rankscope_format::functions::FunctionId;
use rankscope_format::launch::Launch;
use rankscope_format::process::{Identity, RankInfo, RankSource};
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_format::time::LocalTime;
use rankscope_ledger::log::LogWriter;
use tempfile::TempDir;

use crate::generated::{SECOND, mpi_comm, nccl_comm};

pub const WORLD: CommId = CommId(1);
const BETWEEN_EVENTS: u64 = 1000;
const LANE: LaneId = LaneId(0);

pub struct Scenario(TempDir);

pub struct Process {
    pub rank: u32,
    size: u32,
    writer: LogWriter,
    now: LocalTime,
    serial: u64,
    lane: LaneId,
    /// What its next calls are given.
    pub peer: CommRank,
    pub bytes: u64,
    pub stream: u64,
    pub is_timed: bool,
    described: (NameId, u64),
}

impl Scenario {
    /// Each of `size` ranks runs `part` on a host of its own, and is last seen `quiet` later.
    pub fn of(size: u32, quiet: u64, part: impl Fn(&mut Process)) -> Self {
        let scenario = Self::empty();
        (0..size).for_each(|rank| scenario.process(rank, size).run(&part).kill_after(quiet));
        scenario
    }

    pub fn empty() -> Self {
        let dir = TempDir::new().unwrap();
        rankscope_format::layout::create(dir.path()).unwrap();
        Self(dir)
    }

    /// Hosts' clocks have nothing in common.
    pub fn process(&self, rank: u32, size: u32) -> Process {
        self.process_on_host(rank, rank, size)
    }

    pub fn process_on_host(&self, host: u32, rank: u32, size: u32) -> Process {
        let now = LocalTime(u64::from(host * 7 % 5 + 1) * 1000 * SECOND);
        let (started, pid) = (Anchor::at(now), 100 + rank);
        let launch = Launch {
            key: "job".into(),
            rank: Some(WorldRank(rank)),
            size: Some(size),
            is_torch: true,
        };
        let (host, clock, opened) = (format!("node{host}\x1b[2J"), format!("boot {host}"), started);
        let identity =
            Identity { host, clock, pid, launch, started, opened, ..Identity::default() };
        let rank_info =
            RankInfo { source: RankSource::Ccl, rank: WorldRank(rank), size, closed: false };
        let mut writer = LogWriter::create(self.0.path(), identity, rank_info).unwrap();
        writer.events().define(LANE, &Definition::Thread(Thread { id: pid, name: "main".into() }));
        let (serial, peer, bytes, stream, is_timed) = (0, CommRank::NONE, 4096, 1, true);
        let (lane, described) = (LANE, Default::default());
        Process { rank, size, writer, now, serial, lane, peer, bytes, stream, is_timed, described }
    }

    /// Tells the job's first host to end it, this long after its start.
    pub fn interrupt(&self, after: u64) {
        // Written by hand: with the `trace` crate, `cargo xtask` would take a minute longer to build.
        let host = "node0\x1b[2J";
        let line = serde_json::json!({"unix_ns": after, "signal": 15, "host": host, "run": ""});
        let file = self.path().join(rankscope_format::layout::signals_name(host));
        std::fs::write(file, format!("{line}\n")).unwrap();
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Process {
    pub fn run(mut self, part: impl Fn(&mut Self)) -> Self {
        part(&mut self);
        self
    }

    pub fn kill_after(mut self, quiet: u64) {
        self.run_for(quiet);
    }

    /// With a heartbeat each second, and nothing else.
    pub fn run_for(&mut self, time: u64) {
        let end = self.now + time;
        self.writer.heartbeat(self.now).unwrap();
        while self.now < end {
            self.now = end.min(self.now + SECOND);
            self.writer.heartbeat(self.now).unwrap();
        }
    }

    pub fn be_suspended(&mut self, time: u64) {
        self.now = self.now + time;
        self.writer.heartbeat(self.now).unwrap();
    }

    pub fn on_other_thread(&mut self, part: impl Fn(&mut Self)) {
        self.lane = LaneId(1);
        let thread = Thread { id: 1000 + self.rank, name: "other".into() };
        self.writer.events().define(self.lane, &Definition::Thread(thread));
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
        self.writer.rank_info.closed = true;
    }

    pub fn exit(self, status: i32) {
        self.writer.exit(self.now, status).unwrap();
    }

    pub fn checkpoint(&mut self) {
        self.writer.next_segment(self.now).unwrap();
    }

    pub fn mpi_world(&mut self) {
        self.writer.rank_info.source = RankSource::Mpi;
        let comm = mpi_comm(1, self.rank, self.size);
        self.writer.events().define(LANE, &Definition::Comm(WORLD, comm));
    }

    /// A communicator of all ranks.
    pub fn join(&mut self, key: u32) -> CommId {
        self.join_as(key, self.rank, self.size)
    }

    /// As in version 1, the plugin's definition follows that of the calls, under another key.
    pub fn join_as(&mut self, key: u32, position: u32, size: u32) -> CommId {
        let id = 100 * key + 2 * (position % 8);
        for (id, key) in [(id, 10 * key), (id + 1, 10 * key + 1)] {
            let comm = nccl_comm(key.into(), position, size, position);
            self.writer.events().define(LANE, &Definition::Comm(CommId(id), comm));
        }
        CommId(id)
    }

    pub fn define(&mut self, definition: Definition) {
        self.writer.events().define(LANE, &definition);
    }

    /// Gives the next operation a name and a number, as PyTorch does.
    pub fn describe_next(&mut self, name: &str, seq_num: u64) {
        let id = NameId(self.serial as u32 + 1);
        self.define(Definition::Name(id, name.into()));
        self.described = (id, seq_num);
    }

    /// Starts one of vLLM's all-reduces, and ends it after `duration` if there is one.
    pub fn collective_kernel(&mut self, duration: Option<u64>) {
        let (comm, function) = (CommId(2), FunctionId::COLLECTIVE_KERNEL);
        let own = Comm { kind: CommKind::Kernels, size: 0, ..nccl_comm(self.rank.into(), 0, 1, 0) };
        self.define(Definition::Comm(comm, own));
        self.define(Definition::CommName(comm, "vLLM".into()));
        self.describe_next("cross_device_reduce_1stage", 0);
        let (operation, bytes) = (self.issue(&function.function().name, comm, false), 0);
        self.leave();
        let what =
            Enqueued { operation, function, comm, bytes, is_timed: true, ..Enqueued::default() };
        self.record(Enqueued { ticket: operation, peer: CommRank::NONE, ..what });
        let start = GpuTime(self.now.0);
        self.record(Started { operation, start });
        if let Some(duration) = duration {
            self.run_for(duration);
            self.record(Finished { operation, start, duration });
        }
    }

    pub fn enter(&mut self, name: &str, comm: CommId) {
        self.now = self.now + BETWEEN_EVENTS;
        let Self { now: time, peer, bytes, .. } = *self;
        let (function, sent, received) = (FunctionId::of(name.as_bytes()), bytes, bytes);
        let enter = Enter { time, function, comm, peer, sent, received, ..Enter::default() };
        self.writer.events().enter(self.lane, &enter, &[]);
    }

    pub fn leave(&mut self) {
        self.now = self.now + BETWEEN_EVENTS;
        self.writer.events().exit(self.lane, &Exit { time: self.now, ..Exit::default() });
    }

    pub fn call(&mut self, name: &str, comm: CommId) {
        self.enter(name, comm);
        self.leave();
    }

    pub fn lose(&mut self, name: &str) {
        let (function, first, last) = (FunctionId::of(name.as_bytes()), self.now, self.now);
        let tally = Tally { function, first, last, calls: 1, lost: 1, ..Tally::default() };
        self.writer.events().tally(self.lane, &tally);
    }

    pub fn record(&mut self, activity: impl Into<Activity>) {
        self.now = self.now + BETWEEN_EVENTS;
        self.writer.events().activity(self.lane, self.now, &activity.into());
    }

    /// Enters the call, and returns its ticket.
    fn issue(&mut self, name: &str, comm: CommId, captured: bool) -> u64 {
        self.serial += 1;
        self.enter(name, comm);
        let (name, seq_num) = std::mem::take(&mut self.described);
        self.record(Issued { ticket: self.serial, stream: self.stream, captured, name, seq_num });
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
        self.record(Started { operation, start: GpuTime(self.now.0) });
        operation
    }

    pub fn finish(&mut self, operation: u64) {
        self.record(Finished { operation, start: GpuTime(self.now.0), duration: BETWEEN_EVENTS });
    }

    pub fn complete(&mut self, name: &str, comm: CommId) {
        let operation = self.start(name, comm);
        self.finish(operation);
    }
}
