//! The tables, as Parquet and SQLite and through `query`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rankscope_rig::job::{Job, Outcome, RECORDING, binary, in_project};
use rankscope_rig::mpi::{Mpi, OWN_NETWORK};
use rankscope_simulator::patterns::{self, Exchange};
use rankscope_simulator::{self as simulator, Delay, MILLISECOND, Machine, SECOND};
use rankscope_testkit::tools;
use serde_json::{Value, json};

use crate::viewer::export;

/// Twelve ranks on six hosts, whose clocks are seconds apart and drift.
pub fn on_six_hosts() -> Job {
    let program = patterns::halo(&[3, 4], MILLISECOND, 4096, Exchange::Waitall)
        .then(patterns::all_reduce(12, MILLISECOND, 8))
        .then(patterns::broadcast_and_reduce(12, 3, MILLISECOND, 64));
    let machine = Machine {
        ranks_a_host: 2,
        noise: 0.05,
        clock_error: SECOND,
        drift_ppm: 100,
        ..Machine::default()
    };
    let mut job = Job::new();
    job.set("XDG_CACHE_HOME", job.path("cache"));
    let delays = vec![Delay::of(7, 0.5)];
    simulator::Job { machine, delays, ..simulator::Job::new(program, 40) }
        .record(&job.path(RECORDING))
        .unwrap();
    job
}

fn parquet(job: &Job, options: &[&str]) -> Outcome {
    export(job, &[&["--format", "parquet"], options].concat()).expect_success()
}

/// Returns the waiting that both have found.
fn assert_analyses_fit_the_report(job: &mut Job, folders: &[&str]) -> Option<u64> {
    fs::write(job.path("report.json"), job.report_text(&["--json"])).unwrap();
    let [python, script] = [tools::python()?, in_project("crates/cli/tests/export/analyses.py")];
    let command = [&[python.to_str()?, script.to_str()?, "report.json"], folders].concat();
    job.set("PYTHONPATH", in_project("python"))
        .execute(&command)
        .expect_success()
        .stdout
        .trim()
        .parse()
        .ok()
}

/// Every row of every table, in a fixed order, without the columns that shards leave empty.
fn contents(job: &Job, folder: &str) -> Option<String> {
    let columns = "SELECT COLUMNS(lambda c: c NOT IN ('waiting_ns', 'transfer_ns', 'waited_for'))";
    let script = format!(
        "import duckdb, os\nfor table in sorted(os.listdir('{folder}')):\n  \
         if table[0] != '.': print(table, duckdb.sql(f\"{columns} FROM '{folder}/{{table}}/*.parquet' ORDER BY ALL\").fetchall())"
    );
    Some(job.execute(&[tools::python()?.to_str()?, "-c", &script]).expect_success().stdout)
}

fn query(job: &Job, arguments: &[&str]) -> Outcome {
    job.execute(&[&[binary(), "query"], arguments].concat())
}

pub fn rows(job: &Job, sql: &str) -> Value {
    query(job, &[RECORDING, sql, "--json"]).expect_success().stdout.parse().unwrap()
}

#[test]
fn duckdb_gets_the_reports_numbers_for_real_programs() {
    let Some(mpi) = Mpi::openmpi() else { return };
    for (source, ranks) in [
        ("blocking.c", 2),
        ("nonblocking.c", 3),
        ("persistent.c", 2),
        ("polls.c", 2),
        ("collectives.c", 3),
        ("communicators.c", 4),
    ] {
        let mut job = mpi.record(source, &[], ranks);
        parquet(&job, &["-o", "tables"]);
        assert_analyses_fit_the_report(&mut job, &["tables"]);
    }
}

#[test]
fn spark_with_two_executors_gets_the_reports_numbers_from_shards() {
    let Some((python, _)) = tools::python().zip(tools::require("java")) else { return };
    let mut job = on_six_hosts();
    for shard in ["0/3", "1/3", "2/3"] {
        parquet(&job, &["-o", "tables", "--shard", shard]);
    }
    job.run_inside(OWN_NETWORK);
    job.set("PYTHONPATH", in_project("python"))
        .set("SPARK_LOCAL_IP", "127.0.0.1")
        .set("SPARK_LOCAL_HOSTNAME", "localhost");
    // Short-lived JVMs spend most of their time in the optimising compiler.
    job.set("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC");
    let both_executors =
        "--conf spark.scheduler.minRegisteredResourcesRatio=1 --conf spark.cores.max=2";
    let small = "--conf spark.ui.enabled=false --conf spark.sql.shuffle.partitions=4";
    job.set("PYSPARK_SUBMIT_ARGS", format!("{both_executors} {small} pyspark-shell"));
    let runner = "-m rankscope.spark tables profile traffic collective_waits -o results --master local-cluster[2,1,1024]";
    job.execute(&Vec::from_iter([python.to_str().unwrap()].into_iter().chain(runner.split(' '))))
        .expect_success();
    let waiting = assert_analyses_fit_the_report(&mut job, &["tables", "results"]).unwrap();
    assert!(waiting > 100 * MILLISECOND, "{waiting}");
}

