//! The environment variables through which `rankscope run` instructs the recorder.

/// The recording's folder, as an absolute path. Without it nothing is recorded.
pub const OUTPUT: &str = "RANKSCOPE_OUTPUT";
/// Comma-separated globs: record these functions alone.
pub const ONLY: &str = "RANKSCOPE_ONLY";
/// Comma-separated globs: do not record these functions.
pub const SKIP: &str = "RANKSCOPE_SKIP";
/// Tells one `run` from the next. Unset inside a launcher, where every rank has a `run` of its own.
pub const RUN: &str = "RANKSCOPE_RUN";
/// Where rings go, in place of the folder that [`crate::layout::ring_dir`] would choose.
pub const RING_DIR: &str = "RANKSCOPE_RING_DIR";
/// The size in bytes at which a log moves on to its next segment.
pub const SEGMENT_SIZE: &str = "RANKSCOPE_SEGMENT_SIZE";
/// The size in bytes beyond which a log loses its oldest segments, or [`KEEP_ALL`].
pub const KEEP_LAST: &str = "RANKSCOPE_KEEP_LAST";
/// If set: trace every kernel, copy and runtime call.
pub const GPU: &str = "RANKSCOPE_GPU";
/// The CUPTI to load, if the job has loaded none.
pub const CUPTI: &str = "RANKSCOPE_CUPTI";
/// Comma-separated names of hardware counters.
pub const COUNTERS: &str = "RANKSCOPE_COUNTERS";
/// Comma-separated globs: read counters for these kernels alone.
pub const COUNTER_KERNELS: &str = "RANKSCOPE_COUNTER_KERNELS";
/// Which of those kernels' dispatches to read counters for.
pub const COUNTER_DISPATCHES: &str = "RANKSCOPE_COUNTER_DISPATCHES";
/// If set: do not ask NCCL for the GPU's start and end of each operation.
pub const NO_GPU_TIMING: &str = "RANKSCOPE_NO_GPU_TIMING";
/// If set: PyTorch's training steps and their parts are not marked.
pub const NO_TORCH_REGIONS: &str = "RANKSCOPE_NO_TORCH_REGIONS";
/// If set: record each channel and each proxy step of NCCL's operations.
pub const NCCL_DETAIL: &str = "RANKSCOPE_NCCL_DETAIL";
/// Durations such as `90s`: from a process's start until its recording begins, and until that ends.
pub const DELAY: &str = "RANKSCOPE_DELAY";
pub const DURATION: &str = "RANKSCOPE_DURATION";
/// How many times a second to sample the stacks of all threads. With 0, none are sampled.
pub const SAMPLE: &str = "RANKSCOPE_SAMPLE";
/// Comma-separated globs: waits at these functions, sites and regions are idle by design.
pub const IDLE_AT: &str = "RANKSCOPE_IDLE_AT";
/// Colon-separated paths of tools to load.
pub const TOOL: &str = "RANKSCOPE_TOOL";
/// Kokkos's own: the tool that it loads, and the older name for that.
pub const KOKKOS_TOOL: &str = "KOKKOS_TOOLS_LIBS";
pub const OLD_KOKKOS_TOOL: &str = "KOKKOS_PROFILE_LIBRARY";

pub const DEFAULT_SEGMENT_SIZE: u64 = 16 << 20;
pub const DEFAULT_KEEP_LAST: u64 = 1_000_000_000;
pub const LEAST_KEEP_LAST: u64 = 64_000;
pub const KEEP_ALL: &str = "all";

/// That of `--sample` without a number. It is not 100, which could coincide with a program's own timers.
pub const USUAL_SAMPLE_HZ: u32 = 99;
