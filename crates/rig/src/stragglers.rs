//! Generated jobs in which rank 1 is late.

use rankscope_format::activity::{Enqueued, Finished, GpuTime, Issued, RegionBegun, RegionEnded};
use rankscope_format::event::CommId;
use rankscope_format::functions::FunctionId;
use rankscope_format::rank::CommRank;

use crate::generated::{COMM, GPU_AHEAD, Process, Recording, SECOND};

pub const MILLISECOND: u64 = 1_000_000;
pub const STEP: u64 = 40 * MILLISECOND;
pub const STEPS: u64 = 30;
/// The steps of [`stopped_job`].
pub const LOAD_STEP: u64 = SECOND / 10;
pub const LOAD_STEPS: u64 = 50;

/// Three ranks, each of which does what `rank` says.
pub fn nccl_job(rank: impl Fn(&mut Process, u32)) -> Recording {
    let recording = Recording::new();
    for number in 0..3 {
        let mut process = recording.rank(number, 3);
        process.call("ncclCommInitRank", CommId::NONE, 0, |_| {});
        rank(&mut process, number);
        process.exit();
    }
    recording
}

impl Process {
    pub fn all_reduce(&mut self, ticket: u64, captured: bool) {
        let issued = Issued { ticket, captured, ..Issued::default() };
        self.call("ncclAllReduce", COMM, 0, |process| process.record(issued));
    }

    /// It has times if it has an end.
    pub fn launch(&mut self, ticket: u64, end: Option<u64>) {
        let (operation, function) = (self.now, FunctionId::of(b"ncclAllReduce"));
        let what = Enqueued { operation, ticket, function, comm: COMM, ..Enqueued::default() };
        self.record(Enqueued { peer: CommRank::NONE, is_timed: end.is_some(), ..what });
        if let Some(end) = end {
            let (start, duration) = (GpuTime(self.now + GPU_AHEAD), end - self.now);
            self.now = end;
            self.record(Finished { operation, start, duration });
        }
    }

    /// Rank 1 comes 25 ms after the others.
    pub fn begin_step(&mut self, step: u64, rank: u32) {
        self.now = step * STEP + if rank == 1 { 30 } else { 5 } * MILLISECOND;
    }
}

/// In each step rank 1 spends 80 ms in `load`. Then both ranks spend 10 ms in `log`, and meet.
/// Rank 1 is stopped in `log` once, and rank 0 with it if `is_whole`.
pub fn stopped_job(seconds: u64, is_whole: bool) -> Recording {
    const STOPPED_IN: u64 = 20;
    let recording = Recording::new();
    for rank in 0..2 {
        let mut process = recording.mpi_rank(rank, 2);
        let [load, log] = ["load", "log"].map(|name| process.name(name));
        for step in 0..LOAD_STEPS {
            let stop = if step == STOPPED_IN { seconds * SECOND } else { 0 };
            let (begin, own) = (process.now, u64::from(rank));
            process.heartbeat(begin);
            for (name, time) in
                [(load, own * LOAD_STEP / 10 * 8), (log, LOAD_STEP / 10 + own * stop)]
            {
                process.record(RegionBegun { range: 0, name });
                process.now += time;
                process.record(RegionEnded { range: 0 });
            }
            process.call("MPI_Barrier", COMM, begin + LOAD_STEP + stop, |process| {
                let beats = (1..=stop / SECOND).filter(|_| rank == 0 && !is_whole);
                beats.for_each(|second| process.heartbeat(begin + second * SECOND));
            });
        }
        process.exit();
    }
    recording
}
