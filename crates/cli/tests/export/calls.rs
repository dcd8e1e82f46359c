//! The calls and messages of real programs, in a timeline.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use rankscope_rig::job::{Job, RECORDING};
use rankscope_rig::mpi::Mpi;
use rankscope_testkit::tools::require;
use serde_json::json;

use crate::viewer::{Slice, Timeline, export};
use crate::{record, record_with};

/// Records a program of this folder, on 2 ranks.
fn record_own(source: &str, arguments: &[&str]) -> Option<Job> {
    record_with(&[], &format!("../../export/{source}"), arguments)
}

fn whole_timeline(job: Option<Job>) -> Option<(Timeline, Job)> {
    let job = job?;
    Some((Timeline::of(&job, &[])?, job))
}

fn assert_an_arrow_per_message(timeline: &Timeline, job: &Job) {
    let traffic = job.ledger().traffic;
    let messages = traffic.iter().map(|(&ranks, traffic)| (ranks, traffic.messages));
    assert_eq!(timeline.arrows_by_ranks(), messages.collect());
}

/// Slices and counters must add up to what the program says that it did.
fn assert_exact(timeline: &Timeline, job: &Job) {
    assert_an_arrow_per_message(timeline, job);
    let mut totals = BTreeMap::new();
    for ((rank, name), calls) in &job.ledger().calls {
        let slices = timeline.named(*rank, name);
        let sum = |key| slices.iter().filter_map(|slice| slice.args[key].as_u64()).sum::<u64>();
        let polls = timeline.named(*rank, &format!("{name} (polls)"));
        let count =
            slices.len() as u64 + polls.iter().map(|slice| slice.number("calls")).sum::<u64>();
        let shown = (count, sum("bytes_sent"), sum("bytes_received"));
        assert_eq!(shown, (calls.count, calls.sent, calls.received), "{name} on rank {rank}");
        *totals.entry((*rank, "bytes sent")).or_insert(0) += calls.sent;
        *totals.entry((*rank, "bytes received")).or_insert(0) += calls.received;
    }
    for ((rank, name), total) in totals {
        assert_eq!(timeline.last_sample(rank, name), total, "{name} on rank {rank}");
    }
}

#[test]
fn arrows_go_from_each_send_to_the_call_that_completed_its_receive() {
    let Some((timeline, job)) = whole_timeline(record("timeline.c")) else { return };
    assert_exact(&timeline, &job);

    let received_by = |call: &Slice| match call.args["ended_requests"].as_str() {
        None => call.number("bytes_received"),
        Some(ended) => {
            let posts = timeline.named(call.rank(), "MPI_Irecv");
            let post = posts.iter().find(|post| post.number("request").to_string() == ended);
            post.unwrap().number("bytes_received")
        }
    };
    for (send, receive) in timeline.arrows() {
        assert_eq!(send.number("bytes_sent"), received_by(receive), "{send:?} {receive:?}");
        assert_eq!(send.number("peer"), u64::from(receive.rank()));
    }

    let wildcard = timeline.named(1, "MPI_Sendrecv")[0];
    assert_eq!((wildcard.number("source"), wildcard.number("source_tag")), (0, 7));
    assert!(wildcard.args["site"].as_str().unwrap().starts_with("late_sender (timeline.c:"));
    assert!(wildcard.thread.starts_with("\"}\\\n<b>\x1b (tid "), "{wildcard:?}");

    let [first, second] = [0, 1].map(|rank| timeline.named(rank, "MPI_Bcast")[0]);
    assert_eq!((first.number("root"), second.number("root")), (1, 1));
    assert_eq!(first.number("communicator"), second.number("communicator"));
    assert_ne!(first.number("communicator"), wildcard.number("communicator"));
    assert_eq!(timeline.named(0, "MPI_Barrier")[1].number("collective"), 1);
    assert_ne!(timeline.named(0, "MPI_Ssend")[0].number("error"), 0);
}

#[test]
fn persistent_requests_and_matched_probes() {
    for source in ["persistent.c", "probes.c"] {
        let Some((timeline, job)) = whole_timeline(record(source)) else { return };
        assert_exact(&timeline, &job);
    }
}

#[test]
fn each_thread_has_a_track() {
    let Some((timeline, job)) = whole_timeline(record("threads.c")) else { return };
    assert_exact(&timeline, &job);
    let waits = timeline.named(0, "MPI_Waitall");
    assert_eq!(BTreeSet::from_iter(waits.iter().map(|wait| &wait.thread)).len(), 4);
}

#[test]
fn polls_that_took_turns_keep_their_counts() {
    let Some((timeline, job)) = whole_timeline(record("polls.c")) else { return };
    assert_exact(&timeline, &job);
}

