//! `--gpu`, against a stand-in CUPTI that replays a real one's records, and NVTX's real header.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use rankscope_format::activity::{Activity, CopyKind, Kernel, MemoryCopy, RuntimeCall};
use rankscope_format::definition::Thread;
use rankscope_format::event::NameId;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Ledger, Observer, Region};
use rankscope_rig::job::{Job, RECORDING, program};
use rankscope_testkit::tools;
use rankscope_trace::Recording;

pub const DRIVER: &str = "libcuda.so.1";
pub const CUPTI: &str = "libcupti.so.13";
const WITH_CUPTI: &[&str] = &["--gpu", "--cupti", CUPTI];
/// In `known` of xtask/gpu/kernels.cu.
const KNOWN_KERNELS: usize = 9;

pub struct Gpu {
    pub job: Job,
    headers: String,
}

impl Gpu {
    fn without_libraries() -> Option<Self> {
        let headers =
            format!("-I{}", tools::in_wheel("nvidia/cu13/include/cupti.h")?.parent()?.display());
        Some(Self { job: Job::new(), headers })
    }

    pub fn new() -> Option<Self> {
        let gpu = Self::without_libraries()?;
        let capture = format!("-DCAPTURE={:?}", program("cuda/known.cupti"));
        gpu.library("driver.c", DRIVER, &[]);
        // The real one's symbols have versions, and ours must stand in for them all the same.
        gpu.library("cupti.c", CUPTI, &[&capture, DRIVER, "-Wl,--default-symver,-Bsymbolic"]);
        Some(gpu)
    }

    fn library(&self, source: &str, name: &str, flags: &[&str]) {
        let soname = format!("-Wl,-soname,{name}");
        let built = self.build(source, &[&["-shared", "-fPIC", &soname], flags].concat());
        fs::rename(built, self.job.path(name)).unwrap();
    }

    pub fn build(&self, source: &str, flags: &[&str]) -> PathBuf {
        let flags = [&[&self.headers, "-Wl,-rpath,$ORIGIN"], flags].concat();
        self.job.compile("cc", &format!("cuda/{source}"), &flags)
    }

    /// Records `deeds.c`, which must end well unless it is told not to. Returns what it printed.
    fn record(&self, options: &[&str], deeds: &str) -> String {
        self.build("deeds.c", &[DRIVER]);
        let command = Vec::from_iter(["./deeds"].into_iter().chain(deeds.split(' ')));
        let outcome = self.job.record(options, &command);
        assert_eq!(outcome.succeeded(), !deeds.ends_with("kill"), "{}", outcome.stderr);
        outcome.stdout
    }

    fn recorded(&self) -> Recorded {
        Recorded::in_recording_of(&self.job)
    }

    #[track_caller]
    fn assert_warns(&self, expected: &[&str]) {
        let warnings = self.job.report().warnings;
        let [warning] = &warnings[..] else { panic!("not one warning: {warnings:#?}") };
        assert!(expected.iter().all(|words| warning.contains(words)), "{warning}");
    }
}

#[derive(Default)]
pub struct Recorded {
    pub kernels: Vec<Kernel>,
    pub copies: Vec<MemoryCopy>,
    pub calls: Vec<RuntimeCall>,
    regions: Vec<Region>,
    ledger: Ledger,
}

impl Observer for Recorded {
    fn activity(&mut self, _: &Thread, _: LocalTime, activity: &Activity) {
        match *activity {
            Activity::Kernel(kernel) => self.kernels.push(kernel),
            Activity::MemoryCopy(copy) => self.copies.push(copy),
            Activity::RuntimeCall(call) => self.calls.push(call),
            _ => {}
        }
    }

    fn region(&mut self, region: &Region, _: LocalTime) {
        self.regions.push(*region);
    }
}

impl Recorded {
    pub fn in_recording_of(job: &Job) -> Self {
        let recording = Recording::open(&job.path(RECORDING)).unwrap();
        let [rank] = &recording.worlds.last().unwrap().ranks[..] else { panic!("not one rank") };
        let mut recorded = Recorded::default();
        recorded.ledger = rank.read(&mut recorded).ledger;
        recorded
    }

