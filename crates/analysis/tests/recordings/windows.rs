//! Reports of a part of a job's time.

use rankscope_analysis::Report;
use rankscope_model::Model;
use rankscope_simulator::{Delay, Job, MILLISECOND, Machine, Recorder, patterns};
use rankscope_trace::{Error, Part, Recording};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

const ROUNDS: u64 = 300;

fn report_within(dir: &Path, part: Part) -> Result<Value, Error> {
    let mut world = Recording::open(dir)?.into_world(None)?;
    world.narrow(part)?;
    Ok(serde_json::to_value(Report::of(&Model::of(world))).unwrap())
}

fn between(from_ns: u64, to_ns: u64) -> Part {
    Part::Between(Duration::from_nanos(from_ns), Some(Duration::from_nanos(to_ns)))
}

fn rows<'a>(report: &'a Value, table: &str) -> impl Iterator<Item = &'a Value> {
    report[table].as_array().unwrap().iter()
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn length_ns(dir: &Path) -> u64 {
    number(&report_within(dir, Part::Last(Duration::MAX)).unwrap()["window"]["job_ns"])
}

fn blamed(report: &Value) -> Vec<&Value> {
    rows(report, "findings").map(|it| &it["rank"]).filter(|rank| !rank.is_null()).collect()
}

fn small_batches() -> Recorder {
    Recorder { events_a_batch: 50, events_a_segment: 1000, ..Recorder::default() }
}

#[test]
fn messages_under_way_at_an_edge_are_not_unmatched() {
    let dir = tempfile::tempdir().unwrap();
    let program = patterns::halo(&[4], 10 * MILLISECOND, 256, patterns::Exchange::Waitall);
    Job { delays: vec![Delay::of(1, 1.0)], ..Job::new(program, 40) }.record(dir.path()).unwrap();
    let end = length_ns(dir.path());
    for cut in (1..10).map(|tenth| end / 10 * tenth + 3 * MILLISECOND) {
        let unmatched =
            |part| report_within(dir.path(), part).unwrap()["unmatched_messages"].clone();
        assert_eq!(unmatched(between(0, cut)), Value::Null);
        assert_eq!(unmatched(Part::Between(Duration::from_nanos(cut), None)), 0);
    }
}

#[test]
fn windows_add_up_to_the_whole_run() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (name, program) = patterns::any(8, 10 * MILLISECOND, &mut random);
        let dir = tempfile::tempdir().unwrap();
        let job = Job { seed, recorder: small_batches(), ..Job::new(program, ROUNDS / 3) };
        job.record(dir.path()).unwrap();
        let end = length_ns(dir.path());
        let mut cuts = [0, random.u64(1..end), random.u64(1..end), end];
        cuts.sort();
        let whole = crate::report_of(dir.path());
        let parts = cuts.windows(2).map(|it| report_within(dir.path(), between(it[0], it[1])));
        let parts = Vec::from_iter(parts.map(Result::unwrap));

        for (table, key, column, slack) in [
            ("ranks", "rank", "wall_ns", 0),
            ("ranks", "rank", "time_ns", 10 * MILLISECOND),
            // A call that crosses a cut is in both windows.
            ("functions", "name", "count", 2 * 8),
        ] {
            let mut sums = BTreeMap::<_, u64>::new();
            for row in parts.iter().flat_map(|part| rows(part, table)) {
                *sums.entry(row[key].to_string()).or_default() += number(&row[column]);
            }
            for row in rows(&whole, table).filter(|row| !row[key].to_string().contains("Test")) {
                let (sum, all) = (sums[&row[key].to_string()], number(&row[column]));
                assert!(sum.abs_diff(all) <= slack, "{seed} {name}: {column} {sum} of {row}");
            }
        }
        for part in &parts {
            let window = &part["window"];
            let length = number(&window["to_ns"]) - number(&window["from_ns"]);
            assert!(
                rows(part, "ranks").all(|it| number(&it["time_ns"]) <= length),
                "{seed} {name}"
            );
            assert_eq!(part["clock_violations"], 0, "{seed} {name} {window}");
        }
    }
}

#[test]
fn a_rank_is_named_in_the_window_in_which_it_was_slow_and_in_no_other() {
    let halo = patterns::halo(&[4, 2], 10 * MILLISECOND, 4096, patterns::Exchange::Waitall);
    let others =
        [patterns::all_reduce, patterns::data_parallel].map(|it| it(8, 10 * MILLISECOND, 4096));
    for (place, program) in others.into_iter().chain([halo]).enumerate() {
        let delays = [(2, 0..100), (5, 200..ROUNDS)]
            .map(|(rank, rounds)| Delay { rounds, ..Delay::of(rank, 0.5) });
        let machine = Machine {
            ranks_a_host: 4,
            noise: 0.01,
            clock_error: MILLISECOND,
            ..Machine::default()
        };
        let job = Job {
            machine,
            delays: delays.into(),
            recorder: small_batches(),
            ..Job::new(program, ROUNDS)
        };
        let dir = tempfile::tempdir().unwrap();
        job.record(dir.path()).unwrap();
        let end = length_ns(dir.path());
        let runtime = |delays| Job { delays, ..job.clone() }.truth().runtime as f64;
        let true_saving = 1.0 - runtime(vec![]) / runtime(vec![Delay::of(2, 0.5)]);

        let last = Part::Last(Duration::from_nanos(end / 4));
        let early =
            (5..15).map(|from| (between(end * from / 100, end * (from + 15) / 100), Some(2)));
        for (part, slow) in
            early.chain([(between(end * 42 / 100, end * 58 / 100), None), (last, Some(5))])
        {
            let report = report_within(dir.path(), part).unwrap();
            assert_eq!(json!(blamed(&report)), json!(Vec::from_iter(slow)), "{place} {part:?}");
            assert_eq!(
                [&report["undecided"], &report["warnings"]],
                [&json!([]); 2],
                "{place} {part:?}"
            );
            if slow.is_some() {
                let length =
                    number(&report["window"]["to_ns"]) - number(&report["window"]["from_ns"]);
                let saved = number(&report["findings"][0]["saving_ns"]) as f64 / length as f64;
                assert!(
                    (saved - true_saving).abs() < 0.03,
                    "{place} {part:?} {saved} {true_saving} {}",
                    report["findings"]
                );
            }
        }
    }
}

