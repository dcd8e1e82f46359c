//! GPU work, regions and metrics, from recordings that are written event by event.

use std::collections::BTreeSet;

use rankscope_format::activity::*;
use rankscope_format::event::CommId;
use rankscope_format::time::LocalTime;
use rankscope_rig::generated::{ADD, Recording, SECOND};
use serde_json::json;

use crate::script::{MICRO, Script, gpu_time, timeline};
use crate::viewer::{Slice, Timeline};

fn one_rank(options: &[&str], write: impl FnOnce(&mut Script)) -> Option<Timeline> {
    let recording = Recording::new();
    let mut script = Script::new(&recording, 0, 1);
    write(&mut script);
    script.process.exit();
    timeline(&recording, options)
}

fn place(slice: &Slice) -> (&str, u64, u64) {
    (&slice.thread, slice.ts, slice.dur)
}

#[test]
fn a_graph_launch_points_to_all_of_its_work_though_that_overlaps() {
    let Some(timeline) = one_rank(&[], |script| {
        let (name, launch) = (script.process.name(ADD), script.process.name("cudaGraphLaunch"));
        let (correlation, device, stream, graph) = (9, 1, 7, 3);
        let (grid, block, registers, shared_memory) = ([8, 2, 1], [128, 1, 1], 32, 4096);
        let (start, duration) = (LocalTime(2000), 500);
        let kernel = Kernel {
            start,
            duration,
            correlation,
            name,
            device,
            stream,
            graph,
            grid,
            block,
            registers,
            shared_memory,
            bytes: 0,
        };
        script.at(SECOND).record(Kernel { start: LocalTime(2400), ..kernel });
        script.at(SECOND).record(kernel);
        script.at(2 * SECOND).record(RuntimeCall {
            start: LocalTime(1000),
            duration,
            correlation,
            name: launch,
            thread: 1,
            result: 0,
        });
        let (kind, bytes) = (CopyKind::Memset, 1 << 40);
        let copy = MemoryCopy {
            start: LocalTime(2500),
            duration,
            correlation,
            kind,
            device,
            stream,
            graph,
            bytes,
        };
        script.at(4 * SECOND).record(copy);
        script.at(4 * SECOND).record(MemoryCopy {
            start: LocalTime(900),
            kind: CopyKind::HostToDevice,
            ..copy
        });
    }) else {
        return;
    };
    let arrows = timeline.arrows();
    assert!(arrows.iter().all(|(from, _)| place(from) == ("main (tid 1)", 1000, 500)));
    assert_eq!(
        BTreeSet::from_iter(arrows.iter().map(|(_, to)| place(to))),
        [
            ("GPU 1 stream 7", 2000, 500),
            ("GPU 1 stream 7 #2", 2400, 500),
            ("GPU 1 stream 7", 2500, 500)
        ]
        .into()
    );
    let kernel = timeline.of_category("kernel")[0];
    assert!(kernel.name.starts_with("vectorized_elementwise_kernel<4, "), "{kernel:?}");
    let expected = json!({
        "grid": "8x2x1", "block": "128x1x1", "registers": 32, "shared_memory": 4096, "graph": 3,
        "correlation": 9, "full_name": rankscope_trace::kernel_name(ADD),
    });
    assert_eq!(kernel.args, expected);
    assert_eq!(timeline.named(0, "memset")[0].number("bytes"), 1 << 40);

    assert_eq!(timeline.named(0, "copy host to device")[0].ts, 900);
    assert!(timeline.warnings().iter().any(|warning| warning.contains("before its call")));
}

