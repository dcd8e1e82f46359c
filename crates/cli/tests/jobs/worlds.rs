//! Several launches in one recording stay apart.

use crate::rig::job::{Job, shell_words};
use crate::rig::mpi::Mpi;
use crate::rig::report::Report;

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
