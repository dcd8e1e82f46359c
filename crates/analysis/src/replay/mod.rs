//! Replays a job's recorded dependencies with some change, to tell how long it would have taken.
//!
//! Whatever a call depended on was posted before the call ended. So one pass in the recorded order
//! can keep a second clock for each rank, and needs no graph in memory. Work moves that clock on by its
//! changed length. A call ends at the latest arrival that it depends on, plus its transfer time.
//!
//! The clocks are kept as *shifts*: by how much each moment would come later than it did. Many
//! [`Scenario`]s run side by side, so there is a shift for each. The wait analysis drives the replay,
//! since it is what knows whom a call depended on.

mod arrivals;
mod calls;
mod input;
mod large_transfers;
mod network;
mod recent_waits;
mod scenario;
mod shifts;
mod timeline;
mod wait_run;

pub(crate) use input::{Link, ReplayInput, Returned};
pub(crate) use network::{RENDEZVOUS, Topology};
pub use scenario::{Change, Changes, Network, Scenario};

use crate::slots::{BySlot, SlotId};
use arrivals::Arrivals;
use calls::Dependencies;
use large_transfers::TransferTimes;
use rankscope_model::stream::{EventHeader, GroupIndex, Waiter, Work, WorkKind};
use rankscope_model::{Model, RunningTime};
use shifts::Shifts;
use std::ops::Range;
use timeline::Timeline;

/// An instance that a scenario shortens by this much, and by this share of the run, is noted.
const NOTED_CUT: (f64, f64) = (1e6, 0.001);
/// Time in calls that wait for nothing is replayed once this much has added up.
const OVERHEAD_GRAIN_NS: u64 = 10_000;
const MOST_CUTS: usize = 1 << 14;
const CUTS_A_GROUP: usize = 32;

/// The scenarios that change one group's piece, and how.
type RowChanges<'a> = Vec<(usize, &'a [Change])>;

pub(crate) struct Replay<'a> {
    model: &'a Model,
    scenarios: &'a [Scenario],
    topology: Topology,
    /// Before this, some rank's log has no events, and nothing is changed.
    start: RunningTime,
    timelines: Vec<Timeline>,
    /// By group and row of its work.
    changes: Vec<Vec<RowChanges<'a>>>,
    call: Dependencies,
    transfer_times: TransferTimes,
    cuts: Vec<Vec<Cut>>,
    least_cut: f64,
    most_cuts: usize,
    /// One for each scenario. It is kept for its allocation.
    scratch: Vec<f64>,
    /// The shifts of the postings that a call may yet depend on: for each slot, one for each scenario.
    marks: Vec<f64>,
    collectives: BySlot<Arrivals>,
    on_replayed: Option<&'a mut dyn FnMut(ReplayedWait)>,
    /// Kept for its allocation.
    last_call: Vec<ReplayedCall>,
}

/// A call that waited, or an operation, with what each scenario makes of it.
pub struct ReplayedWait<'a> {
    pub group: GroupIndex,
    pub waiter: Waiter,
    /// As recorded.
    pub end: RunningTime,
    pub scenarios: &'a [ReplayedCall],
}

/// When a call would have been entered, released by its last partner, and left. In running time.
#[derive(Clone, Copy)]
pub struct ReplayedCall {
    pub since: f64,
    pub released: f64,
    pub end: f64,
}

/// An instance of work that a scenario has made much shorter.
#[derive(Clone, Copy)]
pub struct Cut {
    pub group: GroupIndex,
    pub time: RunningTime,
    pub length_ns: f64,
}

/// What a scenario comes to.
pub struct Prediction {
    pub run_ns: u64,
    /// It may be up to this much longer, for large transfers whose length the recording does not show.
    unsure_ns: u64,
    /// The most that any group would spend outside communication.
    pub most_work_ns: u64,
    /// In the order of time.
    pub cuts: Vec<Cut>,
}

impl Prediction {
    /// Whether hidden transfers may change it by 2% of the run, and by a fifth of what it gains or loses.
    pub fn rests_on_hidden_transfers(&self, measured_ns: u64) -> bool {
        self.unsure_ns > (measured_ns / 50).max(measured_ns.abs_diff(self.run_ns) / 5)
    }
}

