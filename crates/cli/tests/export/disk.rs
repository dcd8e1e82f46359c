//! What commands leave on a disk when it fills, or when a signal ends them.

use std::fs::{self, File};
use std::io::{self, PipeReader, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, SystemTime};

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rankscope_rig::job::{Job, Outcome, RECORDING, binary, eventually};
use rankscope_simulator::{self as simulator, MILLISECOND, patterns};
use rankscope_testkit::tools::require;
use serde_json::json;

const MIB: u64 = 1 << 20;

/// Its tables take about 4 MiB.
fn long_job() -> Job {
    let mut job = Job::new();
    let program = patterns::all_reduce(2, MILLISECOND, 8);
    simulator::Job::new(program, 20_000).record(&job.path(RECORDING)).unwrap();
    job.set("XDG_CACHE_HOME", job.path("cache"));
    job
}

/// One rank's trace of two, so that every command warns.
fn with_trace() -> Job {
    let job = Job::new();
    let kernel = |at| json!({"ph": "X", "cat": "kernel", "name": "gemm", "ts": 10 * at, "dur": 5});
    let events = Vec::from_iter((1..2000).map(kernel));
    let trace = json!({"distributedInfo": {"rank": 0, "world_size": 2}, "traceEvents": events});
    fs::write(job.path("trace"), trace.to_string()).unwrap();
    job
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| files_under(&path).into_iter().chain([path])).collect()
}

/// The files in drafts, and those that are drafts.
fn drafted(job: &Job) -> Vec<PathBuf> {
    let mut all = files_under(&job.path(""));
    all.retain(|path| path.to_str().unwrap().contains("/.rankscope-"));
    all
}

/// It stops at its first word of output, with `drafts` drafts that have something in them.
fn stalled(job: &Job, words: &str, drafts: usize) -> (Child, PipeReader) {
    let (reader, mut writer) = io::pipe().unwrap();
    let capacity = fcntl(&writer, FcntlArg::F_GETPIPE_SZ).unwrap();
    writer.write_all(&vec![0; capacity as usize]).unwrap();
    let mut command = Command::new("env");
    command.arg("--default-signal").args(words.replace("rankscope", binary()).split(' '));
    command.current_dir(job.path("")).env("TMPDIR", job.path(""));
    command.env("XDG_CACHE_HOME", job.path("cache"));
    let child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
    let has_content = |path: &&PathBuf| {
        let is_draft = path.file_name().unwrap().to_str().unwrap().starts_with(".rankscope-");
        is_draft && (!files_under(path).is_empty() || fs::read(path).is_ok_and(|it| !it.is_empty()))
    };
    eventually(words, || (drafted(job).iter().filter(has_content).count() == drafts).then_some(()));
    (child, reader)
}

fn send(child: &Child, signal: Signal) {
    kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
}

#[test]
fn a_signal_takes_the_drafts_with_it() {
    let job = with_trace();
    for (words, drafts, signal) in [
        ("rankscope export trace --format sqlite -o out.db", 2, Signal::SIGINT),
        ("rankscope export trace --format csv -o tables", 2, Signal::SIGTERM),
        ("rankscope status trace", 1, Signal::SIGHUP),
    ] {
        let (mut child, _output) = stalled(&job, words, drafts);
        send(&child, signal);
        assert_eq!(child.wait().unwrap().signal(), Some(signal as i32), "{words}");
        assert_eq!(drafted(&job), [""; 0].map(PathBuf::from), "{words}");
    }
    assert!(!job.path("out.db").exists());

    // As in `rankscope report trace | head`.
    let (mut child, output) = stalled(&job, "rankscope report trace", 1);
    drop(output);
    assert_eq!(child.wait().unwrap().signal(), Some(Signal::SIGPIPE as i32));
    assert!(drafted(&job).is_empty());
}

#[test]
fn a_signal_that_is_ignored_stays_so() {
    let job = with_trace();
    let words = "env --ignore-signal=HUP rankscope export trace --format chrome -o out";
    let (mut child, mut output) = stalled(&job, words, 2);
    send(&child, Signal::SIGHUP);
    io::copy(&mut output, &mut io::sink()).unwrap();
    assert!(child.wait().unwrap().success() && job.path("out").exists());
}

