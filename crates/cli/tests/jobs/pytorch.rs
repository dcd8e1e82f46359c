//! What is recorded of real PyTorch jobs over Gloo. See `programs/torch`.

use std::fs;

use rankscope_rig::job::{Job, RECORDING, binary, in_project};
use rankscope_rig::report::columns;
use rankscope_rig::torch::Torch;
use serde_json::Value;

fn query(job: &Job, sql: &str, keys: &str) -> Vec<String> {
    let outcome = job.execute(&[binary(), "query", RECORDING, sql, "--json"]).expect_success();
    columns(&serde_json::from_str::<Value>(&outcome.stdout).unwrap(), keys)
}

/// Rank 1's, each with its count.
fn regions(job: &Job) -> Vec<String> {
    let sql = "SELECT name, depth, count(*) AS n FROM regions WHERE rank = 1 GROUP BY 1, 2";
    query(job, sql, "name depth n")
}

fn steps(job: &Job) -> Vec<String> {
    let sql = "SELECT min(step) AS first, max(step) AS last FROM steps WHERE rank = 1";
    query(job, sql, "first last")
}

#[test]
fn every_operation_has_its_peers_and_sizes() {
    let Some(torch) = Torch::find() else { return };
    let job = torch.job();
    job.record(&[], &torch.torchrun(3, &["operations.py"])).expect_success();
    let sql = "SELECT name, group_concat(sent || '/' || received, ' ') AS bytes FROM (
                   SELECT name, rank, sum(bytes_sent) AS sent, sum(bytes_received) AS received
                   FROM calls GROUP BY 1, 2 HAVING name LIKE 'gloo:%') GROUP BY 1 HAVING sum(sent + received) > 0";
    let expected = [
        "gloo:all_gather 5/15 5/15 5/15",
        "gloo:all_reduce 18/18 18/18 18/18",
        "gloo:all_to_all 24/12 24/24 24/36",
        "gloo:broadcast 4/20 20/4 0/24",
        "gloo:gather 8/0 8/24 8/0",
        "gloo:reduce 80/0 80/0 80/80",
        "gloo:scatter 0/12 0/12 36/12",
        "gloo:send 44/0 36/0 36/0",
    ];
    assert_eq!(query(&job, sql, "name bytes"), expected);
    let sql = "SELECT rank, peer, tag, bytes FROM receives ORDER BY 1, 2";
    assert_eq!(query(&job, sql, "rank peer tag bytes"), ["0 1 5 36", "0 2 5 36", "2 0 0 44"]);
    let sql = "SELECT rank FROM calls WHERE name = 'store:wait' AND result != 0";
    assert_eq!(query(&job, sql, "rank"), ["0", "1", "2"]);

    let report = job.json();
    assert_eq!(job.report().blemishes(), [""; 0]);
    // torchrun's agent uses the store too.
    job.assert_files_of(3);
    let groups = columns(&report["communicators"], "name ranks");
    for group in ["default_pg [0,1,2]", "ends [0,2]", "mesh_tp [1]"] {
        assert!(groups.contains(&group.into()), "{groups:?}");
    }
}

#[test]
fn a_compiled_model_gets_its_regions_and_the_same_graphs_and_losses() {
    let Some(torch) = Torch::find() else { return };
    let job = torch.record(&[], 2, &["training.py", "compiled"]);
    let expected =
        ["backward 0 12", "checkpoint 0 1", "data loader 0 13", "forward 0 12", "optimizer 0 12"];
    assert_eq!(regions(&job), expected);
    assert_eq!(steps(&job), ["1 11"]);
    // The loaders' workers are no ranks.
    job.assert_files_of(2);

    let recorded = fs::read_to_string(job.path("results.1")).unwrap();
    job.execute(&torch.launch(2, &["training.py", "compiled"])).expect_success();
    assert_eq!(recorded, fs::read_to_string(job.path("results.1")).unwrap());
}

#[test]
fn the_summary_leads_with_the_time_of_a_step() {
    let Some(torch) = Torch::find() else { return };
    let job = torch.job();
    let outcome = job.record(&[], &torch.launch(2, &["training.py", "closure"])).expect_success();
    let (_, summary) = outcome.stderr.split_once("\nrankscope: ").unwrap();
    let headline = summary.lines().next().unwrap();
    assert!(headline.contains(" steps of ") && !headline.contains("inferred"), "{summary}");
}

#[test]
fn an_optimizer_with_a_closure_has_the_passes_inside() {
    let Some(torch) = Torch::find() else { return };
    let job = torch.record(&[], 2, &["training.py", "closure"]);
    assert_eq!(
        regions(&job),
        ["backward 1 12", "data loader 0 13", "forward 1 12", "optimizer 0 12"]
    );
    assert_eq!(steps(&job), ["1 11"]);
}

#[test]
fn a_sharded_model_has_one_forward_pass_a_step() {
    let Some(torch) = Torch::find() else { return };
    let job = torch.record(&[], 2, &["training.py", "sharded"]);
    assert_eq!(
        regions(&job),
        ["backward 0 12", "data loader 0 13", "forward 0 12", "optimizer 0 12"]
    );
    assert_eq!(job.report().blemishes(), [""; 0]);
}

#[test]
fn a_script_that_annotates_itself_gets_nothing_twice() {
    let Some(torch) = Torch::find() else { return };
    let mut job = torch.job();
    job.set("PACKAGE", in_project("python"));
    job.record(&[], &torch.launch(2, &["training.py", "annotated"])).expect_success();
    assert_eq!(
        regions(&job),
        ["backward 0 12", "data loader 0 14", "forward 0 12", "optimizer 0 12"]
    );
    assert_eq!(steps(&job), ["0 10"]);
}

#[test]
fn the_regions_have_an_off_switch() {
    let Some(torch) = Torch::find() else { return };
    let job = torch.record(&["--no-torch-regions"], 2, &["training.py", "plain"]);
    assert_eq!(regions(&job), [""; 0]);
    assert_eq!(job.json()["iteration"]["inferred"], true);
    // DDP waits for its map of unused parameters together with the buckets.
    assert_eq!(job.report().blemishes(), [""; 0]);
}
