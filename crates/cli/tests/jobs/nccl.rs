//! NCCL and RCCL, against the stand-in library and what NVIDIA's own does without a GPU.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use rankscope_rig::job::{Job, program, shell_words};
use rankscope_testkit::tools;

pub const NCCL: &str = "libnccl.so.2";
const RCCL: &str = "librccl.so.1";

pub fn build_stand_in(job: &Job, name: &str) -> PathBuf {
    let flags = ["-shared", "-fPIC", &format!("-Wl,-soname,{name}")];
    fs::rename(job.compile("cc", "nccl/stand_in.c", &flags), job.path(name)).unwrap();
    job.path(name)
}

#[derive(Clone, Copy, Debug)]
pub enum Vendor {
    Nvidia,
    Amd,
}

/// Builds a program on the stand-ins for a GPU and for NCCL. `nccl` is that library, or its source.
pub fn build_on_gpu(job: &Job, vendor: Vendor, source: &str, nccl: &Path) -> Option<PathBuf> {
    let (name, flags) = match vendor {
        Vendor::Nvidia => {
            let headers = tools::in_wheel("nvidia/cu13/include")?;
            ("libcuda.so.1", ["-DAS_HIP=0".into(), format!("-I{}", headers.display())])
        }
        Vendor::Amd => {
            tools::require("hipcc")?;
            ("libamdhip64.so.6", ["-DAS_HIP=1".into(), "-w".into()])
        }
    };
    let flags = ["-shared", "-fPIC", &format!("-Wl,-soname,{name}"), &flags[0], &flags[1]];
    fs::rename(job.compile("cc", "nccl/gpu.c", &flags), job.path(name)).unwrap();
    Some(job.compile("cc", source, &[nccl.to_str().unwrap(), name, "-Wl,-rpath,$ORIGIN"]))
}

/// A command that starts `ranks` copies of another with torchrun's variables.
pub fn as_ranks(ranks: u32, command: &[OsString]) -> Vec<OsString> {
    let script = format!(
        "for rank in $(seq 0 {last}); do RANK=$rank WORLD_SIZE={ranks} {command} & pids=\"$pids $!\"; done
         trap 'kill $pids' TERM
         for pid in $pids; do wait $pid || failed=1; done; exit $failed",
        last = ranks - 1,
        command = shell_words(command),
    );
    ["sh", "-c", &script].map(OsString::from).into()
}

/// Starts `ranks` copies of a command with torchrun's variables, or with `None` one copy without.
fn record(job: &Job, ranks: Option<u32>, command: &[OsString]) {
    let command = ranks.map_or(command.to_vec(), |ranks| as_ranks(ranks, command));
    job.record(&[], &command).expect_success();
}

fn record_linked(source: &str, library: &str, ranks: Option<u32>) -> Job {
    let job = Job::new();
    build_stand_in(&job, library);
    let program = job.compile("cc", &format!("nccl/{source}"), &[library, "-Wl,-rpath,$ORIGIN"]);
    record(&job, ranks, &[program.into()]);
    job
}

#[test]
fn collectives_on_nccl() {
    let job = record_linked("collectives.c", NCCL, Some(3));
    job.assert_exact();
    job.assert_files_of(3);
    // There is no GPU to time the operations, so nothing shows that no rank waited.
    assert!(job.report_text(&[]).replace('\n', " ").contains("NCCL operations have no GPU times"));
    assert!(job.json()["efficiency"].is_null());
}

#[test]
fn collectives_on_rccl() {
    record_linked("collectives.c", RCCL, Some(3)).assert_exact();
}

#[test]
fn groups_and_communicators() {
    record_linked("communicators.c", NCCL, Some(3)).assert_exact();
}

#[test]
fn ranks_without_a_launcher() {
    record_linked("forked_ranks.c", NCCL, None).assert_exact();
}

#[test]
fn one_process_with_several_devices() {
    record_linked("several_devices.c", NCCL, None).assert_exact();
}

#[test]
fn an_unknown_data_type_is_reported() {
    let report = record_linked("unknown_type.c", NCCL, None).report();
    report.assert_warns_of("data type");
    assert_eq!(report.ledger().calls[&(0, "ncclAllReduce".into())].count, 1);
}

#[test]
fn loaded_privately_by_python() {
    let Some(python) = tools::python() else { return };
    for name in [NCCL, RCCL] {
        let job = Job::new();
        let library = build_stand_in(&job, name);
        let command = [python.clone(), program("nccl/private.py"), library];
        record(&job, Some(2), &command.map(OsString::from));
        job.assert_exact();
    }
}

#[test]
fn the_real_library() {
    let Some(python) = tools::python() else { return };
    let job = Job::new();
    record(&job, None, &[python.into(), program("nccl/real_library.py").into()]);
    job.assert_exact();
}
