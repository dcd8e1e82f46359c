//! A generated rank whose NCCL calls are recorded as well as their operations.

use std::os::unix::fs::symlink;

use rankscope_format::activity::{Enqueued, Finished, GpuTime, Issued};
use rankscope_format::definition::{Definition, Thread};
use rankscope_format::event::{CommId, Enter, Exit, LaneId, Sink, SiteId};
use rankscope_format::functions;
use rankscope_format::rank::CommRank;
use rankscope_format::time::LocalTime;
use rankscope_rig::generated::{Process, Recording, SECOND, nccl_comm};
use rankscope_rig::job::{Job, RECORDING};

use crate::viewer::Timeline;

pub const MICRO: u64 = 1000;
/// How long after the GPU's moments the host sees them.
const SIGHTING: u64 = 2 * MICRO;
/// One communicator, as the plugin and as the calls define it.
const COMMS: [CommId; 2] = [CommId(1), CommId(2)];

pub fn gpu_time(host: u64) -> GpuTime {
    GpuTime(host + 1000 * SECOND)
}

pub fn timeline(recording: &Recording, options: &[&str]) -> Option<Timeline> {
    let job = Job::new();
    symlink(recording.path(), job.path(RECORDING)).unwrap();
    Timeline::of(&job, options)
}

pub struct Script {
    pub process: Process,
    /// All that is needed of an operation, but for its numbers.
    operation: Enqueued,
    serial: u64,
}

impl Script {
    pub fn new(recording: &Recording, rank: u32, size: u32) -> Self {
        let mut process = recording.rank(rank, size);
        process.define(Definition::Thread(Thread { id: 1, name: "main".into() }));
        process.define(Definition::Comm(COMMS[1], nccl_comm(77, rank, size, 0)));
        let function = functions::named("ncclAllReduce").unwrap().id;
        let (algorithm, protocol) = (process.name("RING"), process.name("LL"));
        let (comm, peer, bytes, channels) = (COMMS[0], CommRank::NONE, 64, 2);
        let operation = Enqueued {
            function,
            comm,
            peer,
            bytes,
            algorithm,
            protocol,
            channels,
            ..Enqueued::default()
        };
        Self { process, operation, serial: 0 }
    }

    pub fn at(&mut self, time: u64) -> &mut Process {
        self.process.now = time;
        &mut self.process
    }

    /// Returns the call's ticket.
    pub fn all_reduce(&mut self, time: u64, duration: u64, captured: bool) -> u64 {
        self.serial += 1;
        let (ticket, function, site) = (self.serial, self.operation.function, SiteId(1));
        let enter = Enter {
            time: LocalTime(time),
            site,
            function,
            comm: COMMS[1],
            peer: CommRank::NONE,
            ..Enter::default()
        };
        self.process.writer.events().enter(LaneId(0), &enter, &[]);
        self.at(time).record(Issued { ticket, captured, ..Issued::default() });
        let exit = Exit { time: LocalTime(time + duration), ..Exit::default() };
        self.at(exit.time.0).writer.events().exit(LaneId(0), &exit);
        ticket
    }

    /// Returns the operation's number.
    pub fn enqueue(&mut self, time: u64, ticket: u64, is_timed: bool) -> u64 {
        self.serial += 1;
        let enqueued = Enqueued { operation: self.serial, ticket, is_timed, ..self.operation };
        self.at(time).record(enqueued);
        enqueued.operation
    }

    pub fn finish(&mut self, operation: u64, start: u64, duration: u64) {
        let seen = self.process.now.max(start + duration + SIGHTING);
        self.at(seen).record(Finished { operation, start: gpu_time(start), duration });
    }
}
