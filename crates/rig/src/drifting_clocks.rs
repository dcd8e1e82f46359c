//! Simulates a job on hosts whose clocks disagree, and writes its recording.

use std::fs;
use std::ops::Range;

use fastrand::Rng;
use rankscope_format::activity::{Activity, Enqueued, Finished, GpuTime, Issued};
use rankscope_format::clock::Anchor;
use rankscope_format::definition::{Comm, Definition};
use rankscope_format::event::{ANY_TAG, CommId, Enter, Exit, LaneId};
use rankscope_format::event::{Sink, SiteId, Status, Tally, Token};
use rankscope_format::functions::FunctionId;
use rankscope_format::launch::Launch;
use rankscope_format::layout;
use rankscope_format::process::{Identity, RankInfo, RankSource};
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_format::time::LocalTime;
use rankscope_ledger::log::LogWriter;
use tempfile::TempDir;

use crate::generated::{SECOND, mpi_comm, nccl_comm};

pub const LEAST_LATENCY: u64 = 2_000;
const CALL: u64 = 100;
const LANE: LaneId = LaneId(0);
const WORLD: CommId = CommId(1);
const NCCL: CommId = CommId(2);

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub seed: u64,
    pub hosts: usize,
    pub ranks_per_host: usize,
    /// About how long the job runs.
    pub length: u64,
    /// Each clock's drift changes once, by up to 100 ppm.
    pub slews: bool,
    /// How far each real-time clock may be from the truth.
    pub real_time_error: u64,
}

pub const SMALL: Plan = Plan {
    seed: 0,
    hosts: 4,
    ranks_per_host: 2,
    length: SECOND,
    slews: false,
    real_time_error: 5 * SECOND,
};

#[derive(Clone, Copy)]
struct Clock {
    boot: u64,
    drifts: [f64; 2],
    change: u64,
}

pub struct Job {
    pub plan: Plan,
    pub rng: Rng,
    /// The true time that each rank has reached.
    pub now: Vec<u64>,
    /// The sender, the receiver, and the true times, of every message.
    pub messages: Vec<([usize; 2], [u64; 2])>,
    pub used_gpus: bool,
    pub dir: TempDir,
    clocks: Vec<Clock>,
    writers: Vec<LogWriter>,
    serial: u64,
}

pub fn peer(rank: usize) -> CommRank {
    CommRank(rank as i32)
}

impl Job {
    /// Runs it to its end. `step` is told its number.
    pub fn run(plan: Plan, steps: u64, mut step: impl FnMut(&mut Self, u64)) -> Self {
        let mut job = Self::new(plan);
        for number in 0..steps {
            job.compute(plan.length / steps, 20_000);
            step(&mut job, number);
        }
        job.finish();
        job
    }

    fn new(plan: Plan) -> Self {
        let (mut rng, dir) = (Rng::with_seed(plan.seed), TempDir::new().unwrap());
        let clocks = Vec::from_iter((0..plan.hosts).map(|_| {
            let drifts = [(); 2].map(|()| (rng.f64() - 0.5) * 100e-6);
            let change = if plan.slews { rng.u64(..plan.length) } else { u64::MAX };
            Clock { boot: rng.u64(..1_000_000 * SECOND), drifts, change }
        }));
        let size = plan.hosts * plan.ranks_per_host;
        let (now, messages, writers) = (vec![0; size], Vec::new(), Vec::new());
        let mut job =
            Self { plan, rng, now, messages, used_gpus: false, dir, clocks, writers, serial: 0 };
        for _ in 0..plan.hosts {
            let unix_ns = 1_800_000_000 * SECOND + job.rng.u64(..=plan.real_time_error);
            (0..plan.ranks_per_host).for_each(|_| job.start_rank(unix_ns));
        }
        job
    }

