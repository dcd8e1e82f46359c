//! Real jobs with a planted slow rank. See `programs/mpi/late_rank.c`.
//!
//! On a busy machine other ranks really are late too. So each job runs once, and its report is held
//! against the times that the program has measured, and not against the plan.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::ops::{Range, RangeInclusive};

use rankscope_rig::job::Job;
use rankscope_rig::mpi::Mpi;
use serde_json::Value;

const RANKS: u32 = 4;
const ROUNDS: u64 = 6;
const MILLISECOND: u64 = 1_000_000;
/// The program reads the clock just outside the recorder, and may lose its core in between.
const SLACK: u64 = 30 * MILLISECOND;

#[derive(Clone, Copy, Debug)]
enum Pattern {
    Pipeline,
    SynchronousPipeline,
    AllReduce,
    Halo,
    PolledHalo,
    EarlyAllReduce,
    File,
    Listener,
}

#[derive(Clone, Copy, Debug)]
struct Plan {
    pattern: Pattern,
    work_ms: u64,
    delay_ms: u64,
    /// In the first and in the second half of the run.
    slow: [u32; 2],
    unrecorded: Option<u32>,
}

/// What one rank has measured.
#[derive(Debug)]
struct Times {
    /// From `MPI_Init` to `MPI_Finalize`.
    calls: Vec<Range<u64>>,
    delays: Vec<Range<u64>>,
    /// Its time outside calls, beyond the work that every rank has.
    extra: u64,
}

impl Plan {
    fn slow(pattern: Pattern, rank: u32) -> Self {
        Self { pattern, work_ms: 5, delay_ms: 100, slow: [rank; 2], unrecorded: None }
    }

    fn balanced(pattern: Pattern) -> Self {
        Self { pattern, work_ms: 80, delay_ms: 0, slow: [RANKS; 2], unrecorded: None }
    }

    fn check(self, mpi: &Mpi) {
        let job = self.record(mpi, &[]);
        let recorded = (0..RANKS).filter(|&rank| Some(rank) != self.unrecorded);
        let work = ROUNDS * self.work_ms * MILLISECOND;
        let times = BTreeMap::from_iter(recorded.map(|rank| (rank, Times::read(&job, rank, work))));
        let costs = BTreeMap::from_iter(times.keys().map(|&rank| (rank, cost_of(rank, &times))));

        let report = job.json();
        let findings = report["findings"].as_array().unwrap().iter();
        let blamed = by_rank(findings.filter(|finding| finding["kind"] == "late_rank"), "cost_ns");
        let caused = by_rank(report["waits"].as_array().unwrap().iter(), "caused_ns");
        let story = format!(
            "{self:?}\nmeasured {costs:?}\ncaused {caused:?}\nblamed {blamed:?}\n{times:?}"
        );
        assert!(caused.keys().eq(costs.keys()), "{story}");
        let is_right = |(rank, &cost): (&u32, &u64)| {
            (*costs[rank].start()..=costs[rank].end() + self.filling()).contains(&cost)
        };
        assert!(caused.iter().all(is_right), "{story}");

        // The manual's rules: one that costs a tenth of the run, and twice as much as the median
        // of the others, is named. One whose extra time explains under half of its cost is not.
        let whole: u64 = times.values().map(Times::length).sum();
        for (rank, cost) in &costs {
            let others = costs.iter().filter(|(other, _)| *other != rank);
            let mut others = Vec::from_iter(others.map(|(_, cost)| cost.end() + self.filling()));
            others.sort_unstable();
            let stands_out = *cost.start() >= (whole / 10).max(2 * others[(others.len() - 1) / 2]);
            match blamed.get(rank) {
                Some(blame) => {
                    assert!(*blame == caused[rank] && *blame <= 2 * cost.end(), "{story}")
                }
                None => assert!(!stands_out, "rank {rank} is not named: {story}"),
            }
        }
        assert!(blamed.keys().all(|rank| costs.contains_key(rank)), "{story}");
    }

    /// A pipeline's stage is one round's work ahead of each later one when that first waits for it.
    fn filling(&self) -> u64 {
        let is_pipeline = matches!(self.pattern, Pattern::Pipeline | Pattern::SynchronousPipeline);
        u64::from(is_pipeline) * u64::from(RANKS - 1) * self.work_ms * MILLISECOND
    }

    fn record(&self, mpi: &Mpi, options: &[&str]) -> Job {
        let job = mpi.job();
        let Self { pattern, work_ms, delay_ms, slow: [first, second], unrecorded } = *self;
        let script = format!(
            "[ ${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}} = {} ] && unset LD_PRELOAD
             exec \"$0\" {pattern:?} {ROUNDS} {work_ms} {delay_ms} {first} {second}",
            unrecorded.unwrap_or(RANKS)
        );
        let program = mpi.compile(&job, "late_rank.c", &["-rdynamic", "-ldl"]);
        let words: [OsString; 4] = ["sh".into(), "-c".into(), script.into(), program.into()];
        job.record(options, &mpi.launch(RANKS, &words)).expect_success();
        job
    }
}

