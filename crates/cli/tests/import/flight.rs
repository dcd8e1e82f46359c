use std::ops::RangeInclusive;

use serde_json::{Value, json};

use crate::{Folder, columns};

/// Two pairs, and everybody.
const GROUPS: [&str; 3] = ["[0, 1, 2, 3]", "[0, 1]", "[2, 3]"];

fn entries(group: usize, numbers: RangeInclusive<u64>, name: &str, state: &str) -> Vec<Value> {
    let entry = |number: u64| {
        json!({"process_group": [group.to_string(), ""], "pg_id": group.min(1), "collective_seq_id": number,
               "profiling_name": format!("nccl:{name}"), "time_created_ns": 1_700_000_000_000_000_000 + number,
               "state": state, "retired": false, "time_discovered_started_ns": null,
               "input_sizes": [[2, 5]], "input_dtypes": ["Half"], "output_sizes": [[2, 5]], "output_dtypes": ["Half"],
               "frames": [{"name": "all_reduce", "filename": "lib/torch/c10d.py", "line": 1},
                          {"name": "train", "filename": "train.py", "line": 14}]})
    };
    numbers.map(entry).collect()
}

fn open(group: usize, numbers: RangeInclusive<u64>) -> Vec<Value> {
    entries(group, numbers, "all_reduce", "scheduled")
}

fn dumps(ranks: [Vec<Value>; 4]) -> Folder {
    let folder = Folder::new();
    for (rank, entries) in ranks.into_iter().enumerate() {
        let pair = 1 + rank / 2;
        let groups = json!({"0": {"ranks": GROUPS[0]}, pair.to_string(): {"ranks": GROUPS[pair]}});
        let dump = json!({"version": "2.10", "pg_config": groups, "entries": entries});
        folder.write(&format!("json/job77_rank{rank}.v2.json"), dump.to_string());
    }
    folder
}

fn verdict(folder: &Folder, path: &str) -> Value {
    let status = folder.json("status", path);
    json!([status["verdict"], status["culprits"]])
}

#[test]
fn a_rank_that_never_came_is_absent_in_json_and_in_every_pickle() {
    let done = || entries(0, 20..=24, "all_reduce", "completed");
    let waiting = || [done(), open(0, 25..=25)].concat();
    let folder = dumps([waiting(), done(), waiting(), waiting()]);
    let status = folder.json("status", "json");
    let text = status["text"].as_str().unwrap();
    assert!(
        text.contains("never entered ncclAllReduce #25") && text.contains("train.py:14"),
        "{text}"
    );
    assert_eq!((&status["stuck_ns"], &status["ranks"][0]["pid"]), (&Value::Null, &Value::Null));

    let script = "import json, os, pickle, sys
os.mkdir(sys.argv[1])
for rank in range(4):
    dump = json.load(open(f'json/job77_rank{rank}.v2.json'))
    pickle.dump(dump, open(f'{sys.argv[1]}/trace_{rank}', 'wb'), int(sys.argv[1]))";
    for protocol in ["2", "4", "5"] {
        folder.tool("python3", &["-c", script, protocol]);
        assert_eq!(folder.survives_damage("flight", protocol).json("status", protocol), status);
    }
    folder.survives_damage("flight", "json");
    assert_eq!(verdict(&folder, "."), json!(["absent", [1]]));

    let report = folder.json("report", "json");
    assert_eq!(
        columns(&report["gpu_operation_summaries"], &["count", "min_bytes", "time_ns"]),
        json!([[23, 20, null]])
    );
    assert_eq!(report["calls"], json!([]));
}

#[test]
fn the_chain_leads_through_a_rank_that_waits_to_one_with_no_entries() {
    let folder = dumps([open(0, 900..=901), open(0, 900..=901), open(2, 7..=7), vec![]]);
    assert_eq!(verdict(&folder, "json"), json!(["absent", [3]]));
}

#[test]
fn ranks_that_hold_what_their_peers_completed_are_the_culprits() {
    let folder = dumps([open(0, 30..=36), open(0, 37..=38), open(0, 30..=38), open(0, 37..=38)]);
    assert_eq!(verdict(&folder, "json"), json!(["stalled", [0, 2]]));
}

#[test]
fn another_collective_at_one_point_is_a_mismatch() {
    let odd = entries(0, 5..=5, "broadcast", "scheduled");
    assert_eq!(
        verdict(&dumps([open(0, 5..=5), open(0, 5..=5), odd, open(0, 5..=5)]), "json"),
        json!(["mismatch", [2]])
    );
}

#[test]
fn a_receive_waits_for_its_sender() {
    let receive = entries(2, 3..=3, "recv 0<-1", "scheduled");
    assert_eq!(verdict(&dumps([vec![], vec![], receive, vec![]]), "json"), json!(["absent", [3]]));
}

