//! `--gpu`, `--counters` and metrics on ROCm, against stand-ins for its libraries.

use std::fmt::Write;
use std::fs;

use rankscope_format::activity::{CopyKind, Kernel};
use rankscope_rig::job::{Job, RECORDING, binary, eventually, program};
use rankscope_rig::report::columns;
use rankscope_testkit::tools;
use serde_json::Value;

use crate::doctor::doctor;
use crate::kernels::Recorded;

const HIP: &str = "libamdhip64.so.7";
const SDK: &str = "librocprofiler-sdk.so";
/// As pip's wheels have it, without a link to it.
const SMI: &str = "libamd_smi.so.26";
const RCCL: &str = "librccl.so.1";
/// One version for each layout.
const VERSIONS: [u32; 2] = [500, 10_000];
const SCALE: &str = "symbol 1 _Z5scalePf.kd\n";
const LAUNCH: &str = "kernel 1 on 5 queue 777 from 100 to 350 threads 1000 by 256\n";

struct Rocm {
    job: Job,
}

impl Rocm {
    fn without_sdk() -> Self {
        let rocm = Self { job: Job::new() };
        rocm.library("hip.c", HIP, &[]);
        rocm.library("smi.c", SMI, &["-DPOWER_IS_WIDE=1"]);
        rocm
    }

    fn new(version: u32) -> Self {
        let rocm = Self::without_sdk();
        rocm.library("sdk.c", SDK, &[&format!("-DVERSION={version}")]);
        rocm
    }

    fn library(&self, source: &str, name: &str, flags: &[&str]) {
        let soname = format!("-Wl,-soname,{name}");
        let built = self.build(source, &[&["-shared", "-fPIC", &soname], flags].concat());
        fs::rename(built, self.job.path(name)).unwrap();
    }

    fn build(&self, source: &str, flags: &[&str]) -> std::path::PathBuf {
        self.job.compile(
            "cc",
            &format!("rocm/{source}"),
            &[flags, &["-Wl,-rpath,$ORIGIN"]].concat(),
        )
    }

    fn prepare(&self, script: &str) {
        self.build("replay.c", &[HIP]);
        fs::write(self.job.path("script"), script).unwrap();
    }

    /// Returns what the job printed.
    fn replay(&self, options: &[&str], script: &str) -> String {
        self.prepare(script);
        self.job.record(options, &["./replay"]).expect_success().stdout
    }

    /// Runs a script that awaits the file `go`, and makes that file once the recording has a kernel.
    fn replay_until_recorded(&self, script: &str) {
        self.prepare(script);
        let mut job =
            self.job.start(&[binary(), "run", "-o", RECORDING, "--gpu", "--", "./replay"]);
        let report = || self.job.execute(&[binary(), "report", RECORDING]).stdout;
        eventually("the kernel is in the log", || report().contains("scale").then_some(()));
        fs::write(self.job.path("go"), "").unwrap();
        job.wait().unwrap();
    }

    fn rows(&self, table: &str, keys: &str) -> Vec<String> {
        columns(&self.job.json()[table], keys)
    }
}

#[test]
fn kernels_copies_and_calls_in_both_layouts() {
    for version in VERSIONS {
        let mut rocm = Rocm::new(version);
        rocm.job.set("ROCR_VISIBLE_DEVICES", "4,5").set("HIP_VISIBLE_DEVICES", "1");
        let copies = "copy 64 way 2 agent 1 to 105\ncopy 32 way 4 agent 105 to 104\n";
        rocm.replay(&["--gpu"], &[SCALE, LAUNCH, copies].concat());

        let recorded = Recorded::in_recording_of(&rocm.job);
        let [kernel] = recorded.kernels[..] else { panic!("{:?}", recorded.kernels) };
        let (grid, block) = ([4, 1, 1], [256, 1, 1]);
        assert_eq!(
            kernel,
            Kernel { duration: 250, device: 0, stream: 1, grid, block, registers: 24, ..kernel }
        );
        assert_eq!(recorded.name(kernel.name), "_Z5scalePf");
        assert_eq!(recorded.cause(kernel.correlation, kernel.start), "hipLaunchKernel");
        let copies =
            Vec::from_iter(recorded.copies.iter().map(|it| (it.kind, it.bytes, it.device)));
        assert_eq!(copies, [(CopyKind::HostToDevice, 64, 0), (CopyKind::BetweenDevices, 32, 0)]);

        let now = nix::time::clock_gettime(nix::time::ClockId::CLOCK_MONOTONIC).unwrap();
        assert!(u128::from(kernel.start.0) < std::time::Duration::from(now).as_nanos());
        let report = rocm.job.report();
        assert_eq!(report.warnings, [""; 0]);
        assert_eq!(recorded.calls[0].thread, report.ranks[0].pid);
    }
}

