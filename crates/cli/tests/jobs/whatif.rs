//! What real jobs would gain from mending a planted fault. See `programs/mpi/whatif.c`.
//!
//! On a busy machine sleeps last longer and ranks wake late. The program measures that *noise*, and
//! a saving may fall short of the plan by as much as the noise could have held up the mended job.

use std::fs;
use std::ops::{Range, RangeInclusive};

use rankscope_rig::job::{Job, Outcome, RECORDING, binary, include};
use rankscope_rig::mpi::Mpi;
use serde_json::{Value, json};

const STEPS: u64 = 8;
const MILLISECOND: u64 = 1_000_000;
/// The program reads the clock just outside the recorder, and may lose its core in between.
const SLACK: u64 = 30 * MILLISECOND;

struct Run {
    job: Job,
    report: Value,
    /// By rank.
    times: Vec<Times>,
}

/// What one rank has measured.
#[derive(Debug)]
struct Times {
    /// The first and the last have no length, and mark the ends of the run.
    work: Vec<Range<u64>>,
    planned_work: u64,
    one_sided: Vec<Range<u64>>,
}

impl Times {
    fn read(job: &Job, rank: usize) -> Self {
        let text = fs::read_to_string(job.path(format!("times.{rank}"))).unwrap();
        let mut times = Self { work: Vec::new(), planned_work: 0, one_sided: Vec::new() };
        for (kind, figures) in text.lines().map(|line| line.split_once(' ').unwrap()) {
            let figures = Vec::from_iter(figures.split(' ').map(|it| it.parse::<u64>().unwrap()));
            let spans = if kind == "work" { &mut times.work } else { &mut times.one_sided };
            spans.push(figures[0]..figures[1]);
            times.planned_work += figures[2];
        }
        times
    }
}

