//! What the first reading of a log keeps of its rank's work.

use super::boundaries::InstanceSink;
use super::cutter::Site;
use super::{Histogram, Instance, LocalPiece};
use rankscope_format::activity::{Activity, GpuTime};
use rankscope_format::definition::Thread;
use rankscope_format::event::Enter;
use rankscope_format::functions::{Completes, Function, Mode, Role};
use rankscope_format::rank::CommRank;
use rankscope_format::table::Table;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Call, GpuObservation, Observer};
use rankscope_trace::SHORTEST_SUSPENSION_NS;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Further pieces of a rank are not compared, and a replay leaves them as they were.
const MOST_PIECES: usize = 1 << 13;
/// No GPU's timer drifts from its host's clock by as much as one part in this many.
const DRIFT: u64 = 4000;

#[derive(Default)]
pub struct WorkNotes {
    pub(super) pieces: Table<LocalPiece, Histogram>,
    /// Instances that may hold a suspension of the job. They are not in `pieces`.
    pub(super) long: Vec<(LocalPiece, Instance)>,
    /// By site: how many runs of polls found something after the thread had computed between them.
    pub(super) polls_amid_work: FxHashMap<Site, u64>,
    /// From the first instance to the last.
    pub(super) span: Option<Range<LocalTime>>,
    /// By device and timer: the least by which the host's clock was ahead of it, and at which of its times.
    offsets: FxHashMap<(u32, u32), (i128, GpuTime)>,
}

/// What else the second reading must know of a log before it begins.
#[derive(Default)]
pub struct LogTraits {
    /// The longest that a kernel took to reach it, if it has any. The same for the others.
    pub kernel_lag: Option<u64>,
    pub runtime_call_lag: Option<u64>,
    pub sample_lag: Option<u64>,
    /// Its rank takes messages as they come, as the master of a pool of workers does.
    pub takes_any: bool,
    /// Those that are still in it, without polls.
    pub calls: u64,
}

impl InstanceSink for WorkNotes {
    #[inline(always)]
    fn instance(&mut self, instance: Instance) {
        let Some(piece) = instance.piece else { return };
        self.span.get_or_insert(instance.start..instance.end).end = instance.end;
        if instance.duration >= SHORTEST_SUSPENSION_NS {
            self.long.push((piece, instance));
        } else if self.pieces.entries().len() < MOST_PIECES {
            self.pieces.find(piece, Histogram::default).1.add(instance.duration);
        } else if let Some(times) = self.pieces.get(piece) {
            times.add(instance.duration);
        }
    }

    fn worked_between_polls(&mut self, site: Site) {
        *self.polls_amid_work.entry(site).or_default() += 1;
    }

    /// The GPUs' clocks are fitted only after this reading. Until then, the moment that the host saw
    /// soonest stands in for the fit. It is asked twice, going forward and then back, since the host may
    /// see many operations only once all have ended.
    fn time_on_gpu(&mut self, device: u32, seen: GpuObservation) -> Option<LocalTime> {
        let ahead = i128::from(seen.host.0) - i128::from(seen.gpu.0);
        let key = (device, seen.gpu.timer());
        let (least, when) = self.offsets.entry(key).or_insert((ahead, seen.gpu));
        *least = ahead.min(*least + i128::from(seen.gpu.0.abs_diff(when.0) / DRIFT));
        *when = seen.gpu;
        u64::try_from(i128::from(seen.gpu.0) + *least).ok().map(LocalTime)
    }
}

impl Observer for LogTraits {
    fn wants_calls(&self) -> bool {
        false
    }

    #[inline(always)]
    fn entered(&mut self, _: &Thread, call: &Call) {
        self.calls += u64::from(call.function.mode != Mode::Poll);
        self.takes_any |= match call.function.role {
            Role::Complete(which) => matches!(which, Completes::Any | Completes::Some),
            Role::Recv | Role::Probe | Role::MatchedProbe => call.enter.peer == CommRank::ANY,
            _ => false,
        };
    }

    #[inline(always)]
    fn brief_call(&mut self, _: &Thread, _: &Function, enter: &Enter, _: LocalTime) {
        self.calls += 1;
        self.takes_any |= enter.peer == CommRank::ANY;
    }

    fn activity(&mut self, _: &Thread, time: LocalTime, activity: &Activity) {
        let (longest, start) = match activity {
            Activity::Kernel(kernel) => (&mut self.kernel_lag, kernel.start),
            Activity::RuntimeCall(call) => (&mut self.runtime_call_lag, call.start + call.duration),
            Activity::StackSample(sample) => (&mut self.sample_lag, sample.start),
            _ => return,
        };
        *longest = Some(time.since(start)).max(*longest);
    }
}
