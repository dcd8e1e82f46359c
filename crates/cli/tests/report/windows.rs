//! `report`, `whatif` and `top` on a part of a simulated job.

use rankscope_rig::job::{Job, Outcome, RECORDING, binary};
use rankscope_simulator::patterns::all_reduce;
use rankscope_simulator::{self as simulator, Delay, MILLISECOND};
use serde_json::Value;

/// It runs for 20 s, and then for 15 s more with a slow rank.
fn slow_at_the_end(ranks: u32, slow: u32) -> Job {
    let (job, delay) = (Job::new(), Delay { rounds: 40..60, ..Delay::of(slow, 0.5) });
    let program = all_reduce(ranks, 500 * MILLISECOND, 8);
    let simulated = simulator::Job { delays: vec![delay], ..simulator::Job::new(program, 60) };
    simulated.record(&job.path(RECORDING)).unwrap();
    job
}

fn ask(job: &Job, words: &str) -> Outcome {
    job.execute(&Vec::from_iter([binary()].into_iter().chain(words.split(' ')).chain([RECORDING])))
}

#[test]
fn each_answer_is_of_its_window_and_says_so() {
    let job = slow_at_the_end(4, 2);
    let last = ask(&job, "report --last 10s").expect_success().stdout;
    assert!(last.contains("the last 10.0 s of 35.0 s") && last.contains("Rank 2 ("), "{last}");
    let early = ask(&job, "report --from 5s --to 15s").expect_success().stdout;
    assert!(early.contains("the 10.0 s from 5.00 s on") && !early.contains("straggler"), "{early}");

    let answer: Value = ask(&job, "whatif --mend 2 --last 10s --json").stdout.parse().unwrap();
    let ratio = answer["predicted_ns"].as_f64().unwrap() / answer["measured_ns"].as_f64().unwrap();
    assert!((ratio - 2.0 / 3.0).abs() < 0.03 && answer["window"]["from_ns"].is_u64(), "{answer}");

    for words in ["report --from 1h", "report --from 9s --to 8s", "whatif --last 0s"] {
        let refused = ask(&job, words);
        assert!(
            refused.code == Some(2) && refused.stderr.contains("from 0.000 s to 35.0"),
            "{words}"
        );
    }
}

#[test]
fn top_fits_a_thousand_ranks_on_a_screen_with_the_late_one_first() {
    let view = ask(&slow_at_the_end(1000, 777), "top").expect_success().stdout;
    let lines = Vec::from_iter(view.lines());
    assert!(lines.len() <= 40 && lines.iter().all(|line| line.chars().count() <= 100), "{view}");
    assert!(view.contains("Step: 750 ms") && view.contains("Rank 777 ("), "{view}");
    let first = lines.iter().skip_while(|line| !line.contains("Waited for")).nth(1).unwrap();
    let cells = Vec::from_iter(first.split_whitespace());
    assert!(cells[0] == "777" && cells[2].starts_with("3") && cells[3] == "0.0%", "{view}");
}

#[test]
fn prometheus_gets_the_last_steps_time_and_each_ranks_lateness() {
    let page =
        ask(&slow_at_the_end(4, 2), "export --format prometheus -o -").expect_success().stdout;
    let values = |name: &str| {
        let series = page.lines().filter(|line| line.starts_with(&format!("rankscope_{name}{{")));
        Vec::from_iter(series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()))
    };
    let third = 1.0 / 3.0;
    for (name, expected) in [
        ("step_seconds", &[0.75][..]),
        ("waiting_ratio", &[third, third, 0.0, third]),
        ("lateness_ratio", &[0.0, 0.0, third, 0.0]),
    ] {
        let found = values(name);
        let is_near = found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 0.03);
        assert!(is_near && found.len() == expected.len(), "{name} {found:?}");
    }
}
