//! OTF2 archives, read by `otf2-print`.

use std::collections::{BTreeMap, BTreeSet};

use rankscope_format::activity::{Paused, RegionBegun, RegionEnded, Resumed};
use rankscope_rig::generated::{ADD, Recording, columns};
use rankscope_rig::job::{Job, RECORDING};
use rankscope_rig::mpi::Mpi;
use rankscope_testkit::tools::require;
use serde_json::json;

use crate::viewer::export;

/// Each is its kind, its location, its time and the rest.
fn events(job: &Job, options: &[&str]) -> Option<Vec<(String, u64, u64, String)>> {
    require("otf2-print")?;
    export(job, &[&["--format", "otf2", "-o", "archive"], options].concat()).expect_success();
    let printed =
        job.execute(&["otf2-print", "-Werror", "-A", "archive/traces.otf2"]).expect_success();
    assert!(printed.stderr.is_empty() && !printed.stdout.contains("INVALID"), "{}", printed.stderr);
    let event = |line: &str| {
        let mut words = line.split_whitespace().map(String::from);
        Some((
            words.next()?,
            words.next()?.parse().ok()?,
            words.next()?.parse().ok()?,
            Vec::from_iter(words).join(" "),
        ))
    };
    let events =
        Vec::from_iter(printed.stdout.split_once("=== Events")?.1.lines().filter_map(event));

    let (mut stacks, mut requests) = (BTreeMap::<u64, Vec<&str>>::new(), BTreeMap::new());
    let (mut roots, mut rooted) = (BTreeSet::new(), BTreeSet::new());
    for (kind, location, _, rest) in &events {
        let (stack, request) =
            (stacks.entry(*location).or_default(), (*location as u32, rest.rsplit(' ').next()));
        match &**kind {
            "ENTER" => {
                if stack.is_empty() {
                    roots.insert(rest);
                    assert!(rooted.insert(location), "{rest} is outside the root");
                }
                stack.push(rest)
            }
            "LEAVE" => assert_eq!(stack.pop(), Some(&**rest)),
            "MPI_ISEND" | "MPI_IRECV_REQUEST" | "NON_BLOCKING_COLLECTIVE_REQUEST" => {
                assert!(requests.insert(request, ()).is_none())
            }
            "MPI_ISEND_COMPLETE"
            | "MPI_IRECV"
            | "MPI_REQUEST_CANCELLED"
            | "NON_BLOCKING_COLLECTIVE_COMPLETE" => {
                assert!(requests.remove(&request).is_some(), "{kind} {rest}")
            }
            _ => assert!(stack.len() > 1, "{kind} is outside any call"),
        }
    }
    assert!(stacks.values().all(Vec::is_empty) && roots.len() == 1, "{roots:?}");
    Some(events)
}

fn after<'a>(text: &'a str, label: &str) -> &'a str {
    text.split_once(label).unwrap().1.split([',', '>']).next().unwrap()
}

#[test]
fn every_message_has_both_ends_and_every_collective_all_members() {
    let Some(mpi) = Mpi::openmpi() else { return };
    for (source, ranks) in [
        ("blocking.c", 2),
        ("nonblocking.c", 3),
        ("persistent.c", 2),
        ("collectives.c", 3),
        ("communicators.c", 4),
    ] {
        let job = mpi.record(source, &[], ranks);
        let Some(events) = events(&job, &[]) else { return };
        let traffic = |kinds: [&str; 2], is_reversed: bool| {
            let mut pairs = BTreeMap::<_, (u64, u64)>::new();
            for (_, location, _, rest) in events.iter().filter(|event| kinds.contains(&&*event.0)) {
                // It names the location that the rank in the communicator leads to.
                let (own, peer) = (*location as u32, after(rest, "\" <").parse::<u32>().unwrap());
                let (messages, bytes) =
                    pairs.entry(if is_reversed { (peer, own) } else { (own, peer) }).or_default();
                (*messages, *bytes) =
                    (*messages + 1, *bytes + after(rest, "Length: ").parse::<u64>().unwrap());
            }
            pairs
        };
        let ledger = job.ledger();
        let mut known = BTreeMap::from_iter(
            ledger.traffic.iter().map(|(&pair, it)| (pair, (it.messages, it.bytes))),
        );
        assert_eq!(traffic(["MPI_SEND", "MPI_ISEND"], false), known, "{source}");
        // That program gives each rank one receive that is too short.
        let cut = if source == "persistent.c" { 8 } else { 0 };
        known.values_mut().for_each(|(_, bytes)| *bytes -= cut);
        assert_eq!(traffic(["MPI_RECV", "MPI_IRECV"], true), known, "{source}");

        for (function, kind, operation) in [
            ("MPI_Bcast", "MPI_COLLECTIVE_END", "BCAST"),
            ("MPI_Alltoallv", "MPI_COLLECTIVE_END", "ALLTOALLV"),
            ("MPI_Iallreduce", "NON_BLOCKING_COLLECTIVE_COMPLETE", "ALLREDUCE"),
        ] {
            let found =
                events.iter().filter(|it| it.0 == kind && after(&it.3, "Operation: ") == operation);
            let known = ledger
                .calls
                .iter()
                .filter(|((_, name), _)| name == function)
                .map(|(_, it)| it.count);
            // That program gives each rank one broadcast with a root that does not exist.
            let failed = if (source, function) == ("blocking.c", "MPI_Bcast") { ranks } else { 0 };
            let expected = known.sum::<u64>() - u64::from(failed);
            assert_eq!(found.count() as u64, expected, "{function} in {source}");
        }
    }
}