#[test]
fn the_sdk_is_left_alone_without_the_option() {
    let rocm = Rocm::new(10_000);
    assert_eq!(rocm.replay(&[], SCALE), "");
    assert!(rocm.replay(&["--gpu"], SCALE).contains("the SDK has started"));
}

#[test]
fn a_job_survives_an_sdk_that_is_missing_or_unknown() {
    for (rocm, words) in [
        (Rocm::without_sdk(), "install rocprofiler-sdk"),
        (Rocm::new(400), "and not 0.4.0"),
        (Rocm::new(20_100), "and not 2.1.0"),
    ] {
        rocm.replay(&["--gpu"], &[SCALE, LAUNCH].concat());
        rocm.job.report().assert_warns_of(words);
        assert_eq!(rocm.rows("kernels", "name"), [""; 0]);
    }
}

#[test]
fn only_the_process_that_uses_a_gpu_is_recorded() {
    let rocm = Rocm::new(10_000);
    rocm.replay(&["--gpu"], &["fork\n", SCALE, LAUNCH].concat());
    rocm.job.assert_files_of(1);
    assert_eq!(rocm.rows("kernels", "name count"), ["scale(float*) 1"]);
}

#[test]
fn a_kill_keeps_finished_kernels_and_the_count_of_dropped_ones() {
    let rocm = Rocm::new(10_000);
    rocm.replay_until_recorded(&[SCALE, "drop 7\n", LAUNCH, "await go\nkill\n"].concat());
    assert_eq!(rocm.rows("kernels", "name count"), ["scale(float*) 1"]);
    assert_eq!(rocm.rows("ranks", "lost_events end"), ["7 unfinished"]);
}

#[test]
fn a_real_trace_gets_its_known_answers() {
    let Some(sample) = tools::sample("tracelens/908_results.json.gz") else { return };
    let text = Job::new().execute(&["gzip".as_ref(), "-dc".as_ref(), sample.as_os_str()]).stdout;
    let trace = &text.parse::<Value>().unwrap()["rocprofiler-sdk-tool"][0];
    let mut script = String::new();
    for symbol in trace["kernel_symbols"].as_array().unwrap() {
        let name = symbol["kernel_name"].as_str().unwrap();
        writeln!(script, "symbol {} {name}", symbol["kernel_id"]).unwrap();
    }
    let dispatches = trace["buffer_records"]["kernel_dispatch"].as_array().unwrap();
    let time = |dispatch: &Value, name| dispatch[name].as_u64().unwrap();
    let first = dispatches.iter().map(|it| time(it, "start_timestamp")).min().unwrap();
    for dispatch in dispatches {
        let [start, end] =
            ["start_timestamp", "end_timestamp"].map(|it| time(dispatch, it) - first);
        let info = &dispatch["dispatch_info"];
        let mut agents = trace["agents"].as_array().unwrap().iter();
        let gpu = &agents.find(|it| it["id"] == info["agent_id"]).unwrap()["logical_node_type_id"];
        let (kernel, queue) = (&info["kernel_id"], &info["queue_id"]["handle"]);
        let (grid, group) = (&info["grid_size"]["x"], &info["workgroup_size"]["x"]);
        writeln!(
            script,
            "kernel {kernel} on {gpu} queue {queue} from {start} to {end} threads {grid} by {group}"
        )
        .unwrap();
    }

    for version in VERSIONS {
        let rocm = Rocm::new(version);
        rocm.replay(&["--gpu"], &script);
        let report = rocm.job.json();
        let totals = |part: &str| {
            let rows = report["kernels"].as_array().unwrap().iter();
            let rows = rows.filter(|row| row["name"].as_str().unwrap().contains(part));
            ["count", "time_ns"]
                .map(|key| rows.clone().map(|row| row[key].as_u64().unwrap()).sum::<u64>())
        };
        assert_eq!(
            [totals(""), totals("ncclDevKernel")],
            [[43_915, 4_441_741_378], [1_310, 4_158_756_678]]
        );
    }
}

