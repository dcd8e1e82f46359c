//! What the report says of a job that finished, and was wrong or only waited by design.

use rankscope_rig::job::Job;
use rankscope_rig::mpi::Mpi;
use serde_json::Value;

use crate::planted::line_of;

fn record(mpi: &Mpi, mistake: &str, options: &[&str]) -> Job {
    let job = mpi.job();
    let program = mpi.compile(&job, "mistakes.c", &[]);
    job.record(options, &mpi.launch(2, &[program, mistake.into()])).expect_success();
    job
}

#[track_caller]
fn assert_warns(mpi: &Mpi, mistake: &str, words: &[&str]) {
    let warnings = record(mpi, mistake, &[]).report().warnings;
    assert!(
        matches!(&warnings[..], [only] if words.iter().all(|it| only.contains(it))),
        "{warnings:#?}"
    );
}

on_mpis! { [openmpi, mpich]:
    fn what_is_left_over(mpi) {
        let line = line_of("mistakes.c", "never received");
        assert_warns(mpi, "unreceived", &[&line, "never received: from rank 0 to rank 1 with tag 42"]);
        let line = line_of("mistakes.c", "never completed");
        assert_warns(mpi, "uncompleted", &[&format!("1 request of MPI_Isend at {line} on rank 0 was never")]);
    }

    fn collectives_that_differed_long_before_the_end(mpi) {
        let sides = ["at collective #0", "Rank 0 entered MPI_Allreduce of 4 bytes with MPI_SUM", "with MPI_MAX"];
        assert_warns(mpi, "operators", &sides);
        assert_warns(mpi, "types", &["(2 elements of 4 bytes)", "(1 element of 8 bytes)"]);
    }

    fn only_buffering_lets_it_finish(mpi) {
        let line = line_of("mistakes.c", "sent first");
        assert_warns(mpi, "sends_first", &[&format!("rank 0 would wait in MPI_Send at main ({line}) for rank 1")]);
    }

    fn a_correct_program_gets_no_warning(mpi) {
        assert_eq!(record(mpi, "none", &[]).report().warnings, [""; 0]);
    }
}

on_mpis! { [openmpi]:
    fn an_idle_wait_is_nobodys_fault(mpi) {
        let caused = |report: &Value| report["waits"][0]["caused_ns"].as_u64().unwrap();
        let blames_rank_0 = |report: &Value| {
            let mut findings = report["findings"].as_array().unwrap().iter();
            findings.any(|it| it["kind"] == "late_rank" && it["rank"] == 0 && it["cause"] == "blocked")
        };
        let plain = record(mpi, "server", &[]).json();
        assert!(caused(&plain) > 400_000_000 && blames_rank_0(&plain), "{:#}", plain["findings"]);
        let declared = record(mpi, "server", &["--idle-at", "next_*"]).json();
        assert!(!blames_rank_0(&declared), "{:#}", declared["findings"]);
        let mut sites = declared["wait_sites"].as_array().unwrap().iter();
        assert!(sites.all(|site| site["name"] != "MPI_Bcast" || site["waiting_ns"] == 0), "{declared:#}");
        assert!(declared["breakdown"]["unseen_ns"].as_u64() > Some(400_000_000));
    }

    fn a_slow_server_is_not_blamed_for_its_idle_time(mpi) {
        let report = record(mpi, "slow_server", &["--idle-at", "next_*"]).json();
        let mut findings = report["findings"].as_array().unwrap().iter();
        let finding = findings.find(|it| it["kind"] == "late_rank" && it["rank"] == 0).unwrap();
        let text = finding["text"].as_str().unwrap();
        assert!(text.contains("and MPI_Barrier in answer"), "{text}");
        assert!(!finding["path"].to_string().contains("next_request"), "{finding:#}");
    }
}