#[test]
fn a_nonblocking_call_that_failed_leaves_no_request_open() {
    let Some(mpi) = Mpi::openmpi() else { return };
    let Some(events) = events(&mpi.record("failed_requests.c", &[], 2), &[]) else { return };
    let count = |kind| events.iter().filter(|event| event.0 == kind).count();
    assert_eq!(["MPI_ISEND", "MPI_IRECV_REQUEST", "MPI_REQUEST_CANCELLED"].map(count), [2, 2, 4]);
}

#[test]
fn a_part_of_a_job_replaces_the_whole_and_a_killed_job_is_closed() {
    let job = crate::tables::on_six_hosts();
    let Some(whole) = events(&job, &[]) else { return };
    let middle = whole[whole.len() / 2].2;
    let part = events(&job, &["--ranks", "2-3", "--from", &format!("{middle}ns")]).unwrap();
    assert!(
        part.len() > 100
            && part
                .iter()
                .all(|(_, location, time, _)| (2..=3).contains(location) && *time >= middle)
    );

    let Some(killed) = crate::record_with(&[], "timeline_killed.c", &[]) else { return };
    assert!(events(&killed, &[]).unwrap().iter().any(|event| event.3.contains("MPI_Recv")));
}

#[test]
fn regions_nest_with_calls() {
    let Some(job) =
        Mpi::openmpi().map(|mpi| mpi.record("annotated.c", &[&rankscope_rig::job::include()], 2))
    else {
        return;
    };
    let Some(events) = events(&job, &[]) else { return };
    for row in job.json()["region_summaries"].as_array().unwrap() {
        let name = format!("\"{}\"", row["name"].as_str().unwrap());
        assert_eq!(
            events.iter().filter(|it| it.0 == "ENTER" && it.3.contains(&name)).count(),
            row["count"]
        );
    }
}

#[test]
fn scalasca_can_tell_mpis_regions_and_the_root_lasts_as_long_as_the_rank() {
    let job = crate::tables::on_six_hosts();
    let Some(events) = events(&job, &[]) else { return };
    let printed = job.execute(&["otf2-print", "-G", "archive/traces.otf2"]).expect_success();
    let regions = Vec::from_iter(printed.stdout.lines().filter(|line| line.starts_with("REGION")));
    for region in &regions {
        assert_eq!(region.contains("Name: \"MPI_"), region.contains("File: \"MPI\""), "{region}");
    }
    assert!(regions.len() > 2);

    let own = Vec::from_iter(events.iter().filter(|it| it.1 == 0).map(|it| it.2));
    let wall_ns = job.json()["ranks"][0]["wall_ns"].as_u64().unwrap();
    // Its clock drifts against the world's.
    assert!((own[own.len() - 1] - own[0]).abs_diff(wall_ns) < wall_ns / 1000);
}

#[test]
fn a_pause_is_neither_a_regions_time_nor_idle() {
    let (recording, job) = (Recording::new(), Job::new());
    let mut rank = recording.rank(0, 1);
    let (kernel, name) = (rank.name(ADD), rank.name("solve"));
    rank.record(RegionBegun { range: 0, name });
    rank.kernel(kernel, 100, 10);
    rank.kernel(kernel, 120, 10);
    rank.now = 200;
    rank.record(Paused { is_final: false });
    rank.kernel(kernel, 300, 10);
    rank.now = 9000;
    rank.record(Resumed {});
    rank.kernel(kernel, 9100, 10);
    rank.record(RegionEnded { range: 0 });
    rank.now = 9200;
    rank.record(Paused { is_final: true });
    rank.now = 20_000;
    rank.exit();
    assert_eq!(columns(&recording.json()["gpus"], "span_ns busy_ns"), json!([[40, 30]]));

    std::os::unix::fs::symlink(recording.path(), job.path(RECORDING)).unwrap();
    let Some(events) = events(&job, &[]) else { return };
    let off = events.iter().filter(|it| it.1 == 0 && it.3.contains("MEASUREMENT OFF"));
    assert_eq!(Vec::from_iter(off.map(|it| it.2)), [200, 9000, 9200, 20_000]);
}