#[test]
fn a_window_of_a_stuck_job_has_only_its_own_share_of_the_wait() {
    let job =
        Job { absent: Some((1, 50)), ..Job::new(patterns::all_reduce(4, MILLISECOND, 8), 100) };
    let dir = tempfile::tempdir().unwrap();
    job.record(dir.path()).unwrap();
    let end = length_ns(dir.path());
    for part in
        [Part::Last(Duration::from_secs(12)), between(end / 4, end / 4 + 12_000 * MILLISECOND)]
    {
        let report = report_within(dir.path(), part).unwrap();
        let seconds =
            rows(&report, "ranks").map(|it| (number(&it["time_ns"]) as f64 / 1e9).round());
        assert_eq!(Vec::from_iter(seconds), [12.0, 0.0, 12.0, 12.0], "{part:?}");
        assert_ne!(report["undecided"], json!([]), "{part:?}");
    }
}

#[test]
fn a_window_begins_where_every_trimmed_log_does() {
    let recorder = Recorder { trimmed: 0.6, events_a_segment: 100, ..small_batches() };
    let job = Job { recorder, ..Job::new(patterns::all_reduce(8, MILLISECOND, 8), ROUNDS) };
    let dir = tempfile::tempdir().unwrap();
    job.record(dir.path()).unwrap();

    let report = report_within(dir.path(), Part::Last(Duration::from_secs(3600))).unwrap();
    let from_ns = number(&report["window"]["from_ns"]);
    assert!(
        from_ns > 50 * MILLISECOND && report["warnings"].to_string().contains("later than asked")
    );
    assert!(matches!(
        report_within(dir.path(), between(0, from_ns)),
        Err(Error::EmptyWindow { .. })
    ));
}

#[test]
fn hosts_whose_clocks_disagree_are_warned_of() {
    let machine = Machine { ranks_a_host: 2, clock_error: 300 * MILLISECOND, ..Machine::default() };
    let job = Job { machine, ..Job::new(patterns::all_reduce(8, 10 * MILLISECOND, 8), ROUNDS) };
    let dir = tempfile::tempdir().unwrap();
    job.record(dir.path()).unwrap();
    let report = report_within(dir.path(), Part::Last(Duration::from_secs(2))).unwrap();
    assert!(report["warnings"].to_string().contains("the hosts' clocks differ"), "{report:#}");
    assert_eq!(json!(blamed(&report)), json!([]));
}

#[test]
fn a_rank_is_named_though_one_site_ends_both_long_and_short_work() {
    let program = patterns::halo(&[2, 2, 2], 40 * MILLISECOND, 4096, patterns::Exchange::Sendrecv);
    let machine = Machine { noise: 0.005, ..Machine::default() };
    let job = Job { machine, delays: vec![Delay::of(3, 0.05)], ..Job::new(program, 100) };
    let dir = tempfile::tempdir().unwrap();
    job.record(dir.path()).unwrap();
    let window = report_within(dir.path(), Part::Last(Duration::from_secs(1))).unwrap();
    assert_eq!(json!([blamed(&crate::report_of(dir.path())), blamed(&window)]), json!([[3], [3]]));
}

#[test]
fn a_window_of_a_few_steps_has_the_true_step_or_none_and_no_finding_of_its_own() {
    for seed in (0..50).chain([163]) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (name, program) = match seed % 4 {
            0 => ("data parallel".into(), patterns::data_parallel(8, 10 * MILLISECOND, 1 << 16)),
            _ => patterns::any(8, 10 * MILLISECOND, &mut random),
        };
        let dir = tempfile::tempdir().unwrap();
        let machine = Machine { noise: 0.01, ..Machine::default() };
        Job { seed, machine, ..Job::new(program, 40) }.record(dir.path()).unwrap();
        let whole = crate::report_of(dir.path());
        let kinds = |report: &Value| {
            BTreeSet::from_iter(
                rows(report, "findings")
                    .filter(|it| it["tentative"] == false)
                    .map(|it| it["kind"].to_string()),
            )
        };
        let step = number(&whole["iteration"]["median_ns"]);
        for tenths in [7, 12, 18, 25, 33, 45, 60, 75, 83, 95, 127] {
            let from = random.u64(5 * step..25 * step);
            let part = report_within(dir.path(), between(from, from + step * tenths / 10)).unwrap();
            let found = part["iteration"]["median_ns"].as_u64();
            let case = format!("{seed} {name}, {tenths} tenths of a step from {from}");
            assert!(found.is_none_or(|found| found.abs_diff(step) < step / 5), "{case}: {found:?}");
            assert!(found.is_some() || tenths < 90, "{case}");
            assert!(kinds(&part).is_subset(&kinds(&whole)), "{case}: {}", part["findings"]);
        }
    }
}
