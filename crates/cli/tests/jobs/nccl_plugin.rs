//! The NCCL plugin, on events that NCCL 2.28.3 raised on an H100 for `xtask/gpu/nccl_operations.cu`.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use rankscope_format::activity::Activity;
use rankscope_format::definition::Thread;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Observer, Operation};
use rankscope_rig::job::{Job, RECORDING, program};
use rankscope_trace::Recording;
use serde_json::json;

use crate::nccl::{NCCL, Vendor, build_on_gpu, build_stand_in};

const EVENTS: &str = "events";
const PLUGIN: &str = "NCCL_PROFILER_PLUGIN";

/// By function and bytes: how many were enqueued, and how many timed.
type Counts = BTreeMap<(String, u64), (usize, usize)>;

/// Where no hook sees an all-to-all, it is its sends and receives.
fn expected(is_hooked: bool, is_timed: bool) -> Counts {
    let mut rows = vec![
        ("AllReduce", 1 << 20, 1),
        ("AllReduce", 4, 1),
        ("AllReduce", 64, 101),
        ("AllGather", 4000, 1),
        ("ReduceScatter", 8000, 1),
        ("Broadcast", 1200, 1),
        ("Reduce", 77, 1),
        ("AllReduce", 8, 1),
    ];
    for name in ["Send", "Recv"] {
        rows.extend([0, 5000, 1 << 20].map(|bytes| (name, bytes, 1)));
        rows.push((name, 3000, 2));
        rows.extend((!is_hooked).then_some((name, 1024, 2)));
    }
    rows.extend(is_hooked.then_some(("AlltoAll", 2048, 1)));
    let counts = |all| (all, if is_timed { all } else { 0 });
    rows.into_iter()
        .map(|(name, bytes, all)| ((format!("nccl{name}"), bytes), counts(all)))
        .collect()
}

#[derive(Default)]
struct Recorded {
    operations: Vec<Operation>,
    channels: usize,
    proxy_steps: usize,
}

impl Observer for Recorded {
    fn operation(&mut self, operation: &Operation) {
        self.operations.push(operation.clone());
    }

    fn activity(&mut self, _: &Thread, _: LocalTime, activity: &Activity) {
        self.channels += usize::from(matches!(activity, Activity::ChannelSpan(_)));
        self.proxy_steps += usize::from(matches!(activity, Activity::ProxyStep(_)));
    }
}

impl Recorded {
    fn counts(&self) -> Counts {
        let mut counts = Counts::new();
        for operation in &self.operations {
            let name = operation.what.function.function().name.clone();
            let (all, timed) = counts.entry((name, operation.what.bytes)).or_default();
            (*all, *timed) = (*all + 1, *timed + usize::from(operation.duration().is_some()));
        }
        counts
    }
}

struct Replay {
    job: Job,
    program: PathBuf,
}

impl Replay {
    fn new(is_static: bool) -> Option<Self> {
        let job = Job::new();
        let captured = program("nccl/captured/operations.0.gz");
        let events = job.execute(&["gzip".as_ref(), "-dc".as_ref(), captured.as_os_str()]);
        fs::write(job.path(EVENTS), events.expect_success().stdout).unwrap();
        let library =
            if is_static { program("nccl/stand_in.c") } else { build_stand_in(&job, NCCL) };
        Some(Self { program: build_on_gpu(&job, Vendor::Nvidia, "nccl/replay.c", &library)?, job })
    }

    fn command(&self, newest_version: u32) -> [String; 3] {
        [self.program.to_str().unwrap().into(), EVENTS.into(), newest_version.to_string()]
    }

    fn record(&self, options: &[&str], newest_version: u32) -> Recorded {
        self.job.record(options, &self.command(newest_version)).expect_success();
        let mut recorded = Recorded::default();
        let recording = Recording::open(&self.job.path(RECORDING)).unwrap();
        recording.worlds.last().unwrap().ranks[0].read(&mut recorded);
        recorded
    }

    fn lines(&self) -> Vec<Vec<String>> {
        let text = fs::read_to_string(self.job.path(EVENTS)).unwrap();
        text.lines().map(|line| line.split(' ').map(String::from).collect()).collect()
    }

    fn calls(&self, name: &str) -> u64 {
        self.job.report().ledger().calls[&(0, name.into())].count
    }

    fn event_logger(&self, version: u32, mask: &str, name: &str) -> PathBuf {
        let flags =
            ["-shared", "-fPIC", &format!("-DSPEAKS={version}"), &format!("-DMASK=({mask})")];
        fs::rename(self.job.compile("cc", "nccl/event_logger.c", &flags), self.job.path(name))
            .unwrap();
        self.job.path(name)
    }

    /// The user's plugin must write the same lines beside us as alone, but for times and addresses.
    fn assert_shares_its_events(&mut self) {
        self.job.set("EVENT_LOG", "beside");
        assert_eq!(self.record(&[], 8).counts(), expected(true, true));
        self.job.set("EVENT_LOG", "alone");
        self.job.execute(&self.command(8)).expect_success();
        let is_time = |word: &&str| word.len() > 9 && word.parse::<u64>().is_ok();
        let written = |name| {
            let text = fs::read_to_string(self.job.path(name)).unwrap();
            let words =
                |line: &str| String::from_iter(line.split(' ').filter(|word| !is_time(word)));
            Vec::from_iter(text.lines().map(words))
        };
        assert!(written("alone.0").len() > 300);
        assert!(written("beside.0") == written("alone.0"));
    }
}