    fn start_rank(&mut self, unix_ns: u64) {
        let (at, size) = (self.writers.len(), self.now.len() as u32);
        let (rank, started) = (at as u32, Anchor::at(self.own(at, 0)));
        let identity = Identity {
            host: format!("node{}", at / self.plan.ranks_per_host),
            pid: rank,
            program: "simulated".into(),
            launch: Launch {
                key: "job".into(),
                rank: Some(WorldRank(rank)),
                size: Some(size),
                is_torch: false,
            },
            started,
            opened: started,
            unix_ns,
            ..Identity::default()
        };
        let rank_info =
            RankInfo { source: RankSource::Mpi, rank: WorldRank(rank), size, closed: true };
        let mut writer = LogWriter::create(self.dir.path(), identity, rank_info).unwrap();
        let nccl = Comm { device: None, ..nccl_comm(NCCL.0.into(), rank, size, 0) };
        for (id, comm) in [(WORLD, mpi_comm(WORLD.0.into(), rank, size)), (NCCL, nccl)] {
            writer.events().define(LANE, &Definition::Comm(id, comm));
        }
        self.writers.push(writer);
    }

    /// What a rank's clock shows at a true time.
    pub fn own(&self, rank: usize, time: u64) -> LocalTime {
        let Clock { boot, drifts, change } = self.clocks[rank / self.plan.ranks_per_host];
        let gained =
            drifts[0] * time.min(change) as f64 + drifts[1] * time.saturating_sub(change) as f64;
        LocalTime((boot + time).saturating_add_signed(gained as i64))
    }

    /// All ranks work for about `time`, give or take `noise`.
    fn compute(&mut self, time: u64, noise: u64) {
        let latest = self.now.iter().copied().max().unwrap();
        self.now.iter_mut().for_each(|now| *now = latest + time + self.rng.u64(..=noise));
    }

    fn latency(&mut self) -> u64 {
        let most = if self.rng.u8(..20) == 0 { 200_000 } else { 2_000 };
        LEAST_LATENCY + self.rng.u64(..most)
    }

    fn enter(&mut self, rank: usize, name: &str, peer: CommRank, tag: i32, bytes: u64) {
        let (time, function) = (self.own(rank, self.now[rank]), FunctionId::of(name.as_bytes()));
        let (site, comm, sent, received) = (SiteId(function.0), WORLD, bytes, bytes);
        let enter = Enter { time, site, function, depth: 0, comm, peer, tag, sent, received };
        self.writers[rank].events().enter(LANE, &enter, &[]);
    }

    fn exit(&mut self, rank: usize, not_before: u64, made: Token) {
        self.now[rank] = not_before.max(self.now[rank] + CALL);
        let exit = Exit { time: self.own(rank, self.now[rank]), made, ..Exit::default() };
        self.writers[rank].events().exit(LANE, &exit);
    }

    fn post(&mut self, rank: usize, name: &str, peer: CommRank, tag: i32) -> Token {
        self.serial += 1;
        let request = Token::new(self.serial as usize % 65_536 + 1, 0);
        self.enter(rank, name, peer, tag, 8);
        self.exit(rank, 0, request);
        request
    }

    /// Posts a message for each pair, and then waits for all in a random order. Some receives have
    /// wildcards. Some ranks begin a new segment in between, with probability `checkpoints`.
    pub fn exchange(&mut self, pairs: &[(usize, usize)], checkpoints: f64) {
        let mut requests = Vec::new();
        for (tag, &(from, to)) in (0..).zip(pairs) {
            let asked = [(CommRank::ANY, tag), (peer(from), ANY_TAG), (peer(from), tag)]
                [self.rng.usize(..3)];
            let receive = self.post(to, "MPI_Irecv", asked.0, asked.1);
            let sent = self.now[from];
            let send = self.post(from, "MPI_Isend", peer(to), tag);
            requests.extend([(from, send, tag, None), (to, receive, tag, Some((from, sent)))]);
        }
        self.checkpoint(checkpoints);
        self.rng.shuffle(&mut requests);
        for (rank, request, tag, origin) in requests {
            self.enter(rank, "MPI_Wait", CommRank::NONE, 0, 0);
            let arrival =
                origin.map_or(0, |(_, sent)| sent + self.latency()).max(self.now[rank] + CALL);
            let (time, source) =
                (self.own(rank, arrival), peer(origin.map_or(0, |(from, _)| from)));
            let status = Status { time, request, source, tag, bytes: 8, ..Status::default() };
            self.writers[rank].events().status(LANE, &status);
            self.exit(rank, arrival, Token::NONE);
            self.messages.extend(origin.map(|(from, sent)| ([from, rank], [sent, arrival])));
        }
    }