#[test]
fn operations_show_what_became_of_them() {
    let Some(timeline) = one_rank(&[], |script| {
        let captured = script.all_reduce(10 * MICRO, 5 * MICRO, true);
        for replay in [100 * MICRO, 200 * MICRO] {
            let operation = script.enqueue(replay, captured, true);
            script.finish(operation, replay + 3 * MICRO, 20 * MICRO);
        }
        let [forgotten, stuck, _waiting, _untimed] = [3, 4, 5, 6].map(|step| {
            let ticket = script.all_reduce(step * 100 * MICRO, 5 * MICRO, false);
            script.enqueue((step * 100 + 10) * MICRO, ticket, step != 6)
        });
        script.at(700 * MICRO).record(Finished { operation: forgotten, ..Finished::default() });
        script.at(802 * MICRO).record(Started { operation: stuck, start: gpu_time(800 * MICRO) });
        script.at(SECOND);
    }) else {
        return;
    };
    let mut arrows = timeline.arrows();
    arrows.sort_by_key(|(_, operation)| operation.number("sequence"));
    let shown = arrows.iter().map(|(call, operation)| {
        assert_eq!(call.number("communicator"), operation.number("communicator"));
        assert_eq!(operation.thread, "GPU 0 communicator 0");
        (call.ts / MICRO, operation.name.as_str(), operation.ts / MICRO, operation.dur / MICRO)
    });
    // The fit is as late as the host was to see the GPU's moments.
    let expected = [
        (10, "ncclAllReduce", 105, 20),
        (10, "ncclAllReduce", 205, 20),
        (300, "ncclAllReduce (untimed)", 310, 0),
        (400, "ncclAllReduce (never finished)", 802, 1_000_000 - 802),
        (500, "ncclAllReduce (never started)", 510, 0),
        (600, "ncclAllReduce (untimed)", 610, 0),
    ];
    assert_eq!(Vec::from_iter(shown), expected);
    // Drift adds some nanoseconds to the quickest launch.
    let error = arrows[1].1.number("clock_error_ns");
    assert_eq!(error / MICRO, 5);
    let expected = json!({
        "operation": arrows[1].1.args["operation"], "bytes": 64, "algorithm": "RING", "protocol": "LL",
        "channels": 2, "sequence": 1, "replay": true, "enqueued_ns": 200 * MICRO, "communicator": 0,
        "clock_error_ns": error, "waiting_ns": 0, "transfer_ns": 20 * MICRO,
    });
    assert_eq!(arrows[1].1.args, expected);
    assert_eq!(arrows[3].1.args["never_finished"], true);
}

#[test]
fn channels_and_proxy_steps_have_tracks_of_their_own() {
    let Some(timeline) = one_rank(&[], |script| {
        let ticket = script.all_reduce(10 * MICRO, 5 * MICRO, false);
        let (operation, comm) = (script.enqueue(20 * MICRO, ticket, true), CommId(1));
        script.finish(operation, 30 * MICRO, 20 * MICRO);
        let (start, duration, channel) = (gpu_time(31 * MICRO), 9 * MICRO, 1);
        script.process.record(ChannelSpan { operation, start, duration, channel, comm });
        let (first_wait, second_wait, third_wait) = (100, 200, 400);
        let step = ProxyStep {
            operation,
            comm,
            channel,
            first_wait,
            second_wait,
            third_wait,
            ..ProxyStep::default()
        };
        for (start, is_send) in [(35_000, true), (35_100, true), (35_000, false)] {
            script.process.record(ProxyStep { start: LocalTime(start), is_send, ..step });
        }
    }) else {
        return;
    };
    let details = [timeline.of_category("channel"), timeline.of_category("proxy")].concat();
    let expected = [
        ("GPU 0 communicator 0 channel 1", 33_000, 9_000),
        ("GPU 0 communicator 0 channel 1 receives", 35_000, 700),
        ("GPU 0 communicator 0 channel 1 sends", 35_000, 700),
        ("GPU 0 communicator 0 channel 1 sends #2", 35_100, 700),
    ];
    assert_eq!(Vec::from_iter(details.iter().map(|slice| place(slice))), expected);
    assert_eq!([1, 2].map(|at| details[at].number("network_wait_ns")), [100, 400]);
}