fn total(spans: &[Range<u64>]) -> u64 {
    spans.iter().map(|span| span.end - span.start).sum()
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> u64 {
    a.end.min(b.end).saturating_sub(a.start.max(b.start))
}

fn figure(row: &Value, name: &str) -> u64 {
    row[name].as_u64().unwrap_or_else(|| panic!("no {name} in {row}"))
}

impl Run {
    fn record(mpi: &Mpi, pattern: &str, steps: u64, work_ms: &[u64]) -> Self {
        let job = mpi.job();
        let program = mpi.compile(&job, "whatif.c", &[&include(), "-rdynamic", "-ldl"]);
        let mut words = vec![program.display().to_string(), pattern.into(), steps.to_string()];
        words.extend(work_ms.iter().map(u64::to_string));
        job.record(&[], &mpi.launch(work_ms.len() as u32, &words)).expect_success();
        let times = (0..work_ms.len()).map(|rank| Times::read(&job, rank)).collect();
        Self { report: job.json(), job, times }
    }

    fn all_work(&self) -> impl Iterator<Item = &Range<u64>> {
        self.times.iter().flat_map(|times| &times.work)
    }

    fn length(&self) -> u64 {
        let ends = || self.all_work().map(|work| work.end);
        ends().max().unwrap() - ends().min().unwrap()
    }

    /// Over all ranks: how much longer work took than planned, and how long after the latest end of
    /// anybody's work it began.
    fn noise(&self) -> u64 {
        let delay = |work: &Range<u64>| {
            let ends = self.all_work().map(|other| other.end).filter(|&end| end < work.start);
            ends.max().map_or(0, |end| work.start - end)
        };
        let overrun = |times: &Times| total(&times.work) - times.planned_work;
        self.all_work().map(delay).sum::<u64>() + self.times.iter().map(overrun).sum::<u64>()
    }

    /// The least and the most that a change can save, if the job's plan then takes `changed_ms`.
    /// A mended rank takes on a peer's noise, which so counts twice.
    fn possible_saving(&self, changed_ms: u64) -> RangeInclusive<u64> {
        let most = self.length() - changed_ms * MILLISECOND;
        most.saturating_sub(2 * self.noise() + SLACK)..=most + SLACK
    }

    fn whatif(&self, options: &str) -> Outcome {
        let words = [binary(), "whatif", RECORDING].into_iter().chain(options.split_whitespace());
        self.job.execute(&Vec::from_iter(words))
    }

    fn answer(&self, options: &str) -> Value {
        self.whatif(&format!("--json {options}")).expect_success().stdout.parse().unwrap()
    }

    fn predicted(&self, options: &str) -> u64 {
        figure(&self.answer(options), "predicted_ns")
    }

    fn story(&self) -> String {
        format!("noise {}\n{:#}\n{:?}", self.noise(), self.report["findings"], self.times)
    }

    #[track_caller]
    fn assert_prediction(&self, options: &str, changed_ms: u64) {
        let (answer, possible) = (self.answer(options), self.possible_saving(changed_ms));
        let saving = figure(&answer, "measured_ns").saturating_sub(figure(&answer, "predicted_ns"));
        assert!(possible.contains(&saving), "{answer} against {possible:?}\n{}", self.story());
    }

    /// Noise that is comparable to the fault may rightly come first.
    #[track_caller]
    fn assert_first_finding(&self, kind: &str, ranks: &[u32], mended_ms: u64) {
        let (first, possible) = (&self.report["findings"][0], self.possible_saving(mended_ms));
        if *possible.start() > self.noise() {
            let story = self.story();
            assert_eq!(json!([first["kind"], first["ranks"]]), json!([kind, ranks]), "{story}");
            assert!(possible.contains(&figure(first, "saving_ns")), "not {possible:?}: {story}");
        }
    }

    #[track_caller]
    fn assert_straggler(&self, rank: u32, mended_ms: u64) {
        self.assert_first_finding("late_rank", &[rank], mended_ms);
        self.assert_prediction(&format!("--mend {rank}"), mended_ms);
    }

    /// The time that other ranks spent in one-sided calls, until `culprit` had done its work, is
    /// waiting in those calls, and is put down to it.
    #[track_caller]
    fn assert_one_sided_waits_for(&self, culprit: usize) {
        let others = self.times.iter().enumerate().filter(|&(rank, _)| rank != culprit);
        let held_up = |call: &Range<u64>| {
            let work = self.times[culprit].work.iter().find(|work| call.contains(&work.end));
            work.map_or(0, |work| overlap(call, work))
        };
        let held: u64 = others.flat_map(|(_, times)| &times.one_sided).map(held_up).sum();
        let in_calls: u64 = self.times.iter().map(|times| total(&times.one_sided)).sum();
        assert!(held > 0, "nobody was held up: {}", self.story());

        let sites = self.report["wait_sites"].as_array().unwrap().iter();
        let is_timed = |name: &str| {
            let function = name.strip_prefix("MPI_Win_");
            function.is_some_and(|it| !["create", "allocate", "free"].contains(&it))
        };
        let timed = sites.filter(|site| is_timed(site["name"].as_str().unwrap()));
        let waiting: u64 = timed.map(|site| figure(site, "waiting_ns")).sum();
        let caused = figure(&self.report["waits"][culprit], "caused_ns");
        let story = format!("held {held}, waiting {waiting}, caused {caused}\n{}", self.story());
        assert!(held <= waiting + SLACK && waiting <= in_calls, "{story}");
        assert!(held <= caused + self.noise() + SLACK, "{story}");
    }

    #[track_caller]
    fn assert_usage_error(&self, options: &str, message: &str) {
        let Outcome { code, stdout, stderr } = self.whatif(options);
        assert_eq!((code, stdout.as_str()), (Some(2), ""), "{options}: {stderr}");
        assert!(stderr.contains(message), "{options}: {stderr}");
    }
}

on_mpis! { [openmpi, mpich]:
    fn one_slow_rank(mpi) {
        let run = Run::record(mpi, "all_reduce", STEPS, &[20, 20, 120, 20]);
        run.assert_straggler(2, STEPS * 20);
        run.assert_prediction("--mend 1", STEPS * 120);
        run.assert_prediction("--balance", STEPS * 45);
    }

    fn most_ranks_slow(mpi) {
        let run = Run::record(mpi, "all_reduce", STEPS, &[120, 120, 120, 20]);
        run.assert_first_finding("late_group", &[0, 1, 2], STEPS * 20);
        run.assert_prediction("--mend 0-2", STEPS * 20);
        run.assert_prediction("--mend 0", STEPS * 120);
    }

    fn a_slow_rank_behind_a_slower_one(mpi) {
        let run = Run::record(mpi, "all_reduce", STEPS, &[20, 170, 20, 70, 20]);
        run.assert_straggler(1, STEPS * 70);
        run.assert_prediction("--mend 3", STEPS * 170);
        run.assert_prediction("--mend 1 --mend 3", STEPS * 20);
    }

    fn a_slow_stage_of_a_pipeline(mpi) {
        Run::record(mpi, "pipeline", STEPS, &[20, 20, 120, 20]).assert_straggler(2, (STEPS + 3) * 20);
    }

    fn a_slow_worker_in_rounds(mpi) {
        Run::record(mpi, "rounds", STEPS, &[0, 20, 120, 20]).assert_straggler(2, STEPS * 20);
    }

    fn overlap_by_polling(mpi) {
        Run::record(mpi, "overlap", STEPS, &[20, 20, 120, 20]).assert_straggler(2, STEPS * 20);
    }

    fn rare_stalls(mpi) {
        Run::record(mpi, "stalls", 24, &[10, 310, 10, 10]).assert_straggler(1, 24 * 10);
    }

    fn a_faster_region(mpi) {
        // Each step has another 10 ms outside the region.
        let run = Run::record(mpi, "region", STEPS, &[40, 120, 40]);
        run.assert_prediction("--faster forces=4", STEPS * (30 + 10));
        run.assert_prediction("--faster forces=4 --mend 1", STEPS * (10 + 10));
    }

    fn the_holder_of_a_lock(mpi) {
        let run = Run::record(mpi, "lock", STEPS, &[20, 20, 20, 120]);
        run.assert_one_sided_waits_for(3);
        run.assert_straggler(3, STEPS * 20);
    }

    fn a_target_that_posts_late(mpi) {
        let run = Run::record(mpi, "post_start", STEPS, &[120, 20, 20, 20]);
        run.assert_one_sided_waits_for(0);
        run.assert_straggler(0, STEPS * 20);
    }

    fn an_origin_that_completes_late(mpi) {
        let run = Run::record(mpi, "post_start", STEPS, &[20, 20, 120, 20]);
        run.assert_one_sided_waits_for(2);
        run.assert_straggler(2, STEPS * 20);
    }
}

// Open MPI reads another rank's window without its help.
on_mpis! { [mpich]:
    fn a_passive_target_that_makes_no_progress(mpi) {
        let run = Run::record(mpi, "passive_target", STEPS, &[120, 20, 20]);
        run.assert_one_sided_waits_for(0);
        run.assert_straggler(0, STEPS * 20);
    }
}

on_mpis! { [openmpi]:
    fn changes_to_the_network(mpi) {
        let run = Run::record(mpi, "large_ping_pong", STEPS, &[10, 10]);
        let measured = figure(&run.answer(""), "measured_ns");
        assert!(measured.abs_diff(run.length()) <= SLACK, "{measured}\n{}", run.story());
        assert_eq!(run.predicted(""), measured);

        let options = ["--ideal-network", "--bandwidth 2", "", "--bandwidth 0.5"];
        let predicted = options.map(|options| run.predicted(options));
        assert!(predicted.is_sorted_by(|a, b| a < b), "{predicted:?}");
        assert!(predicted[0] >= STEPS * 10 * MILLISECOND, "{predicted:?}");
    }

    fn latency_is_paid_once_for_each_message_in_a_chain(mpi) {
        let run = Run::record(mpi, "ping_pong", 40, &[1, 1]);
        let added = run.predicted("--latency 100s") - run.predicted("");
        // The two barriers and `MPI_Finalize` may each add one more.
        let crossings = (added as f64 / 100e9).round();
        assert!((40.0..=43.0).contains(&crossings), "{added}");
    }

    fn answers_in_words_and_refuses_what_makes_no_sense(mpi) {
        let run = Run::record(mpi, "region", 2, &[10, 10]);
        let text = |options| run.whatif(options).expect_success().stdout;
        assert!(text("--faster forces=2").contains("That saves"));
        assert!(text("--faster forces=0.5").contains("longer"));

        run.assert_usage_error("--mend 2", "there is no recording of rank 2");
        run.assert_usage_error("--mend 0-1", "use --balance");
        run.assert_usage_error("--faster farces=2", "named \"farces\"");
        run.assert_usage_error("--faster forces", "such as forces=2");
        run.assert_usage_error("--faster forces=0", "a factor above 0");
        run.assert_usage_error("--bandwidth nan", "a factor above 0");
        run.assert_usage_error("--latency soon", "--latency");
    }
}
