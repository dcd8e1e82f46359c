//! A faster kernel saves only what the host's launches allow.

use serde_json::{Value, json};

use crate::Folder;

/// Ten steps of 40 kernels, each launched `launch_us` after the last, and then a wait for them.
/// Returns the trace and its length in microseconds.
fn trace(launch_us: u64, kernel_us: u64) -> (Value, u64) {
    let (mut events, mut host, mut gpu, mut correlation) = (Vec::new(), 0, 0, 0);
    let mut add = |category, name, start: u64, length: u64, correlation: u64| {
        let args = json!({"correlation": correlation, "device": 0, "stream": 7});
        events.push(json!({"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1,
                           "ts": 1_000_000 + start, "dur": length, "args": args}));
    };
    for _ in 0..10 {
        for _ in 0..40 {
            (correlation, host) = (correlation + 1, host + launch_us);
            add("cuda_runtime", "cudaLaunchKernel", host - 5, 5, correlation);
            let start = host.max(gpu);
            add("kernel", "stencil", start, kernel_us, correlation);
            gpu = start + kernel_us;
        }
        correlation += 1;
        add("cuda_runtime", "cudaStreamSynchronize", host, gpu - host, correlation);
        host = gpu;
    }
    (json!({"traceEvents": events}), host)
}

#[test]
fn from_bound_by_launches_to_bound_by_kernels() {
    for (launch_us, kernel_us) in [(200, 100), (200, 300), (50, 400)] {
        for factor in [2.0, 0.5] {
            let (recorded, before) = trace(launch_us, kernel_us);
            let (_, after) = trace(launch_us, (kernel_us as f64 / factor) as u64);
            let folder = Folder::new();
            folder.write("trace.json", recorded.to_string());
            let faster = format!("stencil={factor}");
            let (_, answer, said) =
                folder.rankscope(&["whatif", "trace.json", "--json", "--faster", &faster]);
            let answer: Value = answer.parse().expect(&said);
            let [measured, predicted] =
                ["measured_ns", "predicted_ns"].map(|key| answer[key].as_f64().unwrap());
            let (ratio, truth) = (predicted / measured, after as f64 / before as f64);
            assert!((ratio - truth).abs() < 0.01, "{launch_us}, {kernel_us}: {ratio} for {truth}");
        }
    }
}
