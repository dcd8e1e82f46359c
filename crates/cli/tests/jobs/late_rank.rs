//! Real jobs with a planted slow rank. See `programs/mpi/late_rank.c`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::{Mutex, PoisonError};

use serde_json::Value;

use crate::rig::mpi::Mpi;

const RANKS: u32 = 4;
const ROUNDS: u64 = 6;
const MILLISECOND: u64 = 1_000_000;
const ATTEMPTS: u32 = 4;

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

/// What the program measured.
struct Timings {
    elapsed: u64,
    delays: BTreeMap<u32, u64>,
}

impl Plan {
    fn slow(pattern: Pattern, rank: u32) -> Self {
        Self { pattern, work_ms: 5, delay_ms: 100, slow: [rank; 2], unrecorded: None }
    }

    fn balanced(pattern: Pattern) -> Self {
        Self { pattern, work_ms: 80, delay_ms: 0, slow: [RANKS; 2], unrecorded: None }
    }

    /// A wrong answer counts only if the job went as planned. On a busy machine other ranks may
    /// really have been late.
    fn check(self, mpi: &Mpi) {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        for _ in 0..ATTEMPTS {
            let (timings, report) = self.record(mpi);
            let Some(fault) = self.fault(&timings, &report) else { return };
            let overrun = timings.elapsed as f64 / self.ideal_time(&timings) as f64 - 1.0;
            assert!(overrun > 0.025, "{self:?}: {fault}\n{:#}", report["findings"]);
            eprintln!("{self:?} was disturbed, and took {:.0}% longer: {fault}", 100.0 * overrun);
        }
        eprintln!("skipped: this machine is too busy for {self:?}");
    }

    fn record(&self, mpi: &Mpi) -> (Timings, Value) {
        let job = mpi.job();
        let Self { pattern, work_ms, delay_ms, slow: [first, second], unrecorded } = *self;
        let script = format!(
            "[ ${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}} = {} ] && unset LD_PRELOAD
             exec \"$0\" {pattern:?} {ROUNDS} {work_ms} {delay_ms} {first} {second}",
            unrecorded.unwrap_or(RANKS)
        );
        let program = mpi.compile(&job, "late_rank.c", &["-rdynamic", "-ldl"]);
        let words: [OsString; 4] = ["sh".into(), "-c".into(), script.into(), program.into()];
        let outcome = job.record(&["--quiet"], &mpi.launch(RANKS, &words)).expect_success();
        let report = serde_json::from_str(&job.report_text(&["--json"])).unwrap();
        (Timings::parse(&outcome.stdout), report)
    }

    fn ideal_time(&self, timings: &Timings) -> u64 {
        let filling = match self.pattern {
            Pattern::Pipeline | Pattern::SynchronousPipeline => u64::from(RANKS) - 1,
            _ => 0,
        };
        (ROUNDS + filling) * self.work_ms * MILLISECOND + timings.delays.values().sum::<u64>()
    }

    /// In each of these patterns a delay holds up every other rank, if only in `MPI_Finalize`.
    fn fault(&self, timings: &Timings, report: &Value) -> Option<String> {
        let recorded = u64::from(RANKS) - u64::from(self.unrecorded.is_some());
        assert_eq!(report["ranks"].as_array().unwrap().len() as u64, recorded);
        let is_recorded = |rank: &u32| Some(*rank) != self.unrecorded;
        let delays = timings.delays.iter().filter(|(rank, _)| is_recorded(rank));
        let costs =
            BTreeMap::from_iter(delays.map(|(&rank, delay)| (rank, delay * (recorded - 1))));

        let findings = report["findings"].as_array().unwrap().iter();
        let blamed: BTreeMap<_, _> = findings
            .filter(|finding| finding["kind"] == "late_rank")
            .map(|late| (late["rank"].as_u64().unwrap() as u32, late["cost_ns"].as_u64().unwrap()))
            .filter(|(rank, _)| is_recorded(rank))
            .collect();
        let is_right = blamed.keys().eq(costs.keys())
            && costs.iter().all(|(rank, &cost)| blamed[rank].abs_diff(cost) <= cost / 10);
        (!is_right).then(|| format!("the costs are {blamed:?}, and should be {costs:?}"))
    }
}

impl Timings {
    fn parse(stdout: &str) -> Self {
        let numbers = Vec::from_iter(stdout.split_whitespace().map(|word| word.parse().unwrap()));
        let rows: &[[u64; 4]] = numbers.as_chunks().0;
        assert_eq!(rows.len(), RANKS as usize, "{stdout}");
        let began = rows.iter().map(|&[_, began, ..]| began).min().unwrap();
        let ended = rows.iter().map(|&[_, _, ended, _]| ended).max().unwrap();
        let delays = rows.iter().map(|&[rank, .., delay]| (rank as u32, delay));
        Self { elapsed: ended - began, delays: delays.filter(|&(_, delay)| delay > 0).collect() }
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
