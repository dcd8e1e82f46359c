//! NCCL is left to fuse broadcasts, and the channels' times are dropped where that spoils them.

use rankscope_ledger::{Observer, Operation};
use rankscope_rig::job::{Job, RECORDING};
use rankscope_trace::Recording;

use crate::nccl::{NCCL, build_stand_in};

/// The newest version of the profiler interface in each release of NCCL.
const NCCL_2_30: &str = "6";
const NCCL_2_31: &str = "7";

#[derive(Default)]
struct Timed(usize);

impl Observer for Timed {
    fn operation(&mut self, operation: &Operation) {
        self.0 += usize::from(operation.duration().is_some());
    }
}

fn build() -> Job {
    let job = Job::new();
    let library = build_stand_in(&job, NCCL);
    let flags = [library.to_str().unwrap(), "-Wl,-rpath,$ORIGIN,--export-dynamic-symbol=cu*"];
    job.compile("cc", "nccl/broadcasts.c", &flags);
    job
}

/// How many of the two all-reduces were timed, and whether NCCL is still asked for times.
fn record(job: &Job, arguments: &[&str]) -> (usize, bool) {
    let outcome = job.record(&[], &[&["./broadcasts"], arguments].concat()).expect_success();
    let mut timed = Timed::default();
    let recording = Recording::open(&job.path(RECORDING)).unwrap();
    recording.worlds.last().unwrap().ranks[0].read(&mut timed);
    (timed.0, outcome.stdout == "asks\n")
}

#[test]
fn the_plugin_is_all_that_run_tells_nccl() {
    let variables = |text: String| -> Vec<String> {
        let names = text.lines().filter_map(|line| Some(line.split_once('=')?.0));
        let mut names = Vec::from_iter(names.filter(|name| name.contains("CCL_")).map(Into::into));
        names.retain(|name| name != "NCCL_PROFILER_PLUGIN");
        names.sort();
        names
    };
    let job = Job::new();
    let recorded = job.record(&["--gpu"], &["env"]).expect_success().stdout;
    assert_eq!(variables(recorded), variables(job.execute(&["env"]).stdout));
}

#[test]
fn up_to_2_30_only_fused_and_captured_broadcasts_end_the_channels_times() {
    let job = build();
    assert_eq!(record(&job, &[NCCL_2_30, "0", "11", "0"]), (2, true));
    assert_eq!(record(&job, &[NCCL_2_30, "01"]), (1, false));
    assert_eq!(record(&job, &[NCCL_2_30, "0c"]), (1, false));
    job.report().assert_warns_of("a broadcast that NCCL does not count");
}

#[test]
fn from_2_31_any_broadcast_that_is_not_listed_does() {
    let mut job = build();
    assert_eq!(record(&job, &[NCCL_2_31]), (2, true));
    assert_eq!(record(&job, &[NCCL_2_31, "0"]), (1, true));
    job.set("NCCL_ALLGATHERV_ENABLE", "0");
    assert_eq!(record(&job, &[NCCL_2_31, "01"]), (2, true));
}

#[test]
fn an_older_plugin_of_the_users_does_not_disguise_the_release() {
    for version in ["-DSPEAKS=4", "-DSPEAKS=5"] {
        let mut job = build();
        let theirs =
            job.compile("cc", "nccl/event_logger.c", &["-shared", "-fPIC", "-DMASK=0", version]);
        job.set("NCCL_PROFILER_PLUGIN", theirs).set("EVENT_LOG", "recorded");
        assert_eq!(record(&job, &[NCCL_2_31]), (2, true), "{version}");
        assert_eq!(record(&job, &[NCCL_2_31, "0"]), (1, true), "{version}");
    }
}
