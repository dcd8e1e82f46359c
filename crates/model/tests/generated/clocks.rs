//! Clock alignment, on simulated jobs whose true times are known.

use rankscope_format::rank::CommRank;
use rankscope_model::Model;
use rankscope_model::clocks::Bound;
use rankscope_rig::drifting_clocks::{Job, LEAST_LATENCY, Plan, SMALL, peer};
use rankscope_rig::generated::SECOND;

const STEPS: u64 = 400;

struct Aligned {
    job: Job,
    model: Model,
}

fn run(plan: Plan, steps: u64, step: impl FnMut(&mut Job, u64)) -> Aligned {
    let job = Job::run(plan, steps, step);
    let model = Model::open(job.dir.path()).unwrap();
    assert_eq!(model.ranks.len(), job.now.len());
    Aligned { job, model }
}

impl Aligned {
    /// The job time that the model gives to what happened on a rank at a true time.
    fn time(&self, rank: usize, time: u64) -> u64 {
        self.model.ranks[rank].job_time(self.job.own(rank, time)).0
    }

    fn error(&self, a: usize, b: usize) -> Option<u64> {
        self.model.clocks.error_ns(&self.model.ranks[a], &self.model.ranks[b])
    }

    /// Checks the messages from `since` on: at each, both its own ranks and a random pair are
    /// within their bound. Returns the widest bound of a message's ranks, and how many go backwards.
    fn check(&self, since: u64) -> (u64, usize) {
        let (mut widest, mut backwards, mut worst) = (0, 0, 0);
        let (mut rng, plan) = (self.job.rng.clone(), self.job.plan);
        let messages = &self.job.messages;
        let arrivals = || messages.iter().map(|(_, [_, arrived])| *arrived);
        // At the very edges, not every rank has begun to take part, or still does.
        let core =
            since.max(arrivals().min().unwrap()) + 500_000..arrivals().max().unwrap() - 500_000;
        for &([from, to], [sent, arrived]) in
            messages.iter().filter(|(_, times)| core.contains(&times[1]))
        {
            for [a, b] in [[from, to], [(); 2].map(|()| rng.usize(..self.job.now.len()))] {
                let (wrong, bound) =
                    (self.time(a, arrived).abs_diff(self.time(b, arrived)), self.error(a, b));
                assert!(
                    bound.is_none_or(|bound| wrong <= bound),
                    "{a}, {b}: {wrong} at {arrived}, {bound:?} in {plan:?}"
                );
                worst = worst.max(wrong);
            }
            widest = widest.max(self.error(from, to).unwrap_or(u64::MAX));
            backwards += usize::from(self.time(to, arrived) < self.time(from, sent));
        }
        println!(
            "{plan:?}: worst {worst}, bound {widest}, {backwards} of {} backwards",
            messages.len()
        );
        (widest, backwards)
    }
}

fn neighbours(job: &Job, is_ring: bool) -> Vec<(usize, usize)> {
    let size = job.now.len();
    (0..size - usize::from(!is_ring)).map(|rank| (rank, (rank + 1) % size)).collect()
}

fn both_ways(pairs: Vec<(usize, usize)>) -> Vec<(usize, usize)> {
    pairs.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]).collect()
}

fn halo(job: &mut Job, _: u64) {
    job.exchange(&both_ways(neighbours(job, true)), 0.0);
}

fn pipeline(job: &mut Job, _: u64) {
    let forwards = neighbours(job, false);
    forwards.iter().for_each(|&pair| job.exchange(&[pair], 0.0));
    forwards.iter().rev().for_each(|&(a, b)| job.exchange(&[(b, a)], 0.0));
}

fn random_pairs(job: &mut Job, _: u64) {
    let size = job.now.len();
    let pairs =
        Vec::from_iter((0..3 * size).map(|_| (job.rng.usize(..size), job.rng.usize(..size))));
    job.exchange(&pairs, 0.0);
}

/// Those that make nobody wait must not be taken for barriers.
fn collectives(job: &mut Job, step: u64) {
    let (size, root) = (job.now.len(), step as usize % job.now.len());
    job.collective("MPI_Allreduce", CommRank::NONE, 0, |_| 0..0);
    job.collective("MPI_Alltoallv", CommRank::NONE, 8, |_| 0..0);
    job.collective(
        "MPI_Bcast",
        peer(root),
        8,
        |rank| if rank == root { 0..0 } else { root..root + 1 },
    );
    job.collective("MPI_Reduce", peer(root), 8, |rank| if rank == root { 0..size } else { 0..0 });
    job.collective(["MPI_Allreduce", "MPI_Barrier"][step as usize % 2], CommRank::NONE, 8, |_| {
        0..size
    });
}

fn nccl_collectives(job: &mut Job, _: u64) {
    job.on_gpus(&Vec::from_iter((0..job.now.len()).map(|rank| (rank, "ncclAllReduce", peer(0)))));
}

fn nccl_pipeline(job: &mut Job, _: u64) {
    for (from, to) in both_ways(neighbours(job, false)) {
        job.on_gpus(&[(from, "ncclSend", peer(to)), (to, "ncclRecv", peer(from))]);
    }
}

type Step = fn(&mut Job, u64);
const PATTERNS: [Step; 6] =
    [halo, pipeline, random_pairs, collectives, nccl_collectives, nccl_pipeline];

fn plans(slews: bool, lengths: &[u64]) -> impl Iterator<Item = (Plan, Step)> {
    let cases = lengths.iter().flat_map(|&length| PATTERNS.map(|pattern| (length, pattern)));
    (0..).zip(std::iter::repeat_n(cases, 2).flatten()).map(move |(seed, (length, pattern))| {
        let mut rng = fastrand::Rng::with_seed(seed);
        (
            Plan {
                seed,
                hosts: rng.usize(2..7),
                ranks_per_host: rng.usize(1..3),
                length,
                slews,
                ..SMALL
            },
            pattern,
        )
    })
}