#[test]
fn a_killed_job_shows_where_it_was() {
    let Some((timeline, _)) = whole_timeline(record_with(&[], "timeline_killed.c", &[])) else {
        return;
    };
    let (waiting, dying) =
        (timeline.named(0, "MPI_Sendrecv")[0], timeline.named(1, "MPI_Comm_dup")[0]);
    assert!(waiting.args["never_returned"] == true && dying.args["never_returned"] == true);
    assert_eq!(waiting.args["source"], "MPI_ANY_SOURCE");
    let [(_, receive)] = timeline.arrows()[..] else { panic!("{:?}", timeline.arrows()) };
    assert!(receive.name == "MPI_Recv" && receive.parent.is_some(), "{receive:?}");
}

#[test]
fn damage_ends_the_arrows_and_makes_none_wrong() {
    let Some(job) = record_with(&[], "stream.c", &["60000"]) else { return };
    for segments in job.logs().values() {
        let mut log = fs::read(&segments[0]).unwrap();
        let middle = log.len() / 2;
        log[middle] ^= 0xff;
        fs::write(&segments[0], log).unwrap();
    }
    let Some(timeline) = Timeline::of(&job, &[]) else { return };
    assert!(timeline.warnings().iter().any(|warning| warning.contains("damaged")));
    assert!((1..60_000).contains(&timeline.arrows().len()));
    for (send, receive) in timeline.arrows() {
        assert_eq!(send.number("bytes_sent"), receive.number("bytes_received"));
    }
}

#[test]
fn ranks_and_times_can_be_left_out() {
    let Some((whole, job)) = whole_timeline(record("timeline.c")) else { return };
    let one = Timeline::of(&job, &["--ranks", "1"]).unwrap();
    assert!(one.slices.iter().all(|slice| slice.rank() == 1));
    assert_eq!(one.arrows_by_ranks(), [((1, 1), 1)].into());

    // From the send of 4 bytes, which is the second on its channel, to the wait for it.
    let (send, wait) = (whole.named(0, "MPI_Send")[2], whole.named(1, "MPI_Wait")[1]);
    let (from, to) = (format!("{}ns", send.ts), format!("{}ns", wait.ts + wait.dur));
    let window = Timeline::of(&job, &["--from", &from, "--to", &to]).unwrap();
    assert!(
        window
            .slices
            .iter()
            .all(|slice| send.ts <= slice.ts + slice.dur && slice.ts <= wait.ts + wait.dur)
    );
    let arrows = window.arrows().into_iter().filter(|(_, to)| to.rank() == 1);
    assert_eq!(Vec::from_iter(arrows.map(|(from, to)| (from.ts, to.ts))), [(send.ts, wait.ts)]);
    assert!(window.counters.iter().all(|sample| sample.ts >= send.ts));
    assert_eq!(window.last_sample(1, "bytes sent"), 1);
}

#[test]
fn a_window_has_the_arrows_of_the_whole_that_lie_inside_it() {
    let Some(job) = record_own("shuffled.c", &[]) else { return };
    let Some(whole) = Timeline::of(&job, &[]) else { return };
    let arrows_within = |timeline: &Timeline, from, to| {
        let arrows = timeline.arrows().into_iter();
        let inside = arrows.filter(|(send, wait)| from <= send.ts && wait.ts + wait.dur <= to);
        let text = |slice: &Slice| format!("{} {} {}", slice.process, slice.ts, slice.args);
        BTreeSet::from_iter(inside.map(|(send, wait)| (text(send), text(wait))))
    };
    let (sends, waits) = (whole.named(0, "MPI_Send"), whole.named(1, "MPI_Wait"));
    assert_eq!(whole.arrows().len(), sends.len());
    let end_of = |wait: &Slice| wait.ts + wait.dur;
    for (send, wait) in [(0, 50), (103, 204), (301, waits.len() - 1)] {
        let (from, to) = (sends[send].ts, end_of(waits[wait]));
        let options = ["--from", &format!("{from}ns"), "--to", &format!("{to}ns")];
        let window = Timeline::of(&job, &options).unwrap();
        let expected = arrows_within(&whole, from, to);
        assert!(expected.len() > 30);
        assert_eq!(arrows_within(&window, 0, u64::MAX), expected);
    }
}

