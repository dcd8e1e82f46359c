//! A random job whose records come in any order, held against what it did.

use std::collections::BTreeSet;

use fastrand::Rng;
use rankscope_format::activity::{Activity, Kernel, Mark, RegionBegun, RegionEnded, RuntimeCall};
use rankscope_format::time::LocalTime;
use rankscope_rig::generated::Recording;

use crate::script::{MICRO, Script, timeline};
use crate::viewer::{Slice, Timeline};

const STEPS: u64 = 1200;
const STEP: u64 = 100 * MICRO;

/// What a rank did. Each step is an NCCL call with one launch inside, whose id is the step's number.
#[derive(Default)]
struct Truth {
    /// Launch, stream, start and duration.
    kernels: Vec<[u64; 4]>,
    operations: usize,
    regions: usize,
    marks: usize,
}

fn write(mut script: Script, random: &mut Rng) -> Truth {
    let (mut truth, name) = (Truth::default(), script.process.name("work"));
    let (mut late, mut depth) = (Vec::<Activity>::new(), 0);
    for step in 1..=STEPS {
        let (begin, correlation) = (step * STEP, step);
        let ticket = script.all_reduce(begin, 10 * MICRO, true);
        // It may stick out of the call at either end, or at both.
        let (start, duration) =
            (begin - 200 + random.u64(0..5) * 100, 9800 + random.u64(0..5) * 100);
        let call = RuntimeCall {
            start: LocalTime(start),
            duration,
            correlation,
            name,
            thread: 1,
            result: 0,
        };
        late.push(call.into());
        for _ in 0..random.u64(0..4) {
            let (stream, duration) = (random.u64(0..2), random.u64(0..4) * STEP / 2);
            let start = begin + random.u64(1..5) * STEP / 2;
            truth.kernels.push([step, stream, start, duration]);
            late.push(
                Kernel {
                    start: LocalTime(start),
                    duration,
                    correlation,
                    name,
                    stream,
                    ..Kernel::default()
                }
                .into(),
            );
        }
        let group = Vec::from_iter(
            (0..random.u64(0..3)).map(|_| script.enqueue(begin + 20 * MICRO, ticket, true)),
        );
        truth.operations += group.len();
        for operation in group {
            script.finish(operation, begin + random.u64(25..28) * MICRO, random.u64(0..20) * MICRO);
        }
        for _ in 0..random.u64(0..5) {
            let activity: Activity = match random.u64(0..5) {
                0 => Mark { name }.into(),
                1 | 2 if depth > 0 => RegionEnded { range: 0 }.into(),
                _ => RegionBegun { range: 0, name }.into(),
            };
            match activity {
                Activity::Mark(_) => truth.marks += 1,
                Activity::RegionEnded(_) => depth -= 1,
                _ => (depth, truth.regions) = (depth + 1, truth.regions + 1),
            }
            script.process.record(activity);
        }
        if step == STEPS || random.u64(0..100) == 0 {
            random.shuffle(&mut late);
            let kept = if step == STEPS { 0 } else { late.len() / 20 };
            late.drain(kept..).for_each(|activity| script.process.record(activity));
        }
    }
    script.process.exit();
    truth.kernels.sort();
    truth
}

fn of_rank<'a>(timeline: &'a Timeline, rank: u32, category: &str) -> Vec<&'a Slice> {
    timeline.of_category(category).into_iter().filter(|slice| slice.rank() == rank).collect()
}

fn kernels(timeline: &Timeline, rank: u32) -> Vec<[u64; 4]> {
    let mut kernels = Vec::from_iter(of_rank(timeline, rank, "kernel").into_iter().map(|kernel| {
        let stream = kernel.thread.split(' ').nth(3).unwrap().parse().unwrap();
        [kernel.number("correlation"), stream, kernel.ts, kernel.dur]
    }));
    kernels.sort();
    kernels
}

#[test]
fn nothing_is_dropped_or_misplaced_whatever_the_order_of_the_records() {
    let (recording, mut random) = (Recording::new(), Rng::with_seed(1));
    let truths = [0, 1].map(|rank| write(Script::new(&recording, rank, 2), &mut random));
    let Some(whole) = timeline(&recording, &[]) else { return };
    for (rank, truth) in (0..).zip(&truths) {
        assert_eq!(kernels(&whole, rank), truth.kernels);
        let counts = ["operation", "region", "mark"].map(|kind| of_rank(&whole, rank, kind).len());
        assert_eq!(counts, [truth.operations, truth.regions, truth.marks]);

        let [calls, launches] = ["ccl", "runtime"].map(|kind| of_rank(&whole, rank, kind));
        assert_eq!([calls.len(), launches.len()], [STEPS as usize; 2]);
        for (step, (call, launch)) in (1..).zip(calls.iter().zip(launches)) {
            assert_eq!((call.ts, call.dur, call.parent), (step * STEP, 10 * MICRO, None));
            assert_eq!((launch.number("correlation"), launch.parent), (step, Some(call.id)));
        }
    }
    let is_flat = |slice: &&Slice| slice.thread.starts_with("GPU") || slice.category == "mark";
    assert!(whole.slices.iter().filter(is_flat).all(|slice| slice.parent.is_none()));

    let work = truths.iter().map(|truth| truth.kernels.len() + truth.operations).sum();
    let ends = BTreeSet::from_iter(whole.arrows().into_iter().map(|(_, to)| to.id));
    assert_eq!((whole.arrows().len(), ends.len()), (work, work));
    for (from, to) in whole.arrows() {
        assert_eq!(from.rank(), to.rank());
        match to.category.as_str() {
            "kernel" => assert_eq!(from.number("correlation"), to.number("correlation")),
            _ => assert_eq!(from.ts + 20 * MICRO, to.number("enqueued_ns")),
        }
    }

    let (from, to) = (300 * STEP + STEP / 4, 900 * STEP + STEP / 4);
    let options = ["--ranks", "1", "--from", &format!("{from}ns"), "--to", &format!("{to}ns")];
    let window = timeline(&recording, &options).unwrap();
    let mut inside = truths[1].kernels.clone();
    inside.retain(|&[_, _, start, duration]| from <= start + duration && start <= to);
    assert_eq!((kernels(&window, 0), kernels(&window, 1)), (vec![], inside.clone()));
    let launched = window.arrows().into_iter().filter(|(_, to)| to.category == "kernel");
    assert_eq!(launched.count(), inside.iter().filter(|[step, ..]| *step > 300).count());
}
