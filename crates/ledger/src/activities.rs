//! Totals of everything that is not a call.

use crate::regions::Now;
use crate::{
    ClockBounds, Definitions, IssuingCall, Observer, Operations, Pauses, Regions, Steps,
    ThreadTimes,
};
use rankscope_format::activity::{
    Activity, CopyKind, GpuTime, Kernel, MemoryCopy, Metric, Number, RuntimeCall, StackSample,
    ThreadState,
};
use rankscope_format::event::{CommId, FrameId, NameId};
use rankscope_format::rank::CommRank;
use rankscope_format::time::LocalTime;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

/// Where a key holds a `u32`, that is the device.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Activities {
    pub operations: Operations,
    pub clocks: FxHashMap<u32, ClockBounds>,
    /// Communicators whose operations NCCL has given times that cannot be true.
    pub(crate) misreported: FxHashSet<CommId>,
    pub kernels: FxHashMap<(u32, NameId), Durations>,
    /// With their bytes.
    pub copies: FxHashMap<(u32, CopyKind), (Durations, u128)>,
    pub runtime_calls: FxHashMap<NameId, Durations>,
    /// By device, kernel and counter.
    pub counters: FxHashMap<(u32, NameId, NameId), CounterTotals>,
    /// Records that the GPU's tracer could not keep.
    pub discarded: u64,
    pub metrics: FxHashMap<(u32, Metric), MetricTotals>,
    pub regions: Regions,
    /// By device, kernel and name. A group's whole run has no name.
    pub probes: FxHashMap<(u32, NameId, Option<NameId>), ProbeTotals>,
    pub dropped_probes: u64,
    pub pauses: Pauses,
    pub steps: Steps,
    pub gauges: FxHashMap<NameId, GaugeTotals>,
    /// Sampled time, by the innermost frame.
    pub stacks: FxHashMap<(FrameId, ThreadState), u64>,
    pub threads: ThreadTimes,
    /// By peer, and by whether they were sent.
    pub proxy_counts: FxHashMap<(CommId, CommRank, bool), u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GaugeTotals {
    pub count: u64,
    pub min: f64,
    pub max: f64,
    pub sum: f64,
    pub last: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProbeTotals {
    pub durations: Durations,
    pub size: u128,
    pub value: u128,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Durations {
    pub count: u64,
    pub time: u64,
    pub shortest: u64,
    pub longest: u64,
}

impl Durations {
    #[inline]
    pub fn add(&mut self, duration: u64) {
        self.shortest = if self.count == 0 { duration } else { self.shortest.min(duration) };
        self.longest = self.longest.max(duration);
        (self.count, self.time) = (self.count.wrapping_add(1), self.time.wrapping_add(duration));
    }
}

/// The two types are summed apart, so that integers stay exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CounterTotals {
    pub integers: u64,
    pub integer_sum: u128,
    pub reals: u64,
    pub real_sum: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MetricTotals {
    pub samples: u64,
    /// Each is a time and a value.
    pub first: (LocalTime, u64),
    pub last: (LocalTime, u64),
    pub min: u64,
    pub max: u64,
    pub sum: u128,
    /// How many samples were not 0, and all of their bits together.
    pub nonzero: u64,
    pub bits: u64,
}

impl MetricTotals {
    fn add(&mut self, time: LocalTime, value: u64) {
        if self.samples == 0 {
            (self.first, self.min) = ((time, value), value);
        }
        (self.samples, self.last) = (self.samples.wrapping_add(1), (time, value));
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
        self.sum = self.sum.wrapping_add(value.into());
        self.nonzero = self.nonzero.wrapping_add(u64::from(value != 0));
        self.bits |= value;
    }
}

impl Activities {
    /// `call` is the one in which the activity was recorded.
    pub(crate) fn add(
        &mut self,
        now @ Now(time, _): Now,
        thread: u32,
        call: Option<IssuingCall>,
        activity: &Activity,
        definitions: &mut Definitions,
        observer: &mut impl Observer,
    ) {
        match activity {
            Activity::Issued(issued) => {
                if let Some(call) = call.filter(|_| issued.seq_num != 0) {
                    definitions.number_as_pytorch_does(call, issued.seq_num);
                }
                self.operations.issue(time, issued, call)
            }
            Activity::ProxyCount(count) => {
                self.proxy_counts.insert((count.comm, count.peer, count.is_send), count.steps);
            }
            Activity::Enqueued(what) => {
                let is_paused = self.pauses.is_on();
                self.operations.enqueue(time, what, call, is_paused, definitions, observer)
            }
            Activity::Started(started) => {
                self.operations.start(time, started);
                // This may be all that is ever known of such a timer, if the job is stuck.
                let operation = self.operations.get(started.operation);
                if let Some(operation) = operation.filter(|_| started.start.timer() != 0) {
                    let device = definitions.device_of(operation.what.comm);
                    self.clocks.entry(device).or_default().add(operation);
                }
            }
            Activity::Finished(finished) => {
                if let Some(operation) = self.operations.finish(time, finished) {
                    definitions.finish(&operation, time);
                    let device = definitions.device_of(operation.what.comm);
                    self.clocks.entry(device).or_default().add(&operation);
                    observer.operation(&operation);
                }
            }
            Activity::ClockReading(reading) => {
                let of_comm =
                    (reading.comm != CommId::NONE).then(|| definitions.device_of(reading.comm));
                self.clocks.entry(of_comm.unwrap_or(reading.device)).or_default().read(reading)
            }
            Activity::Probed(probed) => {
                let name = (probed.depth > 0).then_some(probed.name);
                let totals = self.probes.entry((probed.device, probed.kernel, name)).or_default();
                totals.durations.add(probed.duration);
                totals.size = totals.size.wrapping_add(probed.size.into());
                totals.value = totals.value.wrapping_add(probed.value.into());
            }
            Activity::ProbesDropped(dropped) => {
                self.dropped_probes = self.dropped_probes.saturating_add(dropped.records)
            }
            Activity::Kernel(kernel) => {
                self.kernels.entry((kernel.device, kernel.name)).or_default().add(kernel.duration)
            }
            Activity::MemoryCopy(copy) => {
                let (durations, bytes) = self.copies.entry((copy.device, copy.kind)).or_default();
                durations.add(copy.duration);
                *bytes = bytes.wrapping_add(copy.bytes.into());
            }
            Activity::RuntimeCall(call) => {
                self.runtime_calls.entry(call.name).or_default().add(call.duration)
            }
            Activity::Discarded(discarded) => {
                self.discarded = self.discarded.saturating_add(discarded.records)
            }
            Activity::Counted(counted) => {
                let key = (counted.device, counted.kernel, counted.counter);
                let totals = self.counters.entry(key).or_default();
                match counted.value {
                    Number::Integer(value) => {
                        totals.integers = totals.integers.wrapping_add(1);
                        totals.integer_sum = totals.integer_sum.wrapping_add(value.into());
                    }
                    Number::Real(value) => {
                        totals.reals = totals.reals.wrapping_add(1);
                        totals.real_sum += value;
                    }
                }
            }
            Activity::Sample(sample) => {
                let totals = self.metrics.entry((sample.device, sample.metric)).or_default();
                totals.add(time, sample.value);
            }
            Activity::Paused(paused) => self.pauses.pause(time, paused.is_final),
            Activity::Resumed(_) => self.pauses.resume(time),
            Activity::Step(_) => self.steps.begin(now, observer),
            Activity::Gauge(gauge) => {
                let last = gauge.value.to_f64();
                let empty = GaugeTotals { count: 0, min: last, max: last, sum: 0.0, last };
                let totals = self.gauges.entry(gauge.name).or_insert(empty);
                let (min, max) = (totals.min.min(last), totals.max.max(last));
                *totals =
                    GaugeTotals { count: totals.count + 1, min, max, sum: totals.sum + last, last };
            }
            Activity::StackSample(sample) => {
                let time = self.stacks.entry((sample.innermost, sample.state)).or_default();
                *time = time.wrapping_add(sample.duration);
                self.threads.add_sample(sample);
            }
            Activity::Stretch(stretch) => self.threads.add_stretch(thread, time, stretch),
            Activity::FileAccess(access) => self.threads.add_access(access),
            Activity::Collection(collection) => self.threads.collections.add(collection.duration),
            Activity::ParallelRegion(region) => self.threads.add_region(region),
            Activity::Mark(mark) => *self.regions.marks.entry(mark.name).or_default() += 1,
            Activity::ChannelSpan(_) | Activity::ProxyStep(_) => {}
            // The sink handles these, since they belong to a thread.
            Activity::RegionBegun(_) | Activity::RegionEnded(_) => {}
        }
    }

    /// Whether it took place in a pause, and no later event needs it.
    #[inline]
    pub(crate) fn is_hidden(&self, activity: &Activity) -> bool {
        use Activity as Is;
        match *activity {
            Is::Kernel(Kernel { start, .. })
            | Is::MemoryCopy(MemoryCopy { start, .. })
            | Is::RuntimeCall(RuntimeCall { start, .. })
            | Is::StackSample(StackSample { start, .. }) => self.pauses.cover(start),
            Is::ChannelSpan(_) | Is::ProxyStep(_) | Is::Counted(_) | Is::Mark(_) | Is::Gauge(_) => {
                self.pauses.is_on()
            }
            Is::Stretch(_) | Is::FileAccess(_) | Is::Collection(_) | Is::ParallelRegion(_) => {
                self.pauses.is_on()
            }
            _ => false,
        }
    }

    /// Version 1 has NCCL's own times. An operation that started before it was issued has been given
    /// another's, and so will the rest of its communicator's be.
    #[inline]
    pub(crate) fn is_credible(
        &mut self,
        activity: &Activity,
        definitions: &mut Definitions,
        observer: &mut impl Observer,
    ) -> bool {
        let (operation, start) = match *activity {
            Activity::Started(started) => (started.operation, started.start),
            Activity::Finished(finished) => (finished.operation, finished.start),
            Activity::ChannelSpan(span) => return !self.misreported.contains(&span.comm),
            _ => return true,
        };
        let is_stamp = start != GpuTime(0) && start.timer() == 0;
        let Some(found) = self.operations.get(operation).filter(|_| is_stamp) else { return true };
        let comm = found.what.comm;
        let is_new = found.start.is_none_or(|seen| seen.gpu != start);
        let is_impossible = |issued| {
            let bounds = self.clocks.get(&definitions.device_of(comm));
            bounds.is_some_and(|bounds| bounds.is_before(start, issued))
        };
        if is_new && found.not_before.is_some_and(is_impossible) && self.misreported.insert(comm) {
            let note = "NCCL reported that an operation started before it was issued, so the later \
                ones on its communicator have no GPU times. --gpu shows NCCL's kernels";
            definitions.notes.insert(note.into());
        }
        let is_misreported = self.misreported.contains(&comm);
        if is_misreported {
            self.operations.give_up_on(operation, observer);
        }
        !is_misreported
    }
}
