//! Writes recordings event by event, and reads them as a user would.

use std::path::Path;
use std::process::Command;

use rankscope_format::activity::{Activity, Enqueued, Finished, GpuTime, Issued, Kernel};
use rankscope_format::activity::{Metric, Sample};
use rankscope_format::clock::Anchor;
use rankscope_format::definition::{Comm, CommKind, Definition};
use rankscope_format::event::{CommId, Enter, Exit, LaneId, NameId, Sink, SiteId};
use rankscope_format::functions;
use rankscope_format::launch::Launch;
use rankscope_format::members::Members;
use rankscope_format::process::{Identity, RankInfo, RankSource};
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_format::time::LocalTime;
use rankscope_ledger::log::LogWriter;
use serde_json::Value;
use tempfile::TempDir;

use crate::job::binary;

pub const SECOND: u64 = 1_000_000_000;
pub const ALL_REDUCE: &str =
    "_Z40ncclDevKernel_AllReduce_Sum_bf16_RING_LL24ncclDevKernelArgsStorageILm4096EE";
pub const ADD: &str = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_";
pub const COMM: CommId = CommId(1);
/// How far the GPU's timer is ahead of the host's clock.
pub const GPU_AHEAD: u64 = 1000 * SECOND;

pub struct Recording(TempDir);

/// Its times are nanoseconds on its host's clock.
pub struct Process {
    pub writer: LogWriter,
    pub now: u64,
    serial: u32,
}

impl Recording {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// One that has not communicated.
    pub fn process(&self, host: &str, pid: u32, start: u64, launch: Launch) -> Process {
        self.process_on("", host, pid, start, launch)
    }

    /// Readers go by the heartbeats of a process whose clock has a name.
    fn process_on(&self, clock: &str, host: &str, pid: u32, start: u64, launch: Launch) -> Process {
        let started = Anchor::at(LocalTime(start));
        let (host, program, run) = (host.into(), "python".into(), "run".into());
        let identity = Identity {
            clock: clock.into(),
            host,
            pid,
            program,
            run,
            launch,
            started,
            opened: started,
            unix_ns: start,
            ..Identity::default()
        };
        let writer = LogWriter::create(self.0.path(), identity, RankInfo::default()).unwrap();
        let mut process = Process { writer, now: start, serial: 0 };
        process.define(Definition::GpuTracer("generated".into()));
        process
    }

    /// A member of an NCCL communicator, with four ranks to a host.
    pub fn rank(&self, rank: u32, size: u32) -> Process {
        let mut process = self.process(&format!("node{}", rank / 4), rank, 0, torchrun(rank, size));
        process.writer.rank_info =
            RankInfo { source: RankSource::Ccl, rank: WorldRank(rank), size, closed: true };
        process.define(Definition::Comm(COMM, nccl_comm(1, rank, size, 0)));
        process
    }

    /// A member of `MPI_COMM_WORLD`, which has left `MPI_Init`.
    pub fn mpi_rank(&self, rank: u32, size: u32) -> Process {
        let mut process = self.process_on("boot", "node0", rank, 0, Launch::default());
        process.writer.rank_info =
            RankInfo { source: RankSource::Mpi, rank: WorldRank(rank), size, closed: true };
        process.call("MPI_Init", CommId::NONE, 1, |_| {});
        process.define_mpi_comm(COMM);
        process
    }

    /// What `rankscope report` prints.
    pub fn text(&self, options: &[&str]) -> String {
        let mut command = Command::new(binary());
        let output = command.arg("report").arg(self.0.path()).args(options).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text(&["--json"])).unwrap()
    }
}

/// A communicator of NCCL's, which does not list its members.
pub fn nccl_comm(key: u64, rank: u32, size: u32, device: u32) -> Comm {
    Comm {
        kind: CommKind::Ccl,
        key,
        alias: None,
        rank: CommRank(rank as i32),
        size,
        members: Members::default(),
        remote: Members::default(),
        device: Some(device),
    }
}

/// A communicator of MPI's that has all ranks.
pub fn mpi_comm(key: u64, rank: u32, size: u32) -> Comm {
    let members = (0..size as i32).collect();
    Comm { kind: CommKind::Mpi, members, device: None, ..nccl_comm(key, rank, size, 0) }
}

pub fn torchrun(rank: u32, size: u32) -> Launch {
    Launch { key: "torchrun".into(), rank: Some(WorldRank(rank)), size: Some(size), is_torch: true }
}

