//! The node exporter's text, read by Prometheus's own parser.

use std::fs;

use rankscope_rig::job::{Job, RECORDING, binary, eventually};
use rankscope_rig::mpi::Mpi;
use rankscope_testkit::tools;
use serde_json::{Value, json};

/// Each is its name, its labels and its value.
fn series(job: &Job) -> Option<Vec<(String, Value, f64)>> {
    let script = "import json, prometheus_client.parser as parser
families = parser.text_string_to_metric_families(open('job.prom').read())
print(json.dumps([sample[:3] for family in families for sample in family.samples]))";
    serde_json::from_str(
        &job.execute(&[tools::python()?.to_str()?, "-c", script]).expect_success().stdout,
    )
    .ok()
}

#[test]
fn the_totals_are_the_reports_under_any_name() {
    let (job, name) = (crate::tables::on_six_hosts(), "a\"\\\n} 1");
    let report = job.json();
    fs::rename(job.path(RECORDING), job.path(name)).unwrap();
    job.execute(&[binary(), "export", name, "--format", "prometheus", "-o", "job.prom"])
        .expect_success();
    let Some(series) = series(&job) else { return };
    for row in report["calls"].as_array().unwrap() {
        let (rank, host) =
            (&row["rank"], &report["ranks"][row["rank"].as_u64().unwrap() as usize]["host"]);
        let labels = json!({ "recording": name, "rank": rank.to_string(), "host": host, "function": row["name"] });
        for (metric, key, scale) in [
            ("calls_total", "count", 1.0),
            ("call_seconds_total", "time_ns", 1e9),
            ("sent_bytes_total", "bytes_sent", 1.0),
        ] {
            let found =
                series.iter().find(|it| it.0 == format!("rankscope_{metric}") && it.1 == labels);
            assert_eq!((found.unwrap().2 * scale).round(), row[key].as_f64().unwrap());
        }
    }
}

#[test]
fn watching_follows_a_job_into_its_hang_and_ends_with_it() {
    let Some((mpi, _)) = Mpi::openmpi().zip(tools::python()) else { return };
    let job = mpi.job();
    let launch = mpi.launch(4, &[mpi.compile(&job, "hangs.c", &[]), "absent".into()]);
    let run = [binary(), "run", "-o", RECORDING, "--"].map(Into::into).into_iter().chain(launch);
    let mut running = job.start(&Vec::from_iter(run));
    eventually("there is a recording", || {
        job.path(RECORDING).join("rankscope.txt").exists().then_some(())
    });
    let watch = "--format prometheus -o job.prom --watch=100ms --stuck-after 500ms";
    let mut watching = job
        .start(&[&[binary(), "export", RECORDING][..], &Vec::from_iter(watch.split(' '))].concat());

    let ones = |name: &str, label: &str| {
        let all = job.path("job.prom").exists().then(|| series(&job)).flatten().unwrap_or_default();
        Vec::from_iter(
            all.into_iter().filter(|it| it.0 == name && it.2 == 1.0).map(|it| it.1[label].clone()),
        )
    };
    eventually("one rank is blamed", || {
        let is_blamed = ones("rankscope_verdict", "verdict") == ["absent"]
            && ones("rankscope_culprit", "rank").len() == 1;
        (is_blamed && ones("rankscope_running", "rank").len() == 4).then_some(())
    });
    nix::sys::signal::kill(
        nix::unistd::Pid::from_raw(running.id().cast_signed()),
        nix::sys::signal::SIGTERM,
    )
    .unwrap();
    running.wait().unwrap();
    assert!(watching.wait().unwrap().success());
    assert_eq!(ones("rankscope_running", "rank"), [""; 0]);
}