    pub fn name(&self, id: NameId) -> &str {
        self.ledger.definitions.name(id)
    }

    /// The call that asked for some work, which cannot have begun after it.
    pub fn cause(&self, correlation: u64, start: LocalTime) -> &str {
        let call = self.calls.iter().find(|call| call.correlation == correlation).unwrap();
        assert!((call.start..call.start + 10_000_000).contains(&start), "{call:?}");
        self.name(call.name)
    }
}

#[test]
fn known_work_is_recorded_as_it_was_launched() {
    let Some(gpu) = Gpu::new() else { return };
    let printed = gpu.record(WITH_CUPTI, "work clock peer-copy clock");
    let recorded = gpu.recorded();
    assert_eq!(gpu.job.report().warnings, [""; 0]);

    let launch = |it: &Kernel| {
        let cause = recorded.cause(it.correlation, it.start);
        (recorded.name(it.name), cause, it.grid, it.block, it.shared_memory, it.graph != 0)
    };
    let mut expected = vec![
        ("_Z7reverseIfEvPT_", "cudaLaunchKernel", [5, 3, 2], [32, 4, 2], 1024 + 512, false),
        ("spin", "cudaLaunchKernel", [1; 3], [1; 3], 0, false),
        ("empty", "cuLaunchKernel", [7, 1, 1], [64, 1, 1], 0, false),
    ];
    expected.extend([("empty", "cudaGraphLaunch", [1; 3], [1; 3], 0, true); 6]);
    assert_eq!(Vec::from_iter(recorded.kernels.iter().map(launch)), expected);
    let [reverse, spin, empty, ..] = recorded.kernels[..] else { unreachable!() };
    assert!(reverse.stream == empty.stream && reverse.stream != spin.stream);
    assert!((2_000_000..2_100_000).contains(&spin.duration) && spin.registers >= 8, "{spin:?}");

    let (peer, copies) = recorded.copies.split_last().unwrap();
    let copy = |it: &MemoryCopy| (it.kind, it.bytes, recorded.cause(it.correlation, it.start));
    let mut expected = vec![
        (CopyKind::HostToDevice, 4096, "cudaMemcpyAsync"),
        (CopyKind::Memset, 3000, "cudaMemsetAsync"),
        (CopyKind::WithinDevice, 2048, "cudaMemcpyAsync"),
        (CopyKind::DeviceToHost, 1024, "cudaMemcpyAsync"),
    ];
    expected.extend([(CopyKind::Memset, 100, "cudaGraphLaunch"); 3]);
    assert_eq!(Vec::from_iter(copies.iter().map(copy)), expected);
    assert!(copies.iter().all(|copy| copy.stream == reverse.stream));
    let figures = (peer.kind, peer.device, peer.bytes, peer.duration);
    assert_eq!(figures, (CopyKind::BetweenDevices, 1, 512, 900));
    let clock = Vec::from_iter(printed.lines().map(|line| line.parse::<u64>().unwrap()));
    let slack = 1_000_000;
    assert!((clock[0] - slack..clock[1] + slack).contains(&peer.start.0), "{peer:?} at {clock:?}");

    let called =
        |name| recorded.calls.iter().filter(|call| recorded.name(call.name) == name).count();
    let names = [
        "cuDeviceGetCount",
        "cudaMalloc",
        "cudaGraphLaunch",
        "cudaGetLastError",
        "cuKernelGetName",
    ];
    assert_eq!(names.map(called), [1, 2, 3, 0, 0]);
    let failed = recorded.calls.iter().filter(|call| call.result != 0);
    let failed = Vec::from_iter(failed.map(|call| (recorded.name(call.name), call.result)));
    assert_eq!(failed, [("cudaSetDevice", 101)]);
    let device = &recorded.ledger.definitions.devices[&1];
    assert_eq!(device.name, "Stand-in 1");
    assert_eq!(device.uuid, "GPU-01020304-0506-0708-090a-0b0c0d0e0f10");
}