#[test]
fn the_next_command_removes_what_a_kill_left_and_nothing_that_is_in_use() {
    let job = with_trace();
    let next = || job.execute(&[binary(), "report", "trace", "--html", "page"]).expect_success();
    let (mut child, _output) = stalled(&job, "rankscope export trace --format chrome -o out", 2);
    let in_use = drafted(&job);
    next();
    assert!(in_use.iter().all(|path| path.exists()));
    child.kill().and_then(|()| child.wait()).unwrap();

    let [old, recent] = ["old", "new"].map(|it| job.path(format!(".rankscope-draft-far-{it}")));
    for (path, hours) in [(&old, 25), (&recent, 23)] {
        let written = SystemTime::now() - Duration::from_secs(hours * 3600);
        fs::write(path, "of another host").unwrap();
        File::open(path).unwrap().set_modified(written).unwrap();
    }
    next();
    assert_eq!(drafted(&job), [recent]);
}

/// Runs it with a disk of that size at `disk`, and lists the files there afterwards on stdout.
fn on_small_disk(job: &Job, size: &str, command: &str) -> Outcome {
    let script = format!(
        "mkdir -p disk && mount -t tmpfs -o size={size},mode=700 none disk || exit 99
         {command}; code=$?; find disk -type f; exit $code"
    );
    job.execute(&["unshare", "-rm", "sh", "-c", &script.replace("rankscope", binary())])
}

#[track_caller]
fn assert_fails_cleanly(outcome: &Outcome, words: &str) {
    let Outcome { code, stdout, stderr } = outcome;
    assert!(*code == Some(1) && stdout.is_empty(), "{code:?}\n{stdout}\n{stderr}");
    assert!(stderr.starts_with("rankscope: ") && stderr.contains(words), "{stderr}");
}

#[test]
fn every_format_fails_cleanly_on_a_full_disk() {
    let job = long_job();
    let otf2 = require("otf2-print").map(|_| "otf2");
    for format in ["perfetto", "csv", "parquet", "sqlite"].into_iter().chain(otf2) {
        let export = format!("rankscope export {RECORDING} --format {format} -o disk/out");
        assert_fails_cleanly(&on_small_disk(&job, "16k", &export), "no room");
    }
    let job = with_trace();
    assert_fails_cleanly(&on_small_disk(&job, "4k", "rankscope import trace -o disk/in"), "cannot");
}

#[test]
fn a_query_leaves_half_of_a_disk_free() {
    let job = long_job();
    let query = format!("XDG_CACHE_HOME=$PWD/disk rankscope query {RECORDING} 'SELECT 1'");
    // It sees the first before it writes, and the second only on the way.
    for size in ["1m", "6m"] {
        assert_fails_cleanly(&on_small_disk(&job, size, &query), "half of the room");
    }
    assert!(on_small_disk(&job, "16m", &query).expect_success().stdout.contains(".sqlite"));
}

#[test]
fn the_cache_is_private_and_bounded() {
    let job = long_job();
    let cached = || files_under(&job.path("cache/rankscope/queries"));
    let query = |dir, size: u64| {
        job.execute(&[binary(), "query", dir, "SELECT 1", "--cache-size", &size.to_string()])
    };
    let recorded = files_under(&job.path(RECORDING));
    query(RECORDING, 100 * MIB).expect_success();
    assert_eq!(files_under(&job.path(RECORDING)), recorded);
    let [first] = &cached()[..] else { panic!("{:?}", cached()) };
    let (size, modes) = (first.metadata().unwrap().len(), [first, first.parent().unwrap()]);
    assert_eq!(modes.map(|path| path.metadata().unwrap().mode() & 0o777), [0o600, 0o700]);

    job.execute(&["cp", "-r", RECORDING, "copy"]).expect_success();
    query("copy", size / 2).expect_success();
    assert!(cached().iter().all(|kept| kept == first), "too large to keep: {:?}", cached());
    query("copy", size + 2 * MIB).expect_success();
    assert!(cached().len() == 1 && !first.exists(), "{:?}", cached());
}