#[test]
fn nobody_is_blamed_on_too_little() {
    let done = || entries(0, 1..=3, "all_reduce", "completed");
    assert_eq!(verdict(&dumps([done(), done(), done(), done()]), "json"), json!(["unknown", []]));

    let folder = dumps([open(0, 4..=4), open(0, 4..=4), open(0, 4..=4), done()]);
    let last = std::fs::read(folder.path("json/job77_rank3.v2.json")).unwrap();
    folder.write("json/job77_rank3.v2.json", &last[..last.len() - 30]);
    assert!(folder.refusal("json").contains("cut off"));
    std::fs::remove_file(folder.path("json/job77_rank3.v2.json")).unwrap();
    assert_eq!(verdict(&folder, "json"), json!(["unknown", []]));
    assert!(folder.write("nameless", &last).refusal("nameless").contains("tells its rank"));
}

#[test]
fn a_pickle_is_never_run() {
    let folder = Folder::new();
    folder.write("dump_0", b"\x80\x02}X\x0e\0\0\0profiling_namecos\nmkdir\nX\x03\0\0\0ran\x85Rs.");
    assert!(
        folder.refusal("dump_0").contains("more than plain data") && !folder.path("ran").exists()
    );
}

#[test]
fn the_parts_of_a_finished_batch_are_over() {
    let batch = |rank: usize, with_whole: bool| {
        let (own, other) = (format!("{rank}"), rank ^ 1);
        let parts = [format!("send {own}->{other}"), format!("recv {own}<-{other}")]
            .map(|name| (name, "scheduled"));
        let each = parts.into_iter().chain(with_whole.then(|| ("coalesced".into(), "completed")));
        Vec::from_iter(each.map(|(name, state)| {
            let mut entry = entries(0, 8..=8, &name, state).remove(0);
            (entry["is_p2p"], entry["p2p_seq_id"]) = (json!(name != "coalesced"), json!(2));
            entry
        }))
    };
    for with_whole in [true, false] {
        let ranks = [0, 1, 2, 3].map(|rank| {
            [batch(rank, with_whole), if rank == 2 { vec![] } else { open(0, 9..=9) }].concat()
        });
        assert_eq!(verdict(&dumps(ranks), "json"), json!(["absent", [2]]));
    }
}

#[test]
fn the_default_group_needs_no_list_of_ranks() {
    let folder = Folder::new();
    for (rank, last) in [(0, 9), (1, 8), (2, 9)] {
        let mut entries =
            [entries(0, 8..=8, "all_reduce", "completed"), open(0, 9..=last)].concat();
        entries.iter_mut().for_each(|entry| entry["process_group"] = json!(["0", "default_pg"]));
        folder.write(&format!("dump{rank}"), json!({"entries": entries}).to_string());
    }
    folder.write("postgres.json", r#"{"pg_config": "/usr/bin/pg_config"}"#);
    assert_eq!(verdict(&folder, "."), json!(["absent", [1]]));
}

/// Rank 1 has not come to the last two of five collectives. `edit` learns whether an entry is over.
fn dumps_edited(edit: impl Fn(&mut Value, bool)) -> Folder {
    dumps([5, 3, 5, 5].map(|last| {
        let mut entries = open(0, 1..=last);
        (1..).zip(&mut entries).for_each(|(number, entry)| edit(entry, number <= 3));
        entries
    }))
}

#[test]
fn gloos_entries_are_over_once_retired_and_are_on_no_gpu() {
    let folder = dumps_edited(|entry, is_over| {
        (entry["profiling_name"], entry["retired"]) = (json!("gloo:all_reduce"), json!(is_over));
    });
    assert_eq!(verdict(&folder, "json"), json!(["absent", [1]]));
    let status = folder.json("status", "json");
    assert!(
        status["text"].as_str().unwrap().contains("never entered gloo:all_reduce #4"),
        "{status}"
    );
    assert_eq!(
        columns(&status["ranks"], &["state", "call"])[0],
        json!(["calling", "gloo:all_reduce"])
    );
    assert_eq!(folder.json("report", "json")["gpu_operation_summaries"], json!([]));
}

#[test]
fn an_unknown_state_is_named_and_does_not_reopen_what_is_retired() {
    let folder = dumps_edited(|entry, is_over| {
        (entry["state"], entry["retired"]) = (json!("settled"), json!(is_over));
    });
    assert_eq!(verdict(&folder, "json"), json!(["absent", [1]]));
    let warnings = folder.json("status", "json")["warnings"].to_string();
    assert!(warnings.contains("unknown state") && warnings.contains("settled"), "{warnings}");
}
