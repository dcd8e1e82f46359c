//! The NCCL plugin, on events that NCCL 2.28.3 raised on an H100 for `xtask/gpu/nccl_operations.cu`.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::PathBuf;

use rankscope_format::activity::Activity;
use rankscope_format::definition::Thread;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Observer, Operation};
use rankscope_rig::job::{Job, RECORDING, program};
use rankscope_trace::Recording;
use serde_json::Value;

use crate::nccl::{NCCL, build_stand_in};

const EVENTS: &str = "events";
/// What a kernel takes by `replay.c`'s events.
const LAP_NS: u64 = 1234;
const PLUGIN: &str = "NCCL_PROFILER_PLUGIN";

/// By function and bytes: how many were enqueued, and how many timed.
type Counts = BTreeMap<(String, u64), (usize, usize)>;

/// From the all-to-all on, only CUDA's events can time an operation.
fn expected(all_to_all_is_whole: bool, has_events: bool) -> Counts {
    let by_events = usize::from(has_events);
    let mut rows = vec![
        ("AllReduce", 1 << 20, 1, 1),
        ("AllReduce", 4, 1, 1),
        ("AllReduce", 64, 101, 100),
        ("AllGather", 4000, 1, 1),
        ("ReduceScatter", 8000, 1, 1),
        ("Broadcast", 1200, 1, 1),
        ("Reduce", 77, 1, 1),
        ("AllReduce", 8, 1, by_events),
    ];
    for name in ["Send", "Recv"] {
        rows.extend([0, 5000, 1 << 20].map(|bytes| (name, bytes, 1, 1)));
        rows.push((name, 3000, 2, by_events));
        rows.extend((!all_to_all_is_whole).then_some((name, 1024, 2, by_events)));
    }
    rows.extend(all_to_all_is_whole.then_some(("AlltoAll", 2048, 1, by_events)));
    rows.into_iter()
        .map(|(name, bytes, all, timed)| ((format!("nccl{name}"), bytes), (all, timed)))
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
    /// In order of size.
    fn durations(&self, by_events: bool) -> Vec<u64> {
        let is_wanted = |operation: &&Operation| {
            operation.start.is_some_and(|start| (start.gpu.timer() != 0) == by_events)
        };
        sorted(self.operations.iter().filter(is_wanted).filter_map(Operation::duration))
    }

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
    fn new(is_static: bool) -> Self {
        let job = Job::new();
        let captured = program("nccl/captured/operations.0.gz");
        let events = job.execute(&["gzip".as_ref(), "-dc".as_ref(), captured.as_os_str()]);
        fs::write(job.path(EVENTS), events.expect_success().stdout).unwrap();
        let library =
            if is_static { program("nccl/stand_in.c") } else { build_stand_in(&job, NCCL) };
        let flags = [library.to_str().unwrap(), "-Wl,-rpath,$ORIGIN,--export-dynamic-symbol=cu*"];
        Self { program: job.compile("cc", "nccl/replay.c", &flags), job }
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

    /// Those before the all-to-all, while NCCL's times are right.
    fn lines_in_step(&self) -> Vec<Vec<String>> {
        let is_part = |words: &[String]| words.len() > 5 && words[4..6] == ["Send", "256"];
        self.lines().into_iter().take_while(|words| !is_part(words)).collect()
    }

    /// From each operation's first channel to its last, in order of size.
    fn durations(&self) -> Vec<u64> {
        let (mut owners, mut spans) = (HashMap::new(), HashMap::<String, Vec<u64>>::new());
        for words in self.lines_in_step() {
            match &Vec::from_iter(words.iter().map(String::as_str))[..] {
                ["start", id, "64", parent, _, timer] => {
                    owners.insert(id.to_string(), parent.to_string());
                    spans.entry(parent.to_string()).or_default().push(timer.parse().unwrap());
                }
                ["state", id, "22", timer] => {
                    spans.get_mut(&owners[*id]).unwrap().push(timer.parse().unwrap())
                }
                _ => {}
            }
        }
        let span = |times: Vec<u64>| times.iter().max().unwrap() - times.iter().min().unwrap();
        sorted(spans.into_values().map(span))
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
    fn assert_shares_with_scribe(&mut self, is_whole: bool) {
        self.job.set("EVENT_LOG", "beside");
        assert_eq!(self.record(&[], 8).counts(), expected(is_whole, is_whole));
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

fn sorted(values: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut values = Vec::from_iter(values);
    values.sort();
    values
}

#[test]
fn each_operation_is_timed_and_joined_to_its_call() {
    for newest_version in [5, 6, 8] {
        let replay = Replay::new(false);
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
fn events_take_over_from_the_first_send_to_self() {
    let replay = Replay::new(false);
    let recorded = replay.record(&[], 5);
    assert_eq!(recorded.durations(false), replay.durations());
    assert_eq!(recorded.durations(true), [LAP_NS; 4]);
    replay.job.report().assert_warns_of("some NCCL operations have no GPU time");
}

#[test]
fn with_few_queues_an_end_is_seen_but_not_timed() {
    let mut replay = Replay::new(false);
    replay.job.set("CUDA_DEVICE_MAX_CONNECTIONS", "1");
    let recorded = replay.record(&[], 5);
    assert_eq!(recorded.counts(), expected(true, false));
    let whole = recorded.operations.iter().find(|operation| operation.what.bytes == 2048).unwrap();
    assert!(whole.start.is_some() && !whole.what.is_timed);
}

#[test]
fn a_start_before_the_call_ends_the_trust_in_channels() {
    let mut replay = Replay::new(false);
    replay.job.set("STALE", "16");
    let mut counts = expected(true, true);
    counts.insert(("ncclAllReduce".into(), 64), (101, 0));
    assert_eq!(replay.record(&[], 5).counts(), counts);
    replay.job.report().assert_warns_of("started before it was issued");
}

#[test]
fn the_report_has_the_algorithm_and_the_device() {
    let replay = Replay::new(false);
    let recorded = replay.record(&[], 5);
    let report: Value = serde_json::from_str(&replay.job.report_text(&["--json"])).unwrap();
    let rows = report["gpu_operations"].as_array().unwrap();
    let row = rows
        .iter()
        .find(|row| row["name"] == "ncclAllReduce" && row["min_bytes"] == 1 << 20)
        .unwrap();
    assert_eq!([&row["algorithm"], &row["protocol"]], ["RING", "SIMPLE"]);
    let largest =
        recorded.operations.iter().find(|operation| operation.sequence == Some(0)).unwrap();
    assert_eq!([&row["channels"], &row["time_ns"]], [2, largest.duration().unwrap()]);
    assert_eq!(report["gpu_clocks"][0]["device"], 3);
}

#[test]
fn rccls_ticks_become_nanoseconds() {
    let replay = Replay::new(false);
    let flags = [NCCL, "-DAS_RCCL", "-Wl,-rpath,$ORIGIN,--export-dynamic-symbol=hip*"];
    replay.job.compile("cc", "nccl/replay.c", &flags);
    let (recorded, known) = (replay.record(&[], 4).durations(false), replay.durations());
    assert_eq!(recorded.len(), known.len());
    assert!(
        recorded.iter().zip(&known).all(|(recorded, &known)| recorded.abs_diff(known) < 10),
        "{recorded:?}"
    );
}

#[test]
fn version_4_is_joined_by_likeness() {
    let replay = Replay::new(false);
    let recorded = replay.record(&[], 4);
    assert_eq!(recorded.counts(), expected(false, false));
    assert_eq!(recorded.durations(false), replay.durations());
    for operation in recorded.operations.iter().filter(|operation| operation.what.bytes != 1024) {
        assert_eq!(operation.origin.unwrap().function, operation.what.function);
        assert_eq!(operation.is_replay, operation.what.bytes == 64);
    }
    assert_eq!((replay.calls("ncclAllReduce"), replay.calls("ncclSend")), (4, 5));
}

#[test]
fn a_static_library_is_seen_through_the_plugin_alone() {
    let replay = Replay::new(true);
    let recorded = replay.record(&[], 5);
    assert_eq!(recorded.counts(), expected(false, true));
    assert_eq!(recorded.durations(false), replay.durations());
    assert!(recorded.operations.iter().all(|operation| operation.origin.is_some()));
    assert_eq!((replay.calls("ncclAllReduce"), replay.calls("ncclSend")), (4, 7));
    let gathered = &replay.job.report().ledger().calls[&(0, "ncclAllGather".into())];
    assert_eq!((gathered.sent, gathered.received), (2000, 4000));
}

#[test]
fn timing_can_be_turned_off() {
    let recorded = Replay::new(false).record(&["--no-gpu-timing"], 5);
    let untimed = expected(true, true).into_iter().map(|(kind, (all, _))| (kind, (all, 0)));
    assert_eq!(recorded.counts(), untimed.collect());
}

#[test]
fn detail_has_every_channel_and_step() {
    let replay = Replay::new(false);
    let recorded = replay.record(&["--nccl-detail"], 5);
    assert_eq!(recorded.counts(), expected(true, true));
    assert_eq!(
        (recorded.channels, recorded.proxy_steps),
        (count_started(&replay.lines_in_step(), "64"), count_started(&replay.lines(), "16"))
    );
}

#[test]
fn an_operation_whose_report_is_dropped_does_not_pass_for_stuck() {
    let replay = Replay::new(false);
    let mut lines = replay.lines();
    let is_start = |words: &[String], kind: &str| words[0] == "start" && words[2] == kind;
    let launch = lines.iter().find(|words| is_start(words, "2") && words[4] == "Broadcast");
    let launch = launch.unwrap()[1].clone();
    lines.retain(|words| !(is_start(words, "64") && words[3] == launch));
    let text = String::from_iter(lines.iter().map(|words| words.join(" ") + "\n"));
    fs::write(replay.job.path(EVENTS), text).unwrap();
    let recorded = replay.record(&[], 5).operations;
    let place = recorded.iter().position(|operation| operation.what.bytes == 1200).unwrap();
    assert!(!recorded[place].what.is_timed && place < 50, "{place}");
}

#[test]
fn what_never_ends_stays_in_flight() {
    let replay = Replay::new(false);
    let lines = replay.lines();
    let first_end = lines.iter().position(|words| words[0] == "state" && words[2] == "22").unwrap();
    let cut = Vec::from_iter(lines.iter().enumerate().filter(|(at, words)| {
        *at < first_end
            || (words[0] == "start" && ["2", "4"].contains(&&*words[2]) && *at < first_end + 400)
    }));
    fs::write(
        replay.job.path(EVENTS),
        String::from_iter(cut.iter().map(|(_, words)| words.join(" ") + "\n")),
    )
    .unwrap();
    let recorded = replay.record(&[], 5);
    let first = recorded.operations.iter().find(|operation| operation.sequence == Some(0)).unwrap();
    assert!(first.what.is_timed && first.start.is_some() && first.end.is_none());
}

#[test]
fn a_plugin_that_the_user_named_gets_its_events() {
    for (version, mask) in [(5, "COLL|P2P|KERNEL_CH|PROXY_STEP"), (5, "COLL"), (4, "P2P|PROXY_OP")]
    {
        let mut replay = Replay::new(false);
        let event_logger = replay.event_logger(version, mask, "theirs.so");
        replay.job.set(PLUGIN, event_logger);
        replay.assert_shares_with_scribe(version == 5);
    }
}

#[test]
fn a_plugin_under_the_default_name_gets_its_events() {
    let mut replay = Replay::new(false);
    replay.event_logger(5, "KERNEL_CH", "libnccl-profiler.so");
    let folder = replay.job.path("");
    replay.job.set("LD_LIBRARY_PATH", folder);
    replay.assert_shares_with_scribe(true);
}

#[test]
fn a_plugin_in_the_configuration_file_gets_its_events() {
    let mut replay = Replay::new(false);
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
fn missing_times_are_explained() {
    let mut replay = Replay::new(false);
    replay.job.set(PLUGIN, "none");
    assert!(replay.record(&[], 5).operations.is_empty());
    replay.job.report().assert_warns_of("did not load rankscope as its profiler plugin");
}