#[test]
fn counters_are_summed_take_turns_and_spare_rccl() {
    for version in VERSIONS {
        let rocm = Rocm::new(version);
        let rccl =
            "symbol 2 rccl_main_kernel.kd\nkernel 2 on 5 queue 1 from 1 to 2 threads 1 by 1\n";
        let names = "SQ_WAVES,SQ_CYCLES,OccupancyPercent,SQ_WAFFLES";
        let script = [SCALE, rccl, &LAUNCH.repeat(9), "await stopped\n"].concat();
        rocm.replay(&["--counters", names, "--counter-dispatches", "1-3"], &script);
        assert_eq!(
            rocm.rows("counters", "kernel name dispatches sum"),
            [
                "scale(float*) OccupancyPercent 2 25.0",
                "scale(float*) SQ_CYCLES 1 4000",
                "scale(float*) SQ_WAVES 2 8000"
            ]
        );
        let sql = "SELECT name, kernel, dispatch, device, stream, thread = pid, end_ns - c.start_ns, value, integer_value
            FROM counters c JOIN ranks USING (rank) WHERE dispatch = 1 ORDER BY name";
        let rows =
            rocm.job.execute(&[binary(), "query", RECORDING, "--csv", sql]).expect_success().stdout;
        assert_eq!(
            Vec::from_iter(rows.lines().skip(1)),
            [
                "OccupancyPercent,scale(float*),1,5,2,1,250,12.5,",
                "SQ_WAVES,scale(float*),1,5,2,1,250,4000.0,4000"
            ]
        );
        let report = rocm.job.report();
        for words in ["no counter 'SQ_WAFFLES'", "2 passes", "1 of communication kernels"] {
            report.assert_warns_of(words);
        }
    }
}

#[test]
fn a_counter_without_a_value_is_named() {
    let rocm = Rocm::new(10_000);
    rocm.replay(
        &["--counters", "SQ_WAVES,GRBM_COUNT"],
        &[SCALE, LAUNCH, "omit 2\n", LAUNCH].concat(),
    );
    assert_eq!(rocm.rows("counters", "name dispatches"), ["GRBM_COUNT 1", "SQ_WAVES 2"]);
    rocm.job.report().assert_warns_of("no GRBM_COUNT for some kernels");
}

#[test]
fn a_wheels_sdk_is_found_and_a_missing_amd_smi_is_named() {
    let rocm = Rocm::without_sdk();
    // The real runtime also takes an SDK that is loaded already.
    rocm.library("sdk.c", SDK, &["-DVERSION=10000"]);
    fs::rename(rocm.job.path(SDK), rocm.job.path(format!("{SDK}.1"))).unwrap();
    fs::remove_file(rocm.job.path(SMI)).unwrap();
    rocm.prepare(&[SCALE, LAUNCH, "await go\n"].concat());
    let mut job = rocm.job.start(&[binary(), "run", "-o", RECORDING, "--gpu", "--", "./replay"]);
    eventually("the report has the kernel, and names the library", || {
        let report = rocm.job.execute(&[binary(), "report", RECORDING, "--json"]).stdout;
        ["scale(float*)", "not sampled: libamd_smi.so"]
            .iter()
            .all(|it| report.contains(it))
            .then_some(())
    });
    fs::write(rocm.job.path("go"), "").unwrap();
    job.wait().unwrap();
}