#[test]
fn communicators_that_the_reader_has_retired_make_no_arrow_wrong() {
    let Some(job) = record_own("churn.c", &["20000"]) else { return };
    let Some(timeline) = Timeline::of(&job, &[]) else { return };
    let arrows = timeline.arrows();
    let mut is_any_retired = false;
    for (send, receive) in &arrows {
        assert_eq!(send.number("bytes_sent"), receive.number("bytes_received"));
        assert_eq!(send.number("tag"), receive.number("tag"));
        // One rank may have retired a communicator that the other still has.
        match (send.args.get("communicator"), receive.args.get("communicator")) {
            (Some(sent_on), Some(received_on)) => assert_eq!(sent_on, received_on),
            _ => is_any_retired = true,
        }
    }
    let on_world = arrows.iter().filter(|(send, _)| send.number("tag") != 0);
    assert_eq!((on_world.count(), arrows.len()), (20_000, 20_000 + 200));
    let is_declared = timeline.warnings().iter().any(|warning| warning.contains("freed too many"));
    assert_eq!(is_declared, is_any_retired);
}

#[test]
fn a_trimmed_log_has_an_arrow_for_each_message_whose_ends_are_both_left() {
    let options = ["--segment-size=20k", "--keep-last=100kB"];
    let Some(job) = record_with(&options, "../../export/rounds.c", &["100000"]) else { return };
    let Some(timeline) = Timeline::of(&job, &[]) else { return };
    let sizes = |rank, name, key| {
        BTreeSet::from_iter(timeline.named(rank, name).iter().map(|slice| slice.number(key)))
    };
    let (sent, received) =
        (sizes(0, "MPI_Send", "bytes_sent"), sizes(1, "MPI_Recv", "bytes_received"));
    assert!(!sent.contains(&1) && !received.contains(&1), "both logs are trimmed");

    let arrows = timeline.arrows();
    let ends =
        arrows.iter().map(|(from, to)| (from.number("bytes_sent"), to.number("bytes_received")));
    let mut both_left = BTreeSet::from_iter(sent.intersection(&received).map(|&size| (size, size)));
    assert!(both_left.len() > 100);
    let ends = BTreeSet::from_iter(ends);
    // A call that was already open where its log begins gets no arrow.
    if ends.first() != both_left.first() {
        both_left.pop_first();
    }
    assert_eq!(ends, both_left);
}

#[test]
fn hosts_that_exchange_messages_need_no_warning_about_their_clocks() {
    let Some(mpi) = Mpi::openmpi() else { return };
    let job = mpi.job();
    let own_names = ["unshare", "--map-root-user", "--uts", "true"];
    if !job.execute(&own_names).succeeded() {
        return rankscope_testkit::skip::needs("namespaces");
    }
    let program = mpi.compile(&job, "timeline.c", &[]);
    let loopback = "ip link set lo up && exec \"$@\"";
    let isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", loopback, "-"];
    let rename = "hostname host$OMPI_COMM_WORLD_RANK && exec \"$0\"";
    let rank = ["unshare", "--uts", "sh", "-c", rename, program.to_str().unwrap()];
    let command = [isolated.map(Into::into).to_vec(), mpi.launch(2, &rank)].concat();
    job.record(&[], &command).expect_success();

    let Some(timeline) = Timeline::of(&job, &[]) else { return };
    assert_eq!(timeline.warnings(), [""; 0]);
    let mut path = Vec::from_iter(timeline.critical_path.iter().map(|leg| (leg.ts, leg.dur)));
    path.sort();
    assert!(
        !path.is_empty() && path.windows(2).all(|pair| pair[0].0 + pair[0].1 == pair[1].0),
        "{path:?}"
    );
    assert!(Timeline::of(&job, &["--ranks", "1"]).unwrap().warnings().is_empty());
}

#[test]
fn a_file_that_the_caller_opened_is_added_to() {
    let Some(job) = record("timeline.c") else { return };
    export(&job, &["--format", "chrome", "-o", "plain"]).expect_success();
    let trace = fs::read_to_string(job.path("plain")).unwrap();
    for output in ["- >>", "/dev/stdout >>", "/dev/fd/3 3>>"] {
        fs::write(job.path("old"), "kept").unwrap();
        let script = format!("\"$0\" export {RECORDING} --format chrome -o {output} old");
        job.execute(&["sh", "-c", &script, env!("CARGO_BIN_EXE_rankscope")]).expect_success();
        assert_eq!(
            fs::read_to_string(job.path("old")).unwrap(),
            format!("kept{trace}"),
            "{output}"
        );
    }
    assert!(!job.path("-").exists());
}

