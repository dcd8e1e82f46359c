//! `--nccl-detail` has the channels' times where they are true, and where asking for them is safe.

use rankscope_format::activity::Activity;
use rankscope_format::definition::Thread;
use rankscope_format::time::LocalTime;
use rankscope_ledger::Observer;
use rankscope_rig::job::{Job, RECORDING};
use rankscope_trace::Recording;

use crate::nccl::{NCCL, Vendor, build_on_gpu, build_stand_in};

/// The newest version of the profiler interface in each release of NCCL.
const NCCL_2_27: &str = "4";
const NCCL_2_30: &str = "6";
const NCCL_2_31: &str = "7";
const DETAIL: &[&str] = &["--nccl-detail"];
/// A channel sleeps for this long.
const CHANNEL_NS: u64 = 1_000_000;

#[derive(Default)]
struct Channels(usize);

impl Observer for Channels {
    fn activity(&mut self, _: &Thread, _: LocalTime, activity: &Activity) {
        if let Activity::ChannelSpan(span) = activity {
            assert!(span.duration >= CHANNEL_NS, "{span:?}");
            self.0 += 1;
        }
    }
}

fn build(vendor: Vendor) -> Option<Job> {
    let job = Job::new();
    build_on_gpu(&job, vendor, "nccl/plugin_detail.c", &build_stand_in(&job, NCCL))?;
    Some(job)
}

/// How many of the two all-reduces have their channel, and whether NCCL is still asked for any.
fn record(job: &Job, options: &[&str], arguments: &[&str]) -> (usize, bool) {
    let outcome = job.record(options, &[&["./plugin_detail"], arguments].concat()).expect_success();
    let mut channels = Channels::default();
    let recording = Recording::open(&job.path(RECORDING)).unwrap();
    recording.worlds.last().unwrap().ranks[0].read(&mut channels);
    (channels.0, outcome.stdout == "asks\n")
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
fn only_detail_asks_for_channels() {
    for vendor in [Vendor::Nvidia, Vendor::Amd] {
        let Some(job) = build(vendor) else { continue };
        assert_eq!(record(&job, &[], &[NCCL_2_31]), (0, false));
        assert_eq!(record(&job, DETAIL, &[NCCL_2_31, "01"]), (2, true), "{vendor:?}");
        assert_eq!(record(&job, DETAIL, &[NCCL_2_27]), (2, true), "{vendor:?}");
    }
}

#[test]
fn an_earlier_operations_times_are_left_out() {
    let Some(mut job) = build(Vendor::Nvidia) else { return };
    job.set("STALE", "1");
    assert_eq!(record(&job, DETAIL, &[NCCL_2_31]), (1, true));
}

#[test]
fn up_to_2_30_fused_and_captured_broadcasts_end_the_asking() {
    let Some(mut job) = build(Vendor::Nvidia) else { return };
    assert_eq!(record(&job, DETAIL, &[NCCL_2_30, "0", "11", "0"]), (2, true));
    assert_eq!(record(&job, DETAIL, &[NCCL_2_30, "01"]), (1, false));
    assert_eq!(record(&job, DETAIL, &[NCCL_2_30, "0c"]), (1, false));
    job.set("NCCL_ALLGATHERV_ENABLE", "0");
    assert_eq!(record(&job, DETAIL, &[NCCL_2_30, "01"]), (2, true));
}

#[test]
fn an_older_plugin_of_the_users_does_not_disguise_the_release() {
    for (version, channels) in [("-DSPEAKS=4", 0), ("-DSPEAKS=5", 1)] {
        let Some(mut job) = build(Vendor::Nvidia) else { return };
        let theirs =
            job.compile("cc", "nccl/event_logger.c", &["-shared", "-fPIC", "-DMASK=0", version]);
        job.set("NCCL_PROFILER_PLUGIN", theirs).set("EVENT_LOG", "recorded");
        assert_eq!(record(&job, DETAIL, &[NCCL_2_30, "01"]), (channels, false), "{version}");
    }
}