#[test]
fn shards_add_up_to_the_whole_in_any_order_and_replace_an_earlier_export() {
    let mut job = on_six_hosts();
    parquet(&job, &["-o", "tables"]);
    let Some(whole) = contents(&job, "tables") else { return };
    assert!(whole.contains("'MPI_Waitall'") && whole.contains("kernels []"));
    for shard in ["3/5", "0/5", "4/5", "1/5", "2/5", "3/5"] {
        parquet(&job, &["-o", "tables", "--shard", shard]);
    }
    assert!(contents(&job, "tables").unwrap() == whole);

    // There are more of these than ranks, and they all start at once.
    job.set("SLURM_STEP_NUM_TASKS", "14");
    let each = format!(
        "SLURM_PROCID=$rank {rankscope} export {RECORDING} --format parquet -o tables",
        rankscope = binary()
    );
    let said = job
        .execute(&["sh", "-c", &format!("for rank in $(seq 0 13); do {each} & done; wait")])
        .stderr;
    assert_eq!(said.matches("as shard").count(), 14, "{said}");
    assert!(contents(&job, "tables").unwrap() == whole);
}

#[test]
fn a_query_gets_the_reports_numbers_and_loads_once() {
    let job = on_six_hosts();
    let profile = fs::read_to_string(in_project("python/rankscope/sql/profile.sql")).unwrap();
    let (found, report) = (rows(&job, &profile), job.json());
    for (found, known) in found.as_array().unwrap().iter().zip(report["calls"].as_array().unwrap())
    {
        assert!(
            found.as_object().unwrap().iter().all(|(key, value)| known[key] == *value),
            "{found} {known}"
        );
    }
    assert_eq!(found.as_array().unwrap().len(), report["calls"].as_array().unwrap().len());

    let kept = || {
        let files = job.path("cache/rankscope/queries").read_dir().unwrap();
        Vec::from_iter(files.map(|file| file.unwrap().metadata().unwrap().ino()))
    };
    let first = kept();
    assert_eq!(rows(&job, "SELECT count(*) AS ranks FROM ranks"), json!([{ "ranks": 12 }]));
    assert_eq!((first.len(), &first), (1, &kept()));

    job.logs().into_values().next().unwrap().iter().for_each(|log| fs::remove_file(log).unwrap());
    let again = query(&job, &["SELECT count(*) FROM ranks", "--csv"]).expect_success();
    assert_eq!((&*again.stdout, kept().len()), ("count(*)\n11\n", 1));
    assert!(again.stderr.contains("warning: "), "{}", again.stderr);
}

#[test]
fn a_query_keeps_text_as_text_and_explains_its_mistakes() {
    let job = on_six_hosts();
    let odd = "SELECT '=1+1' AS a, char(27, 10) || '\"' AS b, NULL AS c, 0.5 AS d";
    assert_eq!(rows(&job, odd), json!([{ "a": "=1+1", "b": "\x1b\n\"", "c": null, "d": 0.5 }]));
    assert_eq!(rows(&job, "SELECT * FROM kernels"), json!([]));
    assert_eq!(query(&job, &[odd, "--csv"]).stdout, "a,b,c,d\n'=1+1,\"\\u{1b}\n\"\"\",,0.5\n");
    assert!(query(&job, &[odd]).stdout.contains(r#"=1+1  \u{1b}\n""#));

    for (sql, code, words) in [
        ("SELECT nme FROM calls", 1, "calls has rank, thread"),
        ("SELECT * FROM cals", 1, "the tables are ranks, calls"),
        ("DELETE FROM calls", 1, "only reads"),
        ("SELECT 1; SELECT 2", 1, "several statements"),
        (RECORDING, 2, "there is no query"),
    ] {
        let outcome = query(&job, &[sql]);
        assert!(
            outcome.code == Some(code) && outcome.stderr.contains(words),
            "{sql}: {}",
            outcome.stderr
        );
    }
}

#[test]
fn the_database_has_the_same_rows_as_the_parquet_files() {
    let Some((job, python)) = crate::record("timeline.c").zip(tools::python()) else { return };
    parquet(&job, &["-o", "tables"]);
    export(&job, &["--format", "sqlite", "-o", "file:job.db"]).expect_success();
    let script = "import duckdb, os, sqlite3
database = sqlite3.connect('./file:job.db')
assert database.execute('PRAGMA integrity_check').fetchall() == [('ok',)]
for table in os.listdir('tables'):
    rows = database.execute(f'SELECT * FROM {table}').fetchall()
    assert rows == duckdb.sql(f\"FROM 'tables/{table}/*.parquet'\").fetchall(), table
    assert rows or table != 'calls'
database.execute('CREATE INDEX by_name ON calls (name)').execute('INSERT INTO calls (rank) VALUES (9)')";
    job.execute(&[python.to_str().unwrap(), "-c", script]).expect_success();
}

#[test]
fn one_core_is_enough() {
    let mut job = on_six_hosts();
    job.set("RAYON_NUM_THREADS", "1");
    for format in ["perfetto", "parquet", "sqlite", "prometheus"] {
        export(&job, &["--format", format, "-o", format]).expect_success();
    }
    job.report_text(&["--html", "page.html"]);
    job.execute(&[binary(), "diff", RECORDING, RECORDING]).expect_success();
}
