//! Real applications, as the distribution built them.

use std::collections::BTreeMap;
use std::fs;

use rankscope_rig::job::{Job, program};
use rankscope_rig::ledger::{Traffic, assert_none, differences};
use rankscope_rig::mpi::Mpi;
use rankscope_testkit::tools::require;

/// The release whose calls mpiP counted, and those counts for each of 2 ranks.
const COUNTED_LAMMPS: &str = "LAMMPS (29 Sep 2021 - Update 2)";
const MELT_CALLS: &[(&str, u64)] = &[
    ("MPI_Allreduce", 90),
    ("MPI_Barrier", 5),
    ("MPI_Bcast", 64),
    ("MPI_Irecv", 1017),
    ("MPI_Reduce", 3),
    ("MPI_Scan", 1),
    ("MPI_Send", 1017),
    ("MPI_Sendrecv", 39),
    ("MPI_Wait", 1017),
];

/// What Open MPI itself counted, from lines such as `E 0 1 30074996 bytes 1056 msgs sent`.
fn monitored_traffic(job: &Job) -> BTreeMap<(u32, u32), Traffic> {
    let read = |rank| fs::read_to_string(job.path(format!("monitor.{rank}.prof"))).unwrap();
    let parse = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["E", from, to, bytes, _, messages, ..] => Some((
            (from.parse().unwrap(), to.parse().unwrap()),
            Traffic { messages: messages.parse().unwrap(), bytes: bytes.parse().unwrap() },
        )),
        _ => None,
    };
    (read(0) + &read(1)).lines().filter_map(parse).collect()
}

#[test]
fn lammps_melt() {
    let Some(mpi) = Mpi::system() else { return };
    let Some(lammps) = require("lmp") else { return };
    let Some(input) = require("/usr/share/lammps/examples/melt/in.melt") else { return };

    let mut job = mpi.job();
    job.set("OMPI_MCA_pml", "ob1,monitoring").set("OMPI_MCA_pml_monitoring_enable", "2");
    job.set("OMPI_MCA_pml_monitoring_enable_output", "3");
    job.set("OMPI_MCA_pml_monitoring_filename", "monitor");
    let command = mpi.launch(2, &[lammps, "-in".into(), input, "-log".into(), "none".into()]);
    let outcome = job.record(&[], &command).expect_success();

    let report = job.report();
    let ledger = report.ledger();
    assert_none(&report.blemishes());
    assert_none(&differences(&monitored_traffic(&job), &ledger.traffic));

    if !outcome.stdout.contains(COUNTED_LAMMPS) {
        return rankscope_testkit::skip::needs(&format!(
            "{COUNTED_LAMMPS}, to check the call counts"
        ));
    }
    assert_eq!(job.json()["iteration"]["count"], 250);
    assert_eq!(ledger.traffic[&(0, 1)], Traffic { messages: 1056, bytes: 30_074_996 });
    assert_eq!(ledger.traffic[&(1, 0)], Traffic { messages: 1056, bytes: 30_072_412 });
    for rank in 0..2 {
        for &(name, count) in MELT_CALLS {
            assert_eq!(ledger.calls[&(rank, name.into())].count, count, "{name} on rank {rank}");
        }
    }
}

/// The lines of HPC Challenge's summary that do not depend on time. Removes the file, which the
/// next run would append to.
fn take_hpcc_results(job: &Job) -> Vec<String> {
    let keys = ["Success=", "HPL_RnormI=", "HPL_Xnorm1=", "PTRANS_residual=", "MPIFFT_maxErr="];
    let output = fs::read_to_string(job.path("hpccoutf.txt")).unwrap();
    fs::remove_file(job.path("hpccoutf.txt")).unwrap();
    let results = output.lines().filter(|line| keys.iter().any(|key| line.starts_with(key)));
    let results: Vec<_> = results.map(String::from).collect();
    assert_eq!(results.len(), keys.len(), "{output}");
    results
}

#[test]
fn hpc_challenge_gets_the_same_result() {
    let Some(mpi) = Mpi::system() else { return };
    let Some(hpcc) = require("hpcc") else { return };
    let job = mpi.job();
    fs::copy(program("hpccinf.txt"), job.path("hpccinf.txt")).unwrap();
    let command = mpi.launch(2, &[hpcc]);

    job.execute(&command).expect_success();
    let bare = take_hpcc_results(&job);
    assert_eq!(bare[0], "Success=1");
    job.record(&[], &command).expect_success();
    assert_eq!(take_hpcc_results(&job), bare);

    // Its latency test sends a token before a broadcast, and receives that after the broadcast.
    let mut report = job.report();
    let warnings = std::mem::take(&mut report.warnings);
    let is_of_token = |it: &str| {
        it.contains("rank 0 would wait in MPI_Send")
            && it.contains("rank 1 would wait in MPI_Bcast")
    };
    assert!(matches!(&warnings[..], [only] if is_of_token(only)), "{warnings:?}");
    assert_none(&report.blemishes());
    assert_eq!(report.ranks.len(), 2);
}
