//! A recording with pieces missing yields what survived, and says that there is a gap.

use std::fs;
use std::path::{Path, PathBuf};

use rankscope_rig::job::{Job, RECORDING};
use rankscope_rig::ledger::{assert_none, differences};
use rankscope_rig::mpi::Mpi;

fn record_stream(mpi: &Mpi, options: &[&str]) -> Job {
    let job = mpi.job();
    let program = mpi.compile(&job, "stream.c", &[]);
    job.record(options, &mpi.launch(2, &[program, "100000".into()])).expect_success();
    job
}

fn log_of_rank_1(job: &Job) -> Vec<PathBuf> {
    let pid = format!("-{}-", job.report().ranks[1].pid);
    job.logs().into_iter().find(|(process, _)| process.contains(&pid)).unwrap().1
}

fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

/// Damages rank 1's log past its middle. Rank 0 must stay whole, and nothing may be invented.
fn check_damage(mpi: &Mpi, damage: impl FnOnce(&mut Vec<u8>)) {
    let job = record_stream(mpi, &[]);
    edit(log_of_rank_1(&job).last().unwrap(), damage);

    let report = job.report();
    assert!(!report.warnings.is_empty(), "the damage went unreported");
    let intact = |rank, _: &str| rank == 0;
    assert_none(&job.ledger().keeping(intact).call_differences(&report.ledger().keeping(intact)));

    let (happened, survived) = (job.ledger().calls, report.ledger().calls);
    assert!(survived.contains_key(&(1, "MPI_Recv".into())), "nothing before the damage was read");
    for (key, calls) in survived {
        let most = happened[&key];
        assert!(calls.count <= most.count && calls.received <= most.received, "{key:?}: {calls:?}");
    }
}

on_mpis! { [openmpi]:
    fn truncated_log(mpi) {
        check_damage(mpi, |bytes| bytes.truncate(bytes.len() * 3 / 4));
    }

    fn corrupted_log(mpi) {
        check_damage(mpi, |bytes| {
            let at = bytes.len() * 3 / 4;
            bytes[at] ^= 0x10;
        });
    }

    fn totals_outlive_damage_before_the_end(mpi) {
        let job = record_stream(mpi, &[]);
        edit(&log_of_rank_1(&job)[0], |bytes| bytes[2000..4000].fill(0));

        let (expected, report) = (job.ledger(), job.report());
        report.assert_warns_of("damaged");
        assert_none(&expected.call_differences(&report.ledger()));
        assert_none(&differences(&expected.traffic, &report.ledger().traffic));
    }

    fn corrupted_ring(mpi) {
        let job = mpi.record("children.c", &[], 2);
        let files = fs::read_dir(job.path(RECORDING)).unwrap().map(|file| file.unwrap().path());
        let ring = files.filter(|path| path.extension().is_some_and(|end| end == "ring")).min();
        edit(&ring.unwrap(), |bytes| bytes[100_000] ^= 1);
        job.report().assert_warns_of("buffer with its newest events is damaged");
    }

    fn missing_rank(mpi) {
        let job = record_stream(mpi, &[]);
        log_of_rank_1(&job).iter().for_each(|segment| fs::remove_file(segment).unwrap());

        let report = job.report();
        report.assert_warns_of("rank");
        assert_none(&job.ledger().keeping(|rank, _| rank == 0).call_differences(&report.ledger()));
    }

    fn totals_outlive_old_segments(mpi) {
        let job = record_stream(mpi, &["--segment-size", "4k"]);
        job.assert_exact();

        for segments in job.logs().values() {
            let (_newest, old) = segments.split_last().unwrap();
            assert!(!old.is_empty(), "the log was never split");
            old.iter().for_each(|segment| fs::remove_file(segment).unwrap());
        }
        let (expected, report) = (job.ledger(), job.report());
        assert_none(&differences(&expected.calls, &report.ledger().calls));
        assert_none(&differences(&expected.traffic, &report.ledger().traffic));
        assert!(!report.warnings.is_empty(), "the missing segments went unreported");
    }
}