#[test]
fn a_kill_keeps_the_complete_records_in_buffers_that_cupti_holds() {
    let Some(gpu) = Gpu::new() else { return };
    gpu.record(WITH_CUPTI, "spin work await-flush kill");
    assert_eq!(gpu.recorded().kernels.len(), 2 * KNOWN_KERNELS - 1);
    assert!(gpu.job.report().warnings.iter().any(|warning| warning.contains("last second")));
}

#[test]
fn a_long_kernel_and_those_around_it_are_recorded_once() {
    let Some(gpu) = Gpu::new() else { return };
    gpu.record(WITH_CUPTI, "spin await-flush end-spin await-flush work work");
    let recorded = gpu.recorded();
    let mut times_seen = BTreeMap::<_, u32>::new();
    let kernels =
        recorded.kernels.iter().map(|kernel| (kernel.correlation, kernel.duration, kernel.start));
    for record in kernels.chain(recorded.calls.iter().map(|call| (call.correlation, 0, call.start)))
    {
        *times_seen.entry(record).or_default() += 1;
    }
    assert_eq!(recorded.kernels.len(), 3 * KNOWN_KERNELS);
    assert!(times_seen.values().all(|&times| times == 3), "{times_seen:?}");
    assert_eq!(gpu.job.report().warnings, [""; 0]);
}

#[test]
fn dropped_and_unfinished_records_are_counted() {
    let Some(gpu) = Gpu::new() else { return };
    gpu.record(WITH_CUPTI, "spin drop");
    assert_eq!(gpu.recorded().kernels.len(), KNOWN_KERNELS - 1);
    assert_eq!(gpu.job.report().ranks[0].lost_events, 7 + 1);
}

#[test]
fn only_a_process_that_gives_the_gpu_work_has_a_log() {
    let Some(gpu) = Gpu::new() else { return };
    gpu.record(WITH_CUPTI, "queries");
    gpu.record(&[], "work");
    gpu.job.assert_files_of(0);
    gpu.record(WITH_CUPTI, "work fork work");
    gpu.job.assert_files_of(1);
    assert_eq!(gpu.recorded().kernels.len(), 2 * KNOWN_KERNELS);
}

#[test]
fn cupti_is_found_beside_the_jobs_cuda() {
    let Some(gpu) = Gpu::new() else { return };
    let folder = |name: &str| gpu.job.path("nvidia").join(name).join("lib");
    gpu.library("driver.c", "libcudart.so.13", &[]);
    for (library, package) in [("libcudart.so.13", "cuda_runtime"), (CUPTI, "cuda_cupti")] {
        fs::create_dir_all(folder(package)).unwrap();
        fs::rename(gpu.job.path(library), folder(package).join(library)).unwrap();
    }
    let (runtime, search) =
        (folder("cuda_runtime"), "-Wl,--no-as-needed,-rpath,$ORIGIN/nvidia/cuda_runtime/lib");
    let runtime = runtime.join("libcudart.so.13");
    gpu.build("deeds.c", &[DRIVER, search, runtime.to_str().unwrap()]);
    gpu.job.record(&["--gpu"], &["./deeds", "work"]).expect_success();
    let tracer = gpu.recorded().ledger.definitions.gpu_tracer.unwrap();
    assert!(tracer.contains("nvidia/cuda_cupti/lib/libcupti.so.13"), "{tracer}");
}

#[test]
fn the_report_says_why_kernels_were_not_traced() {
    let cases = [
        (&["--gpu"][..], ("DRIVER_VERSION", "11080"), "the loader's path, "),
        (WITH_CUPTI, ("DRIVER_VERSION", "12080"), "the driver is for 12.8"),
        (WITH_CUPTI, ("CUPTI_REFUSES", "1"), "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES"),
    ];
    for (options, (variable, value), reason) in cases {
        let Some(mut gpu) = Gpu::new() else { return };
        gpu.job.set(variable, value);
        gpu.record(options, "work");
        gpu.assert_warns(&["kernels were not traced", reason]);
    }
}