    /// Each rank leaves once those that `awaited` names for it have entered.
    pub fn collective(
        &mut self,
        name: &str,
        root: CommRank,
        bytes: u64,
        awaited: impl Fn(usize) -> Range<usize>,
    ) {
        let entered = self.now.clone();
        for rank in 0..entered.len() {
            self.enter(rank, name, root, 0, bytes);
            let last = awaited(rank).max_by_key(|&other| entered[other]);
            let left = last.map_or(0, |last| entered[last] + self.latency());
            self.exit(rank, left, Token::NONE);
            self.messages.extend(last.map(|last| ([last, rank], [entered[last], self.now[rank]])));
        }
    }

    /// Each of `ranks` does an operation on its GPU, which ends once all have started.
    pub fn on_gpus(&mut self, ranks: &[(usize, &str, CommRank)]) {
        self.used_gpus = true;
        let starts = Vec::from_iter(
            ranks.iter().map(|&(rank, ..)| self.now[rank] + self.rng.u64(3_000..6_000)),
        );
        let last = (0..ranks.len()).max_by_key(|&at| starts[at]).unwrap();
        for (&(rank, name, peer), &start) in ranks.iter().zip(&starts) {
            self.serial += 1;
            let (operation, function) = (self.serial, FunctionId::of(name.as_bytes()));
            let (ticket, comm, bytes, is_timed) = (operation, NCCL, 8, true);
            self.record(rank, Issued { ticket, ..Issued::default() });
            self.record(
                rank,
                Enqueued {
                    operation,
                    ticket,
                    function,
                    comm,
                    peer,
                    bytes,
                    is_timed,
                    ..Enqueued::default()
                },
            );
            let end = starts[last] + self.latency();
            self.now[rank] = end + self.rng.u64(1_000..3_000);
            let [from, to] = [start, end].map(|time| self.own(rank, time).0 + 77 * SECOND);
            self.record(rank, Finished { operation, start: GpuTime(from), duration: to - from });
            self.messages.push(([ranks[last].0, rank], [starts[last], end]));
        }
    }

    fn record(&mut self, rank: usize, activity: impl Into<Activity>) {
        let time = self.own(rank, self.now[rank]);
        self.writers[rank].events().activity(LANE, time, &activity.into());
    }

    /// A send that the log had no room for.
    pub fn lose_a_send(&mut self, from: usize, to: usize) {
        let (time, function) = (self.own(from, self.now[from]), FunctionId::of(b"MPI_Send"));
        let tally =
            Tally { function, first: time, last: time, calls: 1, lost: 2, ..Tally::default() };
        self.writers[from].events().tally(LANE, &tally);
        self.enter(to, "MPI_Recv", peer(from), 0, 8);
        self.exit(to, self.now[from] + LEAST_LATENCY, Token::NONE);
    }

    /// Each rank trims its log here with this probability.
    pub fn checkpoint(&mut self, probability: f64) {
        for rank in 0..self.now.len() {
            if self.rng.f64() < probability {
                let now = self.own(rank, self.now[rank]);
                self.writers[rank].next_segment(now).unwrap();
            }
        }
    }

    /// Ends the ranks, and removes all but the last segment of each.
    fn finish(&mut self) {
        for (rank, writer) in std::mem::take(&mut self.writers).into_iter().enumerate() {
            writer.exit(self.own(rank, self.now[rank]), 0).unwrap();
        }
        let files = fs::read_dir(self.dir.path()).unwrap().map(|file| file.unwrap().file_name());
        let names = Vec::from_iter(files.map(|name| name.into_string().unwrap()));
        for (name, (stem, number)) in
            names.iter().filter_map(|name| Some((name, layout::parse_segment_name(name)?)))
        {
            if names.contains(&layout::segment_name(stem, number + 1)) {
                fs::remove_file(self.dir.path().join(name)).unwrap();
            }
        }
    }
}
