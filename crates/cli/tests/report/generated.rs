//! Writes recordings event by event, and reads them as a user would.

use std::process::Command;

use rankscope_format::activity::{Activity, Enqueued, Finished, GpuTime, Issued, Kernel};
use rankscope_format::activity::{Metric, Sample};
use rankscope_format::clock::Anchor;
use rankscope_format::definition::{Comm, CommKind, Definition};
use rankscope_format::event::{CommId, Enter, Exit, LaneId, NO_PEER, NameId, Sink, SiteId};
use rankscope_format::functions;
use rankscope_format::launch::Launch;
use rankscope_format::log::Author;
use rankscope_format::process::{Identity, RankSource, Standing};
use serde_json::Value;
use tempfile::TempDir;

pub const SECOND: u64 = 1_000_000_000;
pub const ALL_REDUCE: &str =
    "_Z40ncclDevKernel_AllReduce_Sum_bf16_RING_LL24ncclDevKernelArgsStorageILm4096EE";
pub const ADD: &str = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_";
pub const COMM: CommId = CommId(1);
/// How far the GPU's timer is ahead of the host's clock.
pub const GPU_AHEAD: u64 = 1000 * SECOND;

pub struct Recording(pub TempDir);

pub struct Process {
    pub author: Author,
    pub now: u64,
    serial: u32,
}

impl Recording {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// One that has not communicated.
    pub fn process(&self, host: &str, pid: u32, start: u64, launch: Launch) -> Process {
        self.process_on("", host, pid, start, launch)
    }

    /// Readers go by the heartbeats of a process whose clock has a name.
    fn process_on(&self, clock: &str, host: &str, pid: u32, start: u64, launch: Launch) -> Process {
        let started = Anchor { ticks: start, ns: start };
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
        let author = Author::create(self.0.path(), identity, Standing::default()).unwrap();
        let mut process = Process { author, now: start, serial: 0 };
        process.define(Definition::GpuTracer("generated".into()));
        process
    }

    /// A member of an NCCL communicator, with four ranks to a host.
    pub fn rank(&self, rank: u32, size: u32) -> Process {
        let mut process = self.process(&format!("node{}", rank / 4), rank, 0, torchrun(rank, size));
        process.author.standing = Standing { source: RankSource::Ccl, rank, size, closed: true };
        let (alias, members, remote) = Default::default();
        let (kind, device) = (CommKind::Ccl, Some(0));
        let comm = Comm { kind, key: 1, alias, rank, size, members, remote, device };
        process.define(Definition::Comm(COMM, comm));
        process
    }

    /// A member of `MPI_COMM_WORLD`, which has left `MPI_Init`.
    pub fn mpi_rank(&self, rank: u32, size: u32) -> Process {
        let mut process = self.process_on("boot", "node0", rank, 0, Launch::default());
        process.author.standing = Standing { source: RankSource::Mpi, rank, size, closed: true };
        process.call("MPI_Init", CommId::NONE, 1, |_| {});
        process.define_mpi_comm(COMM);
        process
    }

    pub fn text(&self, options: &[&str]) -> String {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rankscope"));
        let output = command.arg("report").arg(self.0.path()).args(options).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text(&["--json"])).unwrap()
    }
}

pub fn torchrun(rank: u32, size: u32) -> Launch {
    Launch { key: "torchrun".into(), rank: Some(rank), size: Some(size), is_torch: true }
}

impl Process {
    pub fn define(&mut self, definition: Definition) {
        self.author.events().define(LaneId(0), &definition);
    }

    /// One that has all ranks.
    pub fn define_mpi_comm(&mut self, id: CommId) {
        let Standing { rank, size, .. } = self.author.standing;
        let (members, (alias, remote, device)) = ((0..size as i32).collect(), Default::default());
        let (kind, key) = (CommKind::Mpi, id.0.into());
        self.define(Definition::Comm(
            id,
            Comm { kind, key, alias, rank, size, members, remote, device },
        ));
    }

    /// A collective of 8 bytes, in which `inside` happens.
    pub fn call(&mut self, function: &str, comm: CommId, end: u64, inside: impl FnOnce(&mut Self)) {
        let (function, site) = (functions::named(function).unwrap().id, SiteId(1));
        let enter = Enter { time: self.now, site, function, comm, ..Enter::default() };
        self.author.events().enter(LaneId(0), &Enter { peer: NO_PEER, sent: 8, ..enter }, &[]);
        inside(self);
        self.now = self.now.max(end);
        self.author.events().exit(LaneId(0), &Exit { time: self.now, ..Exit::default() });
    }

    pub fn name(&mut self, text: &str) -> NameId {
        self.serial += 1;
        self.define(Definition::Name(NameId(self.serial), text.into()));
        NameId(self.serial)
    }

    pub fn record(&mut self, activity: impl Into<Activity>) {
        self.author.events().activity(LaneId(0), self.now, &activity.into());
    }

    pub fn kernel(&mut self, name: NameId, start: u64, duration: u64) {
        self.now = self.now.max(start + duration);
        self.record(Kernel { name, start, duration, ..Kernel::default() });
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
            peer: 0,
            bytes,
            algorithm,
            protocol,
            channels: 2,
            is_timed: true,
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
        self.author.exit(self.now, 0).unwrap();
    }

    pub fn kill(mut self) {
        self.author.beat(self.now).unwrap();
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