impl<'a> Replay<'a> {
    pub fn new(
        model: &'a Model,
        scenarios: &'a [Scenario],
        start: RunningTime,
        on_replayed: Option<&'a mut dyn FnMut(ReplayedWait)>,
    ) -> Self {
        let of_row = |group, piece| {
            let each = scenarios.iter().enumerate();
            each.filter_map(|(index, it)| Some((index, &it.work.get(&(group, piece))?[..])))
                .collect()
        };
        let (work, count) = (model.work(), scenarios.len());
        let groups = (0..).zip(&work.groups);
        let changes =
            groups.map(|(group, rows)| rows.iter().map(|it| of_row(group, it.piece)).collect());
        let timeline = |group| Timeline::new(count, model.global_defs().groups_beside(group));
        Self {
            model,
            scenarios,
            topology: Topology::of(model),
            start,
            timelines: (0..work.groups.len() as GroupIndex).map(timeline).collect(),
            changes: changes.collect(),
            call: Dependencies::new(count),
            transfer_times: TransferTimes::default(),
            cuts: vec![Vec::new(); count],
            most_cuts: MOST_CUTS.max(CUTS_A_GROUP * work.groups.len()),
            least_cut: NOTED_CUT.0.max(NOTED_CUT.1 * work.run_ns),
            scratch: vec![0.0; count],
            marks: Vec::new(),
            collectives: BySlot::default(),
            on_replayed,
            last_call: Vec::new(),
        }
    }

    #[inline]
    pub fn take(&mut self, input: ReplayInput) {
        match input {
            ReplayInput::Work(event, work) => self.work(event, work),
            ReplayInput::Overhead(group, overhead) => self.add_overhead(group, overhead),
            ReplayInput::Arrive { event, overhead, mark } => {
                self.add_overhead(event.group, overhead);
                let shifts =
                    self.timelines[event.group as usize].arrive(event.time, event.is_on_gpu);
                self.keep(mark, &shifts);
            }
            ReplayInput::Mark(group, mark) => {
                self.keep(mark, &self.timelines[group as usize].shifts_of_host())
            }
            ReplayInput::Join { event, mark, collective, is_first } => {
                self.join(event, mark, collective, is_first)
            }
            ReplayInput::DependOn { event, partner, mark, link } => {
                self.depend_on(event, partner, mark, link)
            }
            ReplayInput::DependOnAll { event, collective, members, size } => {
                self.depend_on_all(event, collective, members, size)
            }
            ReplayInput::PostLarge(event, exchange) => {
                self.timelines[event.group as usize].recent_waits.post(exchange, event.time)
            }
            ReplayInput::EndLarge(exchange) => self.call.large_exchange = Some(exchange),
            ReplayInput::DoubtClocks { partner, mark, released, largest } => {
                self.doubt_clocks(partner, mark, released, largest)
            }
            ReplayInput::SlowLink(times) => {
                self.call.slow_link = self.call.slow_link.max(Some(times))
            }
            ReplayInput::HeldBy(partner, time) => self.call.held = Some((partner, time)),
            ReplayInput::Returned(call) => self.returned(call),
        }
    }

    #[inline]
    fn work(&mut self, event: EventHeader, work: Work) {
        self.find_changes(event, work);
        let (timeline, time) = (&mut self.timelines[event.group as usize], event.time);
        match work.kind {
            WorkKind::Kernel(start) => {
                timeline.run_kernel(time, work.duration, start, &self.scratch)
            }
            WorkKind::BeforeOperation { launch } => {
                timeline.work_on_gpu(time, launch, &self.scratch)
            }
            WorkKind::Host { ends_in_launch: false } => timeline.work_on_host(time, &self.scratch),
            WorkKind::Host { ends_in_launch: true } => {
                timeline.work_on_host(time, &self.scratch);
                let shifts = timeline.shifts_at(time, false);
                for group in timeline.siblings.clone() {
                    self.timelines[group as usize].launch(time, &shifts);
                }
            }
        }
        self.timelines[event.group as usize].note_work(time, work);
    }