#[test]
fn another_cupti_client_gets_what_it_would_alone() {
    for link in [CUPTI, "-DBY_DLSYM"] {
        for command in [&["./other_tool"][..], &["./other_tool", "first"]] {
            let Some(gpu) = Gpu::new() else { return };
            gpu.build("other_tool.c", &[DRIVER, link]);
            let alone = gpu.job.execute(command).expect_success().stdout;
            assert_eq!(alone, "9 kernels, 0 others, 0 strange buffers, ids 0\n");
            assert_eq!(gpu.job.record(&[], command).expect_success().stdout, alone);
            gpu.job.assert_files_of(0);

            assert_eq!(gpu.job.record(WITH_CUPTI, command).expect_success().stdout, alone);
            let (kept, extent) =
                if command.len() == 1 { (KNOWN_KERNELS, " s only") } else { (0, "not traced") };
            assert_eq!(gpu.recorded().kernels.len(), kept);
            gpu.assert_warns(&[extent, "the program called cuptiActivityRegisterCallbacks"]);
        }
    }
}

#[test]
fn each_caller_reaches_the_cupti_that_it_links() {
    let Some(gpu) = Gpu::without_libraries() else { return };
    gpu.library("two_cuptis.c", "libcupti.so.12", &["-DMAJOR=12", "-Wl,--default-symver"]);
    gpu.library("two_cuptis.c", CUPTI, &["-DMAJOR=13", "-Wl,--default-symver"]);
    gpu.library("two_cuptis.c", "libuser.so", &["-DLIBRARY", "libcupti.so.12"]);
    let program = [gpu.build("two_cuptis.c", &[CUPTI, "libuser.so"])];
    assert_eq!(gpu.job.execute(&program).expect_success().stdout, "13 12\n");
    assert_eq!(gpu.job.record(&[], &program).expect_success().stdout, "13 12\n");
}

#[test]
fn a_file_that_is_not_cupti_is_refused() {
    let job = Job::new();
    fs::write(job.path("notes"), "cuptiGetVersion\0").unwrap();
    for file in ["notes", "/bin/true"] {
        let outcome = job.record(&["--gpu", "--cupti", file], &["true"]);
        assert_eq!(outcome.code, Some(2));
        assert!(outcome.stderr.contains("is not a CUPTI library"), "{}", outcome.stderr);
    }
}

#[test]
fn endless_regions_leave_the_kernels_their_names() {
    let Some(gpu) = Gpu::new() else { return };
    gpu.job.record(WITH_CUPTI, &[gpu.build("many_regions.c", &[DRIVER])]).expect_success();
    gpu.assert_warns(&["more regions and marks than rankscope keeps apart"]);
    let recorded = gpu.recorded();
    assert_eq!(recorded.name(recorded.kernels[1].name), "spin");
    assert_eq!(recorded.ledger.activities.regions.marks.len(), 65_536 + 1);
}

#[test]
fn without_a_gpu_nothing_shows() {
    let job = Job::new();
    let program = job.compile("cc", "cuda/no_cupti.c", &["-fPIC", "-pie"]);
    job.record(&["--gpu"], &[program]).expect_success();
    job.assert_files_of(0);
}

#[test]
fn nvtx_ranges_and_marks_become_regions() {
    let Some(mut gpu) = Gpu::without_libraries() else { return };
    gpu.job.set("CUDA_INJECTION64_PATH", "/opt/libother.so");
    gpu.job.record(&["--gpu"], &[gpu.build("nvtx.c", &[])]).expect_success();
    gpu.assert_warns(&["CUDA_INJECTION64_PATH names another tool, /opt/libother.so"]);

    let recorded = gpu.recorded();
    let regions = recorded.regions.iter().map(|region| (recorded.name(region.name), region.depth));
    let in_order_of_ending = [
        ("inner", Some(2)),
        ("wide é", Some(1)),
        ("across threads", None),
        ("started wide", None),
        ("(unnamed)", None),
        ("outer", Some(0)),
        ("io: read", None),
        ("io: write", None),
    ];
    assert_eq!(Vec::from_iter(regions), in_order_of_ending);
    let marks = recorded.ledger.activities.regions.marks.iter();
    let marks = BTreeMap::from_iter(marks.map(|(&name, &count)| (recorded.name(name), count)));
    assert_eq!(marks, BTreeMap::from([("io: tock", 1), ("tick", 3)]));
}
