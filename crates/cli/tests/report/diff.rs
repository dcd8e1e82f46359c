//! `diff`, on simulated jobs whose changes are known.

use rankscope_rig::job::{Job, binary};
use rankscope_rig::report::columns;
use rankscope_simulator::patterns::{self, Exchange};
use rankscope_simulator::{self as simulator, Delay, MILLISECOND, Machine, Program};
use serde_json::Value;

fn noisy(program: Program, seed: u64) -> simulator::Job {
    simulator::Job {
        machine: Machine { noise: 0.3, ..Machine::default() },
        seed,
        ..simulator::Job::new(program, 100)
    }
}

fn solver(bytes: u64) -> Program {
    patterns::halo(&[2, 2], MILLISECOND, bytes, Exchange::Waitall).then(patterns::all_reduce(
        4,
        MILLISECOND,
        8,
    ))
}

/// Returns the exit code, the JSON and the text.
fn compare(before: &simulator::Job, after: &simulator::Job) -> (i32, Value, String) {
    let job = Job::new();
    before.record(&job.path("before")).and(after.record(&job.path("after"))).unwrap();
    let diff = |more: &[&str]| {
        job.execute(&[&[binary(), "diff", "before", "after", "--fail-over", "10"], more].concat())
    };
    let (json, text) = (diff(&["--json"]), diff(&[]));
    assert_eq!(json.code, text.code);
    (json.code.unwrap(), json.stdout.parse().unwrap(), text.stdout)
}

fn having(diff: &Value, verdict: &str, keys: &str) -> Vec<String> {
    let changes = diff["changes"].as_array().unwrap().iter().filter(|it| it["verdict"] == verdict);
    columns(&changes.cloned().collect(), keys)
}

#[test]
fn noise_alone_is_no_change() {
    for seed in 0..30 {
        let program = patterns::any(4, MILLISECOND, &mut fastrand::Rng::with_seed(seed)).1;
        let (code, diff, text) =
            compare(&noisy(program.clone(), seed), &noisy(program, seed + 1000));
        assert_eq!(code, 0, "{text}");
        assert!(
            having(&diff, "slower", "name").is_empty()
                && having(&diff, "faster", "name").is_empty(),
            "{text}"
        );
        assert!(!text.contains("busiest rank"), "{text}");
    }
}

#[test]
fn balancing_shows_though_the_mean_work_stays_the_same() {
    let program = |work| {
        patterns::all_reduce(4, MILLISECOND, 8).then(patterns::all_reduce(4, work * MILLISECOND, 8))
    };
    // One rank has 5 ms and three have 1 ms, and then all have 2 ms.
    let delays = vec![Delay { phase: Some(1), ..Delay::of(2, 4.0) }];
    let before = simulator::Job { delays, ..simulator::Job::new(program(1), 100) };
    let (_, diff, text) = compare(&before, &simulator::Job::new(program(2), 100));
    let work = &diff["work"];
    assert!(work["busiest"]["verdict"] == "faster" && work["mean"]["verdict"] == "noise", "{text}");
    let [place] = &work["places"].as_array().unwrap()[..] else { panic!("{text}") };
    let sentence = format!("in the work {}", place["name"].as_str().unwrap());
    for words in ["Load balance rose", "busiest rank's work fell", "Rank 2's time fell", &sentence]
    {
        assert!(text.contains(words), "{words}: {text}");
    }
    assert!(!text.contains("within its noise"), "{text}");
}

#[test]
fn a_rank_that_slows_down_shows_where_the_others_wait_and_fails_the_check() {
    for rounds in [0..100, 65..100] {
        let before = noisy(solver(4096), 1);
        let delays = vec![Delay { phase: Some(1), rounds, ..Delay::of(2, 2.0) }];
        let after = simulator::Job { delays, ..noisy(solver(4096), 2) };
        let (code, diff, text) = compare(&before, &after);
        let slower = having(&diff, "slower", "kind name");
        assert_eq!(
            slower[..3],
            ["function MPI_Allreduce", "collective MPI_Allreduce", "size MPI_Allreduce"],
            "{text}"
        );
        assert!(
            code == 3 && text.contains("FAILED") && text.contains("MPI_Allreduce on 4 ranks"),
            "{text}"
        );

        let (code, diff, _) = compare(&after, &before);
        assert_eq!((code, having(&diff, "faster", "kind name")), (0, slower));
    }
}

#[test]
fn larger_messages_show_by_size() {
    let (_, diff, text) = compare(&noisy(solver(4096), 1), &noisy(solver(8 << 20), 2));
    assert!(
        having(&diff, "slower", "kind name min_bytes").contains(&"size MPI_Isend 8388608".into()),
        "{text}"
    );
    assert!(text.contains("MPI_Isend from 4.00 KiB") && text.contains("400 -> 0"), "{text}");
}

#[test]
fn one_stall_is_noise_but_still_fails_the_check() {
    let delays = vec![Delay { phase: Some(1), rounds: 50..51, ..Delay::of(2, 60.0) }];
    let (code, diff, text) =
        compare(&noisy(solver(4096), 1), &simulator::Job { delays, ..noisy(solver(4096), 2) });
    assert_eq!((code, having(&diff, "slower", "name")), (3, vec![]), "{text}");
    assert!(text.contains("within its noise: MPI_Allreduce"), "{text}");
}

#[test]
fn kernels_and_regions_of_imported_traces_are_compared() {
    let job = Job::new();
    for (name, gemm) in [("before.json", 100), ("after.json", 150)] {
        let step = |step: u64| {
            let event = |category, name, at, time| {
                let (at, arguments) = (step * 400 + at, r#"{"device": 0, "stream": 7}"#);
                format!(
                    r#"{{"ph": "X", "cat": "{category}", "name": "{name}", "pid": 1, "tid": 1, "ts": {at}, "dur": {time}, "args": {arguments}}}"#
                )
            };
            [
                event("user_annotation", "forward", 0, gemm + 120),
                event("kernel", "gemm", 5, gemm),
                event("kernel", "relu", 200, 50 + step % 3),
            ]
        };
        let events = Vec::from_iter((0..50).flat_map(step)).join(",");
        std::fs::write(job.path(name), format!(r#"{{"traceEvents": [{events}]}}"#)).unwrap();
    }
    let diff = job
        .execute(&[binary(), "diff", "before.json", "after.json", "--json"])
        .expect_success()
        .stdout;
    assert_eq!(
        having(&diff.parse().unwrap(), "slower", "kind name change_ns"),
        ["region forward 2500000", "kernel gemm 2500000"]
    );
}