fn by_rank<'a>(rows: impl Iterator<Item = &'a Value>, key: &str) -> BTreeMap<u32, u64> {
    rows.map(|row| (row["rank"].as_u64().unwrap() as u32, row[key].as_u64().unwrap())).collect()
}

/// The least and the most waiting that a rank can have caused.
///
/// It cannot have held up any other for longer than its own extra time. And it has held up each one
/// that sat in a call until a delay of its own was over, but for the others' unplanned time.
fn cost_of(rank: u32, times: &BTreeMap<u32, Times>) -> RangeInclusive<u64> {
    let own = &times[&rank];
    let others = || times.iter().filter(|(other, _)| **other != rank).map(|(_, times)| times);
    let victims = others().count() as u64;
    let held: u64 = others().flat_map(|other| own.delays.iter().map(|it| other.held_by(it))).sum();
    let explained = victims * others().map(Times::unplanned).sum::<u64>();
    held.saturating_sub(explained + victims * SLACK)..=victims * (own.extra + SLACK)
}

impl Times {
    fn read(job: &Job, rank: u32, work: u64) -> Self {
        let text = fs::read_to_string(job.path(format!("times.{rank}"))).unwrap();
        let spans = |kind: &str| {
            let lines = text.lines().filter_map(|line| line.strip_prefix(kind)?.split_once(' '));
            Vec::from_iter(lines.map(|(start, end)| start.parse().unwrap()..end.parse().unwrap()))
        };
        let (calls, delays): (Vec<Range<u64>>, _) = (spans("call "), spans("delay "));
        let outside: u64 = calls.windows(2).map(|pair| pair[1].start - pair[0].end).sum();
        let naps: u64 = spans("nap ").iter().map(|nap| nap.end - nap.start).sum();
        Self { calls, delays, extra: outside + naps - work }
    }

    fn unplanned(&self) -> u64 {
        self.extra - self.delays.iter().map(|delay| delay.end - delay.start).sum::<u64>()
    }

    fn length(&self) -> u64 {
        self.calls[self.calls.len() - 1].end - self.calls[0].end
    }

    fn held_by(&self, delay: &Range<u64>) -> u64 {
        let call = self.calls[1..].iter().find(|call| call.contains(&delay.end));
        call.map_or(0, |call| delay.end - call.start.max(delay.start))
    }
}

on_mpis! { [openmpi, mpich]:
    fn at_each_place_in_a_pipeline(mpi) {
        (0..RANKS).for_each(|rank| Plan::slow(Pattern::Pipeline, rank).check(mpi));
    }

    fn holds_up_those_that_send_to_it(mpi) {
        Plan::slow(Pattern::SynchronousPipeline, 2).check(mpi);
    }

    fn in_an_all_reduce_loop(mpi) {
        Plan::slow(Pattern::AllReduce, 1).check(mpi);
    }

    fn in_a_halo_exchange(mpi) {
        Plan::slow(Pattern::Halo, 3).check(mpi);
    }

    fn that_others_poll_for_between_naps(mpi) {
        Plan::slow(Pattern::PolledHalo, 1).check(mpi);
    }

    fn that_posts_early_and_waits_late(mpi) {
        Plan::slow(Pattern::EarlyAllReduce, 2).check(mpi);
    }

    fn in_collective_file_access(mpi) {
        Plan::slow(Pattern::File, 3).check(mpi);
    }

    fn changes_halfway(mpi) {
        Plan { slow: [3, 0], ..Plan::slow(Pattern::AllReduce, 0) }.check(mpi);
    }

    fn none_in_a_balanced_job(mpi) {
        Plan::balanced(Pattern::AllReduce).check(mpi);
        Plan::balanced(Pattern::Pipeline).check(mpi);
    }

    fn beside_an_unrecorded_rank(mpi) {
        Plan { unrecorded: Some(0), ..Plan::slow(Pattern::AllReduce, 2) }.check(mpi);
    }

    fn in_calls_that_are_left_out(mpi) {
        let report = Plan::slow(Pattern::AllReduce, 1).record(mpi, &["--skip", "MPI_Allreduce"]).json();
        assert!(report["undecided"].to_string().contains("--skip"), "{}", report["undecided"]);
        assert!(report["efficiency"].is_null());
    }

    fn without_a_recording_of_its_own(mpi) {
        Plan { unrecorded: Some(2), ..Plan::slow(Pattern::Halo, 2) }.check(mpi);
    }
}

// MPICH 4.0 does not wake a thread for a message from its own process.
on_mpis! { [openmpi]:
    fn beside_a_listening_thread(mpi) {
        Plan::slow(Pattern::Listener, 1).check(mpi);
    }
}