fn count_started(lines: &[Vec<String>], kind: &str) -> usize {
    lines.iter().filter(|words| words[0] == "start" && words[2] == kind).count()
}

#[test]
fn each_operation_is_timed_and_joined_to_its_call() {
    for newest_version in [4, 5, 6, 8] {
        let Some(replay) = Replay::new(false) else { return };
        let recorded = replay.record(&[], newest_version);
        assert_eq!(recorded.counts(), expected(true, true));
        for operation in &recorded.operations {
            assert_eq!(operation.origin.unwrap().function, operation.what.function);
            assert_eq!(operation.is_replay, operation.what.bytes == 64);
        }
        assert_eq!(
            (replay.calls("ncclAllReduce"), recorded.channels, recorded.proxy_steps),
            (4, 0, 0)
        );
    }
}

#[test]
fn the_report_has_the_algorithm_and_the_channels() {
    for (is_static, version) in [(false, 4), (false, 5), (true, 4), (true, 5)] {
        let Some(replay) = Replay::new(is_static) else { return };
        replay.record(&[], version);
        let report = replay.job.json();
        let how = |bytes: u64| {
            let mut rows = report["gpu_operations"].as_array().unwrap().iter();
            let row = rows.find(|it| it["name"] == "ncclAllReduce" && it["min_bytes"] == bytes);
            row.map(|row| json!([row["algorithm"], row["protocol"], row["channels"]])).unwrap()
        };
        assert_eq!(how(1 << 20), json!(["RING", "SIMPLE", 2]));
        // Version 4 does not say which call a replay is of.
        if version > 4 {
            assert_eq!(how(64), json!(["RING", "LL", 1]));
        }
    }
}

#[test]
fn a_static_library_is_seen_through_the_plugin_alone() {
    let Some(replay) = Replay::new(true) else { return };
    let recorded = replay.record(&[], 5);
    assert_eq!(recorded.counts(), expected(false, true));
    assert!(recorded.operations.iter().all(|operation| operation.origin.is_some()));
    assert_eq!((replay.calls("ncclAllReduce"), replay.calls("ncclSend")), (4, 7));
    let gathered = &replay.job.report().ledger().calls[&(0, "ncclAllGather".into())];
    assert_eq!((gathered.sent, gathered.received), (2000, 4000));
    // Version 4 does not name the streams.
    assert_eq!(replay.record(&[], 4).counts(), expected(false, false));
}

#[test]
fn timing_can_be_turned_off() {
    for is_static in [false, true] {
        let Some(replay) = Replay::new(is_static) else { return };
        assert_eq!(replay.record(&["--no-gpu-timing"], 5).counts(), expected(!is_static, false));
    }
}

#[test]
fn detail_has_every_step_of_the_proxy() {
    let Some(replay) = Replay::new(false) else { return };
    let recorded = replay.record(&["--nccl-detail"], 5);
    assert_eq!(recorded.counts(), expected(true, true));
    assert_eq!(recorded.proxy_steps, count_started(&replay.lines(), "16"));
}

#[test]
fn a_plugin_that_the_user_named_gets_its_events() {
    for (version, mask) in [(5, "COLL|P2P|KERNEL_CH|PROXY_STEP"), (5, "COLL"), (4, "P2P|PROXY_OP")]
    {
        let Some(mut replay) = Replay::new(false) else { return };
        let event_logger = replay.event_logger(version, mask, "theirs.so");
        replay.job.set(PLUGIN, event_logger);
        replay.assert_shares_its_events();
    }
}

#[test]
fn a_plugin_under_the_default_name_gets_its_events() {
    let Some(mut replay) = Replay::new(false) else { return };
    replay.event_logger(5, "KERNEL_CH", "libnccl-profiler.so");
    let folder = replay.job.path("");
    replay.job.set("LD_LIBRARY_PATH", folder);
    replay.assert_shares_its_events();
}

#[test]
fn a_plugin_in_the_configuration_file_gets_its_events() {
    let Some(mut replay) = Replay::new(false) else { return };
    let event_logger = replay.event_logger(5, "COLL", "theirs.so");
    fs::write(
        replay.job.path("conf"),
        format!("NCCL_DEBUG=WARN\n{PLUGIN}={}\n", event_logger.display()),
    )
    .unwrap();
    replay.job.set("NCCL_CONF_FILE", "conf").set("EVENT_LOG", "beside");
    assert_eq!(replay.record(&[], 5).counts(), expected(true, true));
    assert!(fs::read_to_string(replay.job.path("beside.0")).unwrap().contains("AllGather"));
}

#[test]
fn without_the_plugin_only_the_detail_is_missing() {
    let Some(mut replay) = Replay::new(false) else { return };
    replay.job.set(PLUGIN, "none");
    assert_eq!(replay.record(&["--nccl-detail"], 5).counts(), expected(true, true));
    replay.job.report().assert_warns_of("did not load rankscope as its profiler plugin");
}
