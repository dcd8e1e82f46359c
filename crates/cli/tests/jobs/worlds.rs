//! Several launches in one recording stay apart.

use rankscope_rig::job::{Job, RECORDING, binary, shell_words};
use rankscope_rig::mpi::{Mpi, OWN_NETWORK};
use rankscope_rig::report::Report;

use crate::nccl::{NCCL, build_stand_in};

/// Two commands that differ in ranks and calls, and keep the ledgers `first` and `second`.
fn two_launches(mpi: &Mpi, job: &Job) -> [String; 2] {
    let first = mpi.launch(2, &[mpi.compile(job, "blocking.c", &[])]);
    let second = mpi.launch(3, &[mpi.compile(job, "nonblocking.c", &[])]);
    [
        format!("LEDGER=first {}", shell_words(&first)),
        format!("LEDGER=second {}", shell_words(&second)),
    ]
}

fn assert_two_worlds(job: &Job) {
    let mut last = job.report();
    assert_eq!(last.worlds, 2);
    let first = job.report_text(&["--json", "--world", &(last.world - 1).to_string()]);
    let mut first = Report::parse(&first);

    for (report, ledger) in [(&mut first, "first"), (&mut last, "second")] {
        report.warnings.retain(|warning| !warning.contains("--world"));
        report.assert_exact(&job.ledger_named(ledger));
    }
    assert!(job.report_text(&[]).contains("--world"), "the report hides that there are others");
}

on_mpis! { [openmpi, mpich]:
    fn two_launches_in_one_script(mpi) {
        let job = mpi.job();
        job.record(&[], &["sh", "-c", &two_launches(mpi, &job).join(" && ")]).expect_success();
        assert_two_worlds(&job);
    }

    fn two_runs_into_one_folder(mpi) {
        let job = mpi.job();
        for launch in two_launches(mpi, &job) {
            job.record(&[], &["sh", "-c", &launch]).expect_success();
        }
        assert_two_worlds(&job);
    }
}

/// Open MPI joins processes over TCP, so the job gets a network of its own.
fn record_dynamic(mpi: &Mpi, what: &str) -> Job {
    let mut job = mpi.job();
    job.run_inside(OWN_NETWORK);
    job.set("OMPI_MCA_btl_tcp_if_include", "lo");
    let launch = shell_words(&mpi.launch(2, &[mpi.compile(&job, "dynamic.c", &[]), what.into()]));
    job.record(&[], &["sh", "-c", &launch.replace("self,vader", "self,vader,tcp")])
        .expect_success();
    job
}

on_mpis! { [system]:
    fn spawned_processes_are_a_world_of_their_own(mpi) {
        let job = record_dynamic(mpi, "spawn");
        for (world, ledger) in [("0", "ledger"), ("1", "children")] {
            let mut report = Report::parse(&job.report_text(&["--json", "--world", world]));
            let warnings = std::mem::take(&mut report.warnings);
            let says = "2 sends and receives have their other end outside this launch";
            assert!(matches!(&warnings[..], [only] if only.starts_with(says)), "{warnings:?}");
            report.assert_exact(&job.ledger_named(ledger));
        }
    }

    fn ranks_connect_through_a_port(mpi) {
        record_dynamic(mpi, "connect").assert_exact();
    }
}

/// A job whose `./rank [STATUS]` is one of two ranks that meet through files. With a status it
/// fails alone instead.
fn job_started_by_hand() -> Job {
    let mut job = Job::new();
    build_stand_in(&job, NCCL);
    job.compile("cc", "nccl/rank.c", &[NCCL, "-Wl,-rpath,$ORIGIN"]);
    job.set("WORLD_SIZE", "2").set("MASTER_PORT", "29500");
    job
}

fn ranks_by_world(job: &Job) -> Vec<Vec<u32>> {
    let ranks = |world| {
        let report = Report::parse(&job.report_text(&["--json", "--world", &format!("{world}")]));
        report.ranks.iter().map(|rank| rank.rank).collect()
    };
    (0..job.report().worlds).map(ranks).collect()
}

#[test]
fn a_run_on_each_host_makes_one_world() {
    let job = job_started_by_hand();
    let run = |rank| {
        format!("'{rankscope}' run -o {RECORDING} -- env RANK={rank} ./rank", rankscope = binary())
    };
    job.execute(&["sh", "-c", &format!("{} & {} && wait $!", run(0), run(1))]).expect_success();
    assert_eq!(ranks_by_world(&job), [[0, 1]]);
}

#[test]
fn a_failed_attempt_stays_apart_from_the_next() {
    let job = job_started_by_hand();
    let script = "RANK=0 ./rank 1; RANK=1 ./rank & until [ -e here.1 ]; do sleep 0.01; done; RANK=0 ./rank && wait $!";
    job.record(&[], &["sh", "-c", script]).expect_success();
    assert_eq!(ranks_by_world(&job), [&[0][..], &[0, 1]]);
}

#[test]
fn the_summary_is_never_an_earlier_jobs() {
    let job = job_started_by_hand();
    assert!(job.record(&[], &["env", "RANK=0", "./rank", "1"]).stderr.contains("ncclCommInitRank"));
    let summary = job.record(&[], &["true"]).expect_success().stderr;
    assert!(summary.contains("nothing was recorded") && !summary.contains("nccl"), "{summary}");
}