    /// Leaves in `scratch` how much longer each scenario makes an instance.
    #[inline]
    fn find_changes(&mut self, event: EventHeader, Work { row, duration, scale, .. }: Work) {
        let (recorded, scale) = (duration as f64, f64::from(scale));
        if event.time < self.start {
            return self.scratch.fill(0.0);
        }
        self.scratch.fill(recorded * (scale - 1.0));
        let changes = row.map_or(&[][..], |row| &self.changes[event.group as usize][row as usize]);
        for &(index, changes) in changes {
            let changed = changes.iter().fold(recorded, |length, change| change.apply(length));
            self.scratch[index] = changed * scale - recorded;
            if recorded - changed >= self.least_cut && self.cuts[index].len() < self.most_cuts {
                let length_ns = recorded - changed;
                self.cuts[index].push(Cut { group: event.group, time: event.time, length_ns });
            }
        }
    }

    #[inline]
    fn add_overhead(&mut self, group: GroupIndex, overhead: u64) {
        let timeline = &mut self.timelines[group as usize];
        timeline.overhead = timeline.overhead.saturating_add(overhead);
        if timeline.overhead >= OVERHEAD_GRAIN_NS {
            let overhead = std::mem::take(&mut timeline.overhead) as f64;
            for (index, Scenario { network, .. }) in self.scenarios.iter().enumerate() {
                self.scratch[index] = if network.is_ideal { -overhead } else { 0.0 };
                timeline.communicating[index] += overhead + self.scratch[index];
            }
            timeline.work_on_host(RunningTime::ZERO, &self.scratch);
        }
    }

    /// Where a mark is in `marks`.
    #[inline]
    fn place_of(&self, mark: SlotId) -> Range<usize> {
        mark.index() * self.scenarios.len()..(mark.index() + 1) * self.scenarios.len()
    }

    #[inline]
    fn keep(&mut self, mark: SlotId, shifts: &[f64]) {
        let place = self.place_of(mark);
        self.marks.resize(self.marks.len().max(place.end), 0.0);
        self.marks[place].copy_from_slice(shifts);
    }

    fn join(&mut self, event: EventHeader, mark: SlotId, collective: SlotId, is_first: bool) {
        let has_latency = self.scenarios.iter().any(|it| it.network.latency_ns != 0.0);
        let (shifts, all) = (&self.marks[self.place_of(mark)], self.collectives.entry(collective));
        if is_first {
            all.clear();
        }
        all.add(event.time, shifts, has_latency.then(|| self.topology.node(event.group)));
    }

    /// `spans` has when each group that communicated began and ended, and for how long it was paused.
    /// A job without any is measured by its work. Returns that length too.
    pub fn finish(
        self,
        spans: &[(usize, RunningTime, RunningTime, u64)],
    ) -> (u64, Vec<Prediction>) {
        let Self { mut timelines, cuts, .. } = self;
        let of_work = timelines.iter_mut().enumerate().filter_map(|(group, timeline)| {
            let (begin, end) = spans.is_empty().then(|| timeline.end_with_work())??;
            Some((group, begin, end, 0))
        });
        let spans = Vec::from_iter(of_work.chain(spans.iter().copied()));
        let first = spans.iter().map(|&(_, begin, ..)| begin).min().unwrap_or_default();
        let length = |from, &(_, _, end, paused): &(_, _, RunningTime, u64)| {
            end.since(from).saturating_sub(paused) as f64
        };
        let predict = |(index, cuts): (usize, Vec<Cut>)| {
            let (mut run, mut unsure, mut most_work) = (0.0f64, 0.0f64, 0.0f64);
            for span @ &(group, begin, ..) in &spans {
                let timeline = &timelines[group];
                let shift = timeline.shifts_at_end()[index];
                run = run.max(length(first, span) + shift);
                unsure = unsure.max(timeline.unsure[index].0);
                most_work =
                    most_work.max(length(begin, span) + shift - timeline.communicating[index]);
            }
            let (unsure_ns, most_work_ns) = (unsure as u64, most_work as u64);
            Prediction { run_ns: run.round() as u64, unsure_ns, most_work_ns, cuts }
        };
        let measured = spans.iter().map(|span| length(first, span) as u64).max().unwrap_or(0);
        (measured, cuts.into_iter().enumerate().map(predict).collect())
    }
}
