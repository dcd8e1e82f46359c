//! `status` on real PyTorch jobs that hang over Gloo. See `programs/torch/hangs.py`.

use rankscope_rig::torch::Torch;
use serde_json::{Value, json};

use crate::planted::{Planted, assert_says, line_in, ruling};

fn line(comment: &str) -> String {
    line_in("torch", "hangs.py", comment)
}

/// It must say so while the job lives, and after it has been killed.
#[track_caller]
fn assert_hang(hang: &str, expected: Value, words: &[&str]) {
    let Some(torch) = Torch::find() else { return };
    let mut planted = Planted::launch(torch.job(), torch.launch(3, &["hangs.py", hang]));
    let is_right = |status: &Value| {
        let says = |words: &&str| status["text"].as_str().is_some_and(|it| it.contains(words));
        ruling(status) == expected && words.iter().all(says)
    };
    planted.wait_until(is_right);
    planted.end();
    let killed =
        planted.wait_until(|status| status["ranks"][0]["process"] == "ended" && is_right(status));
    assert!(!killed.to_string().contains("secret"), "{killed:#}");
}

/// For a job that ends by itself.
fn last_status(hang: &str) -> Option<Value> {
    let torch = Torch::find()?;
    let mut planted = Planted::launch(torch.job(), torch.launch(3, &["hangs.py", hang]));
    planted.run.wait().unwrap();
    Some(planted.status(&[]))
}

#[test]
fn those_that_time_out_are_not_to_blame() {
    let Some(status) = last_status("timeout") else { return };
    assert_eq!(ruling(&status), json!(["absent", [1]]), "{status:#}");
    assert_says(&status, "never entered gloo:all_reduce");
    assert_says(&status, "in step 3");
    let waiter = &status["ranks"][0];
    assert_eq!(waiter["call"], "gloo:wait_buckets");
    let place = format!("train ({}), in region backward", line("the backward pass"));
    assert_eq!(waiter["where"], place);
}

#[test]
fn nor_are_those_whose_peer_has_left() {
    let Some(status) = last_status("exit") else { return };
    assert_eq!(ruling(&status), json!(["died", [1]]), "{status:#}");
    let Some(status) = last_status("crash") else { return };
    assert_eq!(ruling(&status), json!(["died", [1]]), "{status:#}");
    let raised = format!("KeyError in read ({})", line("the raise"));
    assert_eq!(status["ranks"][1]["exception"], raised);
}

#[test]
fn nor_are_they_if_that_peer_outlives_them() {
    let Some(status) = last_status("caught") else { return };
    assert_eq!(ruling(&status), json!(["absent", [1]]), "{status:#}");
}

/// Each rank sends heartbeats through the store, one has a helper, and the culprit has handled an exception.
#[test]
fn what_goes_on_beside_a_hang_does_not_hide_it() {
    let Some(torch) = Torch::find() else { return };
    let planted = Planted::launch(torch.job(), torch.launch(3, &["hangs.py", "recovered"]));
    planted.wait_until(|status| {
        let culprit = &status["ranks"][1];
        ruling(status) == json!(["absent", [1]])
            && status["worlds"] == 2
            && culprit["path"].to_string().contains("upload")
            && culprit["exception"].is_null()
    });
}

#[test]
fn an_exception_leads_into_a_barrier() {
    let raised =
        format!("Rank 1 raised KeyError in read ({}). Its handler has not", line("the raise"));
    let barrier = "gloo:barrier #1 on process group \"side\"";
    assert_hang("finally", json!(["deadlock", [1]]), &[&raised, barrier, "because rank 1 raised"]);
}

#[test]
fn a_thread_keeps_a_failed_rank_alive() {
    let raised =
        format!("Rank 1 raised KeyError in read ({}). Nothing caught it.", line("the raise"));
    assert_hang("thread", json!(["absent", [1]]), &[&raised, "on process group \"default_pg\""]);
}

#[test]
fn a_rank_waits_for_a_key_that_nobody_is_free_to_set() {
    let words = format!("shard\" at {}", line("the key"));
    assert_hang("store", json!(["absent", [2]]), &["Last seen in store:get of key", &words]);
}

#[test]
fn ranks_wait_for_a_key_that_only_one_can_set() {
    assert_hang("setter", json!(["absent", [0]]), &["never set key", "> upload"]);
}