#[test]
fn a_skipped_wait_keeps_its_arrow_and_a_skipped_send_none() {
    let Some((timeline, job)) =
        whole_timeline(record_with(&["--skip", "MPI_Wait"], "timeline.c", &[]))
    else {
        return;
    };
    assert_an_arrow_per_message(&timeline, &job);
    let strays = timeline.slices.iter().filter(|slice| slice.thread == "arrivals");
    assert_eq!(
        Vec::from_iter(strays.map(|mark| &mark.args)),
        [&json!({"receive": "MPI_Irecv"}); 2]
    );

    let (timeline, _) =
        whole_timeline(record_with(&["--skip", "MPI_Sendrecv"], "timeline.c", &[])).unwrap();
    assert!(timeline.arrows().is_empty());
    let warnings = timeline.warnings();
    assert!(warnings.iter().any(|warning| warning.contains("no arrows")), "{warnings:?}");
    assert!(warnings.iter().all(|warning| timeline.stderr.contains(warning)));
}

#[test]
fn nccl_calls_show_their_arguments_and_their_messages() {
    let job = Job::new();
    let stand_in =
        job.compile("cc", "nccl/stand_in.c", &["-shared", "-fPIC", "-Wl,-soname,libnccl.so.2"]);
    fs::rename(stand_in, job.path("libnccl.so.2")).unwrap();
    let program =
        job.compile("cc", "nccl/several_devices.c", &["libnccl.so.2", "-Wl,-rpath,$ORIGIN"]);
    job.record(&[], &[program]).expect_success();
    let Some(timeline) = Timeline::of(&job, &[]) else { return };
    assert_exact(&timeline, &job);

    let send = timeline.named(0, "ncclSend")[1];
    let expected = json!({
        "sendbuff": "0x1000", "count": 3, "datatype": "ncclFloat32", "peer": 0, "peer_in_comm": 2,
        "device": 2, "group_depth": 1,
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(name, value)| assert_eq!(&send.args[name], value, "{name}"));
    // The first device's receive is enqueued before the last device's send.
    let arrows = timeline.arrows();
    assert!(arrows.iter().all(|(from, to)| from.name == "ncclSend" && from.ts < to.ts));
    assert_eq!(arrows.iter().filter(|(_, to)| to.thread == "arrivals").count(), 1);
    let (send, mark) = arrows.iter().find(|(_, to)| to.thread == "arrivals").unwrap();
    let window = Timeline::of(&job, &["--from", &format!("{}ns", send.ts)]).unwrap();
    assert!(window.arrows().iter().any(|(from, to)| (from.ts, to.ts) == (send.ts, mark.ts)));
}

#[test]
fn lammps_melt() {
    let Some(mpi) = Mpi::system() else { return };
    let Some(lammps) = require("lmp") else { return };
    let Some(input) = require("/usr/share/lammps/examples/melt/in.melt") else { return };
    let job = mpi.job();
    job.record(&[], &mpi.launch(2, &[lammps, "-in".into(), input, "-log".into(), "none".into()]))
        .expect_success();
    let Some(timeline) = Timeline::of(&job, &[]) else { return };
    let traffic = job.report().ledger().traffic;
    let messages = [(0, 1), (1, 0)].map(|ranks| (ranks, traffic[&ranks].messages));
    assert_eq!(timeline.arrows_by_ranks(), messages.into());
}

#[test]
fn a_mistake_gets_one_line_and_the_next_step_and_leaves_no_file() {
    let Some(job) = record("timeline.c") else { return };
    fs::write(job.path("old"), "kept").unwrap();
    let files =
        || BTreeSet::from_iter(job.path("").read_dir().unwrap().map(|file| file.unwrap().path()));
    let before = files();
    let mistakes: [(&[&str], _, _); 8] = [
        (&["-o", "missing/new"], 1, "its folder does not exist"),
        (&["-o", RECORDING], 1, "it is a folder"),
        (&["-o", "old/new"], 1, "not a directory"),
        (&["-o", "/dev/full"], 1, "no room"),
        (&["-o", "old", "--ranks", "2-9"], 2, "ranks 0-1"),
        (&["-o", "old", "--from", "2s", "--to", "1s"], 2, "is after --to"),
        (&["-o", "old", "--from", "5"], 2, "with its unit"),
        (&["-o", "old", "--from", "9h"], 1, "no call falls"),
    ];
    for (options, code, cause) in mistakes {
        let outcome = export(&job, &[&["--format", "chrome"], options].concat());
        let lines: Vec<_> = outcome.stderr.lines().collect();
        assert_eq!(outcome.code, Some(code), "{options:?} {lines:?}");
        assert!(
            lines.len() == 2 && lines[1].starts_with("  try: ") && outcome.stderr.contains(cause),
            "{lines:?}"
        );
    }
    assert_eq!(files(), before);
    assert_eq!(fs::read_to_string(job.path("old")).unwrap(), "kept");
}
