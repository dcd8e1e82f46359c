//! The steps of programs that mark none.

use rankscope_format::rank::CommRank;
use rankscope_simulator::Action::{self, Compute};
use rankscope_simulator::{
    Collective, CommKind, Delay, Job, MILLISECOND, Machine, Message, Program, Shape, patterns,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::report_of;

const WORK: u64 = 5 * MILLISECOND;

fn job(program: Program, rounds: u64, seed: u64) -> Job {
    Job {
        machine: Machine { noise: 0.005, ..Machine::default() },
        seed,
        ..Job::new(program, rounds)
    }
}

fn report(job: &Job) -> Value {
    let folder = TempDir::new().unwrap();
    job.record(folder.path()).unwrap();
    report_of(folder.path())
}

/// Every rank works and then reduces, once at each of these lines.
fn reducing_at(lines: impl IntoIterator<Item = u32>) -> Program {
    let mut program = Program::new(2);
    let reduce = Collective { comm: Program::WORLD, shape: Shape::AllReduce, bytes: 8 };
    for line in lines {
        for rank in 0..2 {
            program.push(rank, 3, Compute(WORK));
            program.push(rank, line, Action::Collective(reduce));
        }
    }
    program
}

fn count(program: Program, rounds: u64) -> Value {
    report(&job(program, rounds, 0))["iteration"]["count"].clone()
}

fn slowdowns(report: &Value) -> Vec<&Value> {
    report["findings"].as_array().unwrap().iter().filter(|it| it["kind"] == "slowdown").collect()
}

#[test]
fn each_round_of_a_pattern_is_a_step() {
    let programs = [
        ("all-reduce", patterns::all_reduce(4, WORK, 8)),
        ("pipeline", patterns::pipeline(4, WORK, 256)),
        ("halo", patterns::halo(&[2, 2], WORK, 256, patterns::Exchange::Wait)),
        ("master", patterns::master_and_workers(8, WORK, 256)),
        ("buckets", patterns::data_parallel(4, WORK, 1 << 20)),
        ("layers", patterns::tensor_parallel(CommKind::Ccl, 4, 2, WORK, 1 << 20)),
    ];
    for (name, program) in programs {
        let report = report(&job(program, 40, 1));
        let iteration = &report["iteration"];
        assert_eq!(
            [&iteration["count"], &iteration["inferred"]],
            [&json!(40), &json!(true)],
            "{name}"
        );
        assert!(iteration["median_ns"].as_u64().unwrap() >= WORK * 9 / 10, "{name}");
        assert_eq!(iteration["steps"][39]["step"], 39, "{name}");
        assert_eq!(iteration["steps_left_out"], 0, "{name}");
        assert_eq!(iteration["step_totals"][0]["count"], 40, "{name}");
        let marked = json!([report["steps"], report["steps_left_out"], report["step_totals"]]);
        assert_eq!(marked, json!([[], 0, []]), "{name}");
        assert_eq!(iteration["changes"], json!([]), "{name}");
    }
}

#[test]
fn a_call_in_every_tenth_step_is_an_extra() {
    assert_eq!(count(reducing_at([10; 10].into_iter().chain([20])), 8), 80);
}

/// As in molecular dynamics: two exchanges with several directions each, and output now and then.
#[test]
fn runs_of_two_calls_that_take_turns_are_one_step() {
    let halos = [(2, 1000), (2, WORK / 10), (6, 1000), (4, WORK / 100)];
    for ((directions, packing), has_check) in
        halos.into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let mut program = Program::new(2);
        let reduce = Collective { comm: Program::WORLD, shape: Shape::AllReduce, bytes: 8 };
        for rank in 0..2 {
            let message = Message {
                comm: Program::WORLD,
                peer: CommRank(1 - rank as i32),
                tag: 0,
                bytes: 64,
            };
            for (half, line) in [10, 20].repeat(20).into_iter().enumerate() {
                // A check that is skipped for a while after each output.
                if has_check && line == 10 && half >= 10 {
                    program.push(rank, 40, Action::Collective(reduce));
                }
                for work in [WORK].into_iter().chain(vec![packing; directions - 1]) {
                    program.push(rank, 3, Compute(work));
                    program.push(rank, line, Action::Sendrecv(message, message));
                }
            }
            program.push(rank, 30, Action::Collective(reduce));
        }
        assert_eq!(
            count(program, 8),
            160,
            "{directions} directions, {packing} ns apart, {has_check}"
        );
    }
}

#[test]
fn a_count_that_hardly_varies_is_no_solver() {
    let period = |calls| vec![10; calls].into_iter().chain([20]);
    assert_eq!(
        count(reducing_at([100, 98, 101, 99, 102, 100].into_iter().flat_map(period)), 1),
        600
    );
}

#[test]
fn a_solver_of_varying_length_is_inside_the_step() {
    let step = |iterations| vec![10; iterations].into_iter().chain([20]);
    assert_eq!(count(reducing_at([12, 9, 14, 7, 11, 8].into_iter().flat_map(step)), 3), 18);
}

#[test]
fn the_time_of_two_loops_in_a_row_is_not_divided_among_the_steps_of_one() {
    for (lines, is_by_step) in [([10, 10], true), ([10, 20], false)] {
        let mut job = job(reducing_at(lines.into_iter().flat_map(|line| [line; 50])), 1, 0);
        job.delays.push(Delay::of(1, 1.0));
        let report = report(&job);
        assert_eq!(report["iteration"]["count"], if is_by_step { 100 } else { 50 });
        let text = report["findings"][0]["text"].as_str().unwrap();
        assert_eq!(text.contains("a step"), is_by_step, "{text}");
    }
}

#[test]
fn a_job_without_repetition_has_no_steps() {
    assert_eq!(report(&job(reducing_at(10..20), 1, 0))["iteration"], Value::Null);
}

#[test]
fn a_slowdown_saves_what_a_run_without_it_does() {
    for seed in 0..4 {
        let mut job = job(patterns::all_reduce(4, WORK, 8), 200, seed);
        assert!(slowdowns(&report(&job)).is_empty());
        job.delays.push(Delay { ranks: 0..4, rounds: 120..200, phase: None, extra: 0.2 });
        let report = report(&job);
        assert_eq!(report["iteration"]["changes"][0]["step"], 120);
        let saving = slowdowns(&report)[0]["saving_ns"].as_u64().unwrap();
        assert!(saving.abs_diff(80 * WORK / 5) < 2 * WORK, "{saving}");
    }
}

#[test]
fn a_warm_up_or_one_slow_rank_is_no_slowdown() {
    let warm_up = |extra| Delay { ranks: 0..4, rounds: 0..8, phase: None, extra };
    for delay in [warm_up(2.0), warm_up(-0.5), Delay { rounds: 100..200, ..Delay::of(2, 0.5) }] {
        let mut job = job(patterns::all_reduce(4, WORK, 8), 200, 0);
        job.delays.push(delay);
        let report = report(&job);
        assert_eq!(report["iteration"]["changes"].as_array().unwrap().len(), 1);
        assert!(slowdowns(&report).is_empty());
    }
}