#[test]
fn rccl_counts_once_however_it_is_reached_and_its_kernels_are_labelled() {
    let rccl = program("rocm/rccl.c");
    // With optimisation, a public function jumps to its slot and leaves no frame.
    for (optimisation, linking) in [
        ("-O0", &[RCCL][..]),
        ("-O2", &[RCCL]),
        ("-O0", &["-DHIDDEN"]),
        ("-O2", &["-DHIDDEN"]),
        ("-O0", &[rccl.to_str().unwrap(), HIP]),
    ] {
        let rocm = Rocm::new(10_000);
        rocm.library("rccl.c", RCCL, &[optimisation, HIP, "-Wl,--default-symver"]);
        rocm.build("exchange.c", linking);
        rocm.job.record(&["--gpu", "--skip", "ncclGetUniqueId"], &["./exchange"]).expect_success();
        assert_eq!(
            rocm.rows("calls", "name count bytes_sent"),
            [
                "ncclAllReduce 2 12000",
                "ncclAlltoAll 1 8",
                "ncclCommInitRank 1 0",
                "ncclGroupEnd 1 0",
                "ncclGroupStart 1 0",
                "ncclRecv 3 0",
                "ncclSend 3 30"
            ],
            "{linking:?}"
        );
        let is_static = linking.len() > 1;
        let sites = rocm.rows("sites", "where");
        assert!(is_static || sites.iter().all(|site| site.contains("exchange.c")), "{sites:?}");

        let kernels = Recorded::in_recording_of(&rocm.job).kernels;
        assert_eq!(Vec::from_iter(kernels.iter().map(|it| it.bytes)), [4000, 8000, 30, 8]);
        let generic = "ncclDevKernel_Generic(ncclDevComm*, unsigned long)";
        assert_eq!(
            rocm.rows("kernels", "name count"),
            ["[AllReduce] 2", "[AllToAll] 1", "[Send+Recv] 1"].map(|it| format!("{generic} {it}"))
        );
        assert_eq!(rocm.rows("gpus", "compute_ns communication_ns"), ["0 10"]);
    }
}

#[test]
fn metrics_come_from_amd_smi_without_the_sdk() {
    for layout in ["-DPOWER_IS_WIDE=0", "-DPOWER_IS_WIDE=1"] {
        let rocm = Rocm::without_sdk();
        rocm.library("smi.c", SMI, &[layout]);
        rocm.library("rccl.c", RCCL, &[HIP]);
        rocm.build("exchange.c", &[RCCL]);
        rocm.job.record(&[], &["./exchange", "sampled twice"]).expect_success();
        let rows = rocm.rows("metrics", "name device max");
        assert_eq!(
            Vec::from_iter(rows.iter().filter(|row| row.starts_with("gpu"))),
            [
                "gpu_core_clock 1 2100",
                "gpu_memory 1 21474836480",
                "gpu_power 1 540000",
                "gpu_temperature 1 61",
                "gpu_utilisation 1 93"
            ]
        );
    }
}

#[test]
fn the_doctor_knows_rocm_and_says_that_it_has_not_run_on_hardware() {
    for (version, status, words) in
        [(600, "ok", "rocprofiler-sdk 0.6.0"), (400, "problem", "and not 0.4.0")]
    {
        let mut rocm = Rocm::new(version);
        fs::copy(rocm.job.path(SDK), rocm.job.path(format!("{SDK}.0"))).unwrap();
        let folder = rocm.job.path("");
        let answer = doctor(rocm.job.set("LD_LIBRARY_PATH", folder), &[]);
        answer.assert_has("rocm", status, words);
        answer.assert_has("rocm", "ok", "AMD SMI");
        answer.assert_has("rocm", "limited", "never on an AMD GPU");
    }
}
