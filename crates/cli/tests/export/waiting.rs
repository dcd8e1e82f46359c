//! Each call's waiting and transfer time, and whom it waited for.

use std::collections::BTreeMap;

use rankscope_rig::job::{Job, RECORDING};
use rankscope_simulator::patterns::{self, Exchange};
use rankscope_simulator::{
    self as simulator, Action, Collective, CommKind, Delay, MILLISECOND, Nccl, Program, Shape,
};
use rankscope_testkit::tools;
use serde_json::{Value, json};

use crate::tables::rows;
use crate::viewer::{Timeline, export};

const RANKS: u32 = 4;
const LATE: u32 = 2;

fn with_a_late_rank(program: Program, change: impl FnOnce(&mut simulator::Job)) -> Job {
    let mut job = Job::new();
    job.set("XDG_CACHE_HOME", job.path("cache"));
    let delays = vec![Delay::of(LATE, 1.0)];
    let mut simulated = simulator::Job { delays, ..simulator::Job::new(program, 30) };
    change(&mut simulated);
    simulated.record(&job.path(RECORDING)).unwrap();
    job
}

fn all_reduce() -> Program {
    patterns::all_reduce(RANKS, MILLISECOND, 8)
}

fn waiting_by_rank(rows: &Value) -> BTreeMap<u64, u64> {
    let mut sums = BTreeMap::new();
    for row in rows.as_array().unwrap() {
        if let Some(waiting @ 1..) = row["waiting_ns"].as_u64() {
            *sums.entry(row["rank"].as_u64().unwrap()).or_default() += waiting;
        }
    }
    sums
}

fn assert_adds_up_to_the_report(job: &Job) {
    let known = waiting_by_rank(&job.json()["waits"]);
    assert!(known.values().sum::<u64>() > MILLISECOND, "{known:?}");
    let both =
        "SELECT rank, waiting_ns FROM calls UNION ALL SELECT rank, waiting_ns FROM collectives";
    assert_eq!(waiting_by_rank(&rows(job, both)), known);

    let Some(timeline) = Timeline::of(job, &[]) else { return };
    let slices = timeline.slices.iter().filter(|slice| slice.category != "warning");
    let slices = slices.map(|it| json!({ "rank": it.rank(), "waiting_ns": it.args["waiting_ns"] }));
    assert_eq!(waiting_by_rank(&slices.collect()), known);
}

#[test]
fn the_waits_of_mpi_add_up_to_the_reports_in_a_trimmed_log_too() {
    for trimmed in [0.0, 0.5] {
        let program =
            patterns::halo(&[2, 2], MILLISECOND, 4096, Exchange::Waitall).then(all_reduce());
        assert_adds_up_to_the_report(&with_a_late_rank(program, |job| {
            (job.recorder.events_a_batch, job.recorder.events_a_segment) = (20, 100);
            job.recorder.trimmed = trimmed;
        }));
    }
}

#[test]
fn the_waits_of_nccl_add_up_to_the_reports_with_or_without_times() {
    for reports in [Nccl::Timed, Nccl::Untimed, Nccl::Unreported] {
        let mut program = Program::new(RANKS);
        let comm = program.communicator(CommKind::Ccl, 0..RANKS);
        let sum = Action::CclAllReduce(Collective { comm, shape: Shape::AllReduce, bytes: 4096 });
        for rank in 0..RANKS {
            program.push(rank, 10, Action::Compute(MILLISECOND));
            program.push(rank, 20, sum);
            program.push(rank, 30, Action::Synchronize);
        }
        assert_adds_up_to_the_report(&with_a_late_rank(program, |job| {
            job.recorder.nccl = vec![reports]
        }));
    }
    let program = patterns::pipeline_parallel(RANKS, MILLISECOND, 4096);
    assert_adds_up_to_the_report(&with_a_late_rank(program, |_| {}));
}

#[test]
fn a_call_names_the_late_rank_and_the_rest_of_it_is_transfer() {
    let job = with_a_late_rank(all_reduce(), |_| {});
    let found = rows(
        &job,
        "SELECT rank, waited_for, count(*) AS calls FROM calls \
         WHERE name = 'MPI_Allreduce' AND waiting_ns + transfer_ns = time_ns GROUP BY 1, 2",
    );
    let row =
        |rank| json!({ "rank": rank, "waited_for": (rank != LATE).then_some(LATE), "calls": 30 });
    assert_eq!(found, Value::from_iter((0..RANKS).map(row)));
    let start_up = "SELECT DISTINCT waiting_ns, transfer_ns FROM calls WHERE name = 'MPI_Init'";
    assert_eq!(rows(&job, start_up), json!([{ "waiting_ns": null, "transfer_ns": null }]));
}

#[test]
fn a_cut_has_the_waits_of_the_whole_and_a_shard_has_none() {
    let Some(python) = tools::python() else { return };
    let job = with_a_late_rank(all_reduce(), |_| {});
    for options in ["-o whole", "-o cut --ranks 1,3 --from 20ms --to 40ms", "-o shard --shard 0/2"]
    {
        let options = Vec::from_iter(["--format", "parquet"].into_iter().chain(options.split(' ')));
        export(&job, &options).expect_success();
    }
    let script = "import duckdb
whole, cut, shard = (duckdb.sql(f\"FROM '{it}/calls/*.parquet'\").fetchall() for it in ['whole', 'cut', 'shard'])
assert set(cut) < set(whole) and {row[-1] for row in cut} == {2}, cut
assert {row[-3:] for row in shard} == {(None, None, None)}, shard";
    job.execute(&[python.to_str().unwrap(), "-c", script]).expect_success();
}