#[test]
fn regions_need_not_nest_with_calls_or_end() {
    let Some(timeline) = one_rank(&[], |script| {
        let [job, step, load, mark] =
            ["job", "step \"1\"\n", "load", "saved"].map(|name| script.process.name(name));
        script.at(1000).record(RegionBegun { range: 0, name: job });
        script.at(1000).record(RegionBegun { range: 0, name: step });
        script.at(1500).record(RegionBegun { range: 5, name: load });
        script.at(2000).record(RegionEnded { range: 0 });
        script.at(2000).record(Mark { name: mark });
        script.at(2500).record(RegionEnded { range: 5 });
        script.at(9000);
    }) else {
        return;
    };
    let shown = timeline.slices.iter().filter(|slice| slice.category != "warning");
    let shown = shown.map(|slice| (slice.name.as_str(), place(slice), slice.parent.is_some()));
    let expected = [
        ("job", ("main (tid 1) regions", 999, 8001), false),
        ("step \"1\"\n", ("main (tid 1) regions", 1000, 1000), true),
        ("saved", ("main (tid 1) marks", 2000, 0), false),
        ("load", ("ranges", 1500, 1000), false),
    ];
    assert_eq!(Vec::from_iter(shown), expected);
    let never_ended = timeline.slices.iter().filter(|slice| slice.args["never_ended"] == true);
    assert_eq!(Vec::from_iter(never_ended.map(|slice| &slice.name)), ["job"]);
}

#[test]
fn running_totals_become_rates_and_a_window_begins_with_the_values_in_force() {
    let write = |script: &mut Script| {
        let (job, counter) = (script.process.name("job"), script.process.name("dram__bytes.sum"));
        script.at(1).record(RegionBegun { range: 0, name: job });
        for (second, cpu, sent, power, throttle) in
            [(1, 0, 900, 70_500, 0), (3, 3, 1900, 300_000, 1), (4, 7, 0, 80_000, 0)]
        {
            let process = script.at(second * SECOND);
            process.sample(Metric::UserTime, cpu * SECOND);
            process.sample(Metric::NetworkSent, sent);
            process.sample(Metric::GpuPower, power);
            process.sample(Metric::GpuThrottle, throttle);
        }
        for (second, value) in
            [(5, Number::Integer(1 << 40)), (6, Number::Real(0.25)), (7, Number::Real(f64::NAN))]
        {
            script.at(second * SECOND).record(Counted { counter, value, ..Counted::default() });
        }
    };
    let Some(whole) = one_rank(&[], write) else { return };
    let window = one_rank(&["--from", "2s", "--to", "3s"], write).unwrap();
    let series = |timeline: &Timeline, name| {
        let samples = timeline.counters.iter().filter(|sample| sample.name == name);
        Vec::from_iter(samples.map(|sample| (sample.ts / SECOND, sample.value)))
    };
    assert_eq!(series(&whole, "cpu_user (cores)"), [(1, 1.5), (3, 4.0)]);
    assert_eq!(series(&whole, "network_sent (bytes/s)"), [(1, 500.0)]);
    assert_eq!(series(&whole, "GPU 0 power (W)"), [(1, 70.5), (3, 300.0), (4, 80.0)]);
    assert_eq!(series(&whole, "GPU 0 throttled by power (0 or 1)"), [(1, 0.0), (3, 1.0), (4, 0.0)]);
    let hardware = "GPU 0 dram__bytes.sum (per kernel)";
    assert_eq!(series(&whole, hardware), [(5, 2f64.powi(40)), (6, 0.25)]);

    assert_eq!(series(&window, "cpu_user (cores)"), [(2, 1.5), (3, 4.0)]);
    assert_eq!(series(&window, "GPU 0 power (W)"), [(2, 70.5), (3, 300.0)]);
    assert_eq!(series(&window, hardware), []);
}