#[test]
fn steady_clocks_are_bounded_near_the_least_latency() {
    for (plan, pattern) in plans(false, &[SECOND / 20, 20 * SECOND]) {
        let aligned = run(plan, STEPS, pattern);
        let (bound, backwards) = aligned.check(0);
        // A GPU's times reach the fit a few microseconds off, which is more than the latency.
        let allowed = if aligned.job.used_gpus { aligned.job.messages.len() / 10 } else { 0 };
        assert!(
            bound < 20 * LEAST_LATENCY && backwards <= allowed,
            "{bound}, {backwards} in {plan:?}"
        );
    }
}

/// Nothing shows when, between two steps, a drift changed.
#[test]
fn a_change_of_drift_stays_within_the_bound() {
    for (plan, pattern) in plans(true, &[SECOND / 20, 20 * SECOND, 7 * 86_400 * SECOND]) {
        let aligned = run(plan, STEPS, pattern);
        let (bound, backwards) = aligned.check(0);
        let drift_in_a_step = plan.length / STEPS / 10_000;
        assert!(bound < 15 * LEAST_LATENCY + 4 * drift_in_a_step, "{bound} in {plan:?}");
        let one_in = if aligned.job.used_gpus { 10 } else { 200 };
        assert!(backwards <= aligned.job.messages.len() / one_in, "{backwards} in {plan:?}");
    }
}

#[test]
fn a_long_ring_closes() {
    let aligned = run(Plan { hosts: 300, ranks_per_host: 1, slews: true, ..SMALL }, 150, halo);
    let (bound, backwards) = aligned.check(0);
    assert!(
        bound < 30 * LEAST_LATENCY && backwards < aligned.job.messages.len() / 1000,
        "{bound}, {backwards}"
    );
}

#[test]
fn a_ring_that_runs_one_way_is_bounded_by_its_round_trip() {
    let aligned = run(SMALL, STEPS, |job, _| job.exchange(&neighbours(job, true), 0.0));
    let (bound, backwards) = aligned.check(0);
    assert!(bound < 30 * LEAST_LATENCY && backwards == 0, "{bound}, {backwards}");
}

#[test]
fn a_sample_does_for_more_messages_than_are_kept() {
    let plan = Plan { hosts: 2, ranks_per_host: 1, length: 100 * SECOND, slews: true, ..SMALL };
    let (bound, backwards) = run(plan, 40_000, halo).check(0);
    assert!(bound < 5 * LEAST_LATENCY && backwards == 0, "{bound}, {backwards}");
}

#[test]
fn logs_may_be_trimmed_at_different_points_with_requests_open() {
    for pattern in [halo, collectives, nccl_collectives] {
        let aligned = run(Plan { ranks_per_host: 1, ..SMALL }, STEPS, |job, step| {
            let often = if step < STEPS / 2 { 0.02 } else { 0.0 };
            job.exchange(
                &both_ways(neighbours(job, true))[..if step % 2 == 0 { 4 } else { 0 }],
                often,
            );
            pattern(job, step);
        });
        let (bound, backwards) = aligned.check(aligned.job.now[0] / 2);
        assert!(bound < 15 * LEAST_LATENCY && backwards == 0, "{bound}, {backwards}");
    }
}

#[test]
fn a_lost_send_does_not_shift_the_later_ones() {
    let aligned = run(Plan { hosts: 2, ranks_per_host: 1, ..SMALL }, STEPS, |job, step| {
        if step == STEPS / 2 {
            job.lose_a_send(0, 1);
        }
        halo(job, step);
    });
    let (bound, _) = aligned.check(0);
    // One way has no evidence for half a second, in which a drift may change by 100 ppm.
    assert!(bound < 15 * LEAST_LATENCY + SECOND / 2 / 10_000, "{bound}");
}

/// The middle of what the messages allow would hide half of its lateness.
#[test]
fn a_host_that_is_always_late_is_not_moved_to_look_punctual() {
    for pattern in [halo, collectives] {
        let aligned = run(Plan { ranks_per_host: 1, ..SMALL }, STEPS, |job, step| {
            job.now[2] += 1_000_000;
            match std::ptr::fn_addr_eq(pattern, halo as Step) {
                true => halo(job, step),
                false => job.collective("MPI_Barrier", CommRank::NONE, 0, |_| 0..4),
            }
        });
        assert_eq!(aligned.check(0).1, 0);
        let middle = aligned.job.now[0] / 2;
        assert!(aligned.time(2, middle).abs_diff(aligned.time(1, middle)) < 20_000);
    }
}

#[test]
fn a_clock_with_one_side_moves_only_as_far_as_it_must() {
    for seed in 0..8 {
        let plan = Plan { seed, hosts: 3, ranks_per_host: 1, ..SMALL };
        let aligned = run(plan, STEPS, |job, _| job.exchange(&[(0, 1)], 0.0));
        assert_eq!(aligned.check(0), (u64::MAX, 0));
        let [_, receiver, unconnected] = &aligned.model.clocks.rows[..] else { panic!() };
        assert_eq!(
            (receiver.bound, unconnected.bound, unconnected.offset_ns),
            (Bound::NotAhead, Bound::Neither, 0)
        );
        let flights = aligned
            .job
            .messages
            .iter()
            .map(|(_, times)| aligned.time(1, times[1]) - aligned.time(0, times[0]));
        assert!(
            receiver.offset_ns == 0
                || (receiver.offset_ns > 0 && flights.min() < Some(LEAST_LATENCY))
        );
    }
}