impl Process {
    pub fn define(&mut self, definition: Definition) {
        self.writer.events().define(LaneId(0), &definition);
    }

    /// One that has all ranks.
    pub fn define_mpi_comm(&mut self, id: CommId) {
        let RankInfo { rank, size, .. } = self.writer.rank_info;
        self.define(Definition::Comm(id, mpi_comm(id.0.into(), rank.0, size)));
    }

    /// A collective of 8 bytes, in which `inside` happens.
    pub fn call(&mut self, function: &str, comm: CommId, end: u64, inside: impl FnOnce(&mut Self)) {
        self.enter(
            function,
            Enter { comm, peer: CommRank::NONE, sent: 8, ..Enter::default() },
            end,
            inside,
        );
    }

    /// A send or a receive on [`COMM`].
    pub fn message(
        &mut self,
        function: &str,
        peer: CommRank,
        bytes: u64,
        inside: impl FnOnce(&mut Self),
    ) {
        let (sent, received) = if function.ends_with("Send") { (bytes, 0) } else { (0, bytes) };
        self.enter(
            function,
            Enter { comm: COMM, peer, sent, received, ..Enter::default() },
            0,
            inside,
        );
    }

    fn enter(&mut self, function: &str, enter: Enter, end: u64, inside: impl FnOnce(&mut Self)) {
        let (function, site) = (functions::named(function).unwrap().id, SiteId(1));
        self.writer.events().enter(
            LaneId(0),
            &Enter { time: LocalTime(self.now), site, function, ..enter },
            &[],
        );
        inside(self);
        self.now = self.now.max(end);
        self.writer
            .events()
            .exit(LaneId(0), &Exit { time: LocalTime(self.now), ..Exit::default() });
    }

    pub fn name(&mut self, text: &str) -> NameId {
        self.serial += 1;
        self.define(Definition::Name(NameId(self.serial), text.into()));
        NameId(self.serial)
    }

    pub fn record(&mut self, activity: impl Into<Activity>) {
        self.writer.events().activity(LaneId(0), LocalTime(self.now), &activity.into());
    }

    pub fn kernel(&mut self, name: NameId, start: u64, duration: u64) {
        self.now = self.now.max(start + duration);
        self.record(Kernel { name, start: LocalTime(start), duration, ..Kernel::default() });
    }

    pub fn sample(&mut self, metric: Metric, value: u64) {
        self.record(Sample { metric, device: 0, value });
    }

    /// Returns the operation's number.
    pub fn enqueue(&mut self, function: &str, bytes: u64) -> u64 {
        let (algorithm, protocol) = (self.name("RING"), self.name("LL"));
        let operation = self.serial.into();
        self.record(Issued { ticket: operation, ..Issued::default() });
        self.record(Enqueued {
            operation,
            ticket: operation,
            function: functions::named(function).unwrap().id,
            comm: COMM,
            peer: CommRank(0),
            bytes,
            algorithm,
            protocol,
            channels: 2,
            is_timed: true,
            has_started: false,
        });
        operation
    }

    /// It starts 4 us after it is issued, and the host sees its end 6 us late.
    pub fn operation(&mut self, function: &str, bytes: u64, duration: u64) {
        let operation = self.enqueue(function, bytes);
        let start = GpuTime(self.now + 4_000 + GPU_AHEAD);
        self.now += duration + 10_000;
        self.record(Finished { operation, start, duration });
    }

    pub fn exit(self) {
        self.exit_with(0);
    }

    pub fn exit_with(self, status: u8) {
        self.writer.exit(LocalTime(self.now), status.into()).unwrap();
    }

    pub fn heartbeat(&mut self, time: u64) {
        self.writer.heartbeat(LocalTime(time)).unwrap();
    }

    pub fn kill(mut self) {
        self.heartbeat(self.now);
    }
}

/// Some fields of each row of a list.
pub fn columns(rows: &Value, fields: &str) -> Value {
    let pick = |row: &Value| {
        let field = |name| row.get(name).unwrap_or_else(|| panic!("no {name} in {row}")).clone();
        Value::from_iter(fields.split(' ').map(field))
    };
    rows.as_array().unwrap().iter().map(pick).collect()
}

#[track_caller]
pub fn assert_warns_of(report: &Value, words: &str) {
    assert!(report["warnings"].to_string().contains(words), "{:#}", report["warnings"]);
}
