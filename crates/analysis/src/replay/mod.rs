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
mod input;
mod network;
mod scenario;
mod shifts;
mod timeline;
mod wait_run;

pub(crate) use input::{ReplayInput, Returned};
pub(crate) use network::Topology;
pub use scenario::{Change, Changes, Network, Scenario};

use crate::slots::{BySlot, SlotId};
use arrivals::Arrivals;
use network::Hops;
use rankscope_ledger::size_class_floor;
use rankscope_model::stream::{
    Blocking, EventHeader, GroupIndex, SizeClass, Waiter, Work, WorkKind,
};
use rankscope_model::{Model, RunningTime};
use shifts::Shifts;
use std::ops::Range;
use timeline::Timeline;

/// An instance that a scenario shortens by this much, and by this share of the run, is noted.
const NOTED_CUT: (f64, f64) = (1e6, 0.001);
const LONGEST_LATENCY_NS: u64 = 1_000_000;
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

/// What the call that is ending has depended on so far.
struct Dependencies {
    /// When the last of it came: as recorded, and in each scenario.
    released: RunningTime,
    latest: Vec<f64>,
    /// The most further crossings of the network that any of its exchanges needs once both ends are there.
    handshake: f64,
    held: Option<(GroupIndex, u64)>,
    /// The quickest time of the slowest of its links, and the usual time of such a link.
    slow_link: Option<(u64, u64)>,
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
    /// The most that any group would spend outside communication.
    pub most_work_ns: u64,
    /// In the order of time.
    pub cuts: Vec<Cut>,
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
            call: Dependencies::none(vec![0.0; count]),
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
            ReplayInput::DependOnAll { event, collective, members } => {
                self.depend_on_all(event, collective, members)
            }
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

    #[inline]
    fn depend_on(&mut self, event: EventHeader, partner: EventHeader, mark: SlotId, how: Link) {
        let shifts = &self.marks[self.place_of(mark)];
        let Hops { after_partner, after_both } = self.topology.hops(event, partner.group, how);
        // What it depended on had come by its end, whatever the clocks say.
        let time = partner.time.min(event.time);
        let each = self.call.latest.iter_mut().zip(shifts.iter()).zip(self.scenarios);
        for ((latest, shift), scenario) in each {
            let arrival = time.0 as f64 + shift + after_partner * scenario.network.latency_ns;
            *latest = latest.max(arrival);
        }
        self.call.released = self.call.released.max(time);
        self.call.handshake = self.call.handshake.max(after_both);
    }

    /// Hardly any transfer takes as long as the clocks say that this one did.
    fn doubt_clocks(
        &mut self,
        partner: RunningTime,
        mark: SlotId,
        released: RunningTime,
        largest: SizeClass,
    ) {
        let (bytes, shifts) = (size_class_floor(largest.into()), &self.marks[self.place_of(mark)]);
        if released.since(partner) > LONGEST_LATENCY_NS.saturating_add(bytes.saturating_mul(2)) {
            let arrivals = self.call.latest.iter_mut().zip(shifts.iter());
            arrivals.for_each(|(latest, shift)| *latest = latest.max(released.0 as f64 + shift));
            self.call.released = self.call.released.max(released);
        }
    }

    fn depend_on_all(&mut self, event: EventHeader, collective: SlotId, members: u32) {
        let all = &self.collectives[collective];
        let (node, rounds) = (self.topology.node(event.group), self.topology.rounds(members));
        let too_late = all.time.since(event.time) as f64;
        for (index, latest) in self.call.latest.iter_mut().enumerate() {
            let delay = rounds * self.scenarios[index].network.latency_ns;
            *latest = latest.max(all.latest(index, node, delay) - too_late);
        }
        self.call.released = self.call.released.max(all.time.min(event.time));
    }

    #[inline]
    fn returned(&mut self, Returned { event, blocked, end, largest, is_counted }: Returned) {
        let (timeline, call) = (&mut self.timelines[event.group as usize], &mut self.call);
        self.last_call.clear();
        if blocked.how == Blocking::InPassing {
            timeline.defer(&call.latest);
        } else if blocked.how == Blocking::Waits {
            let is_on_gpu = event.is_on_gpu;
            let since = timeline.ready(blocked.since.min(end), is_on_gpu, &mut self.scratch);
            let function = self.model.global_defs().sites[event.site as usize].name;
            let mut begun = (since, &self.scratch[..]);
            if !is_on_gpu {
                timeline.take_deferred(&mut call.latest);
                begun =
                    timeline.waits.add(since..end, &self.scratch, (call.released, &call.latest));
            }
            let transfer = end.since(begun.0.max(call.released)) as f64;
            let own = transfer.min(blocked.no_core as f64);
            let theirs =
                call.held.map(|(partner, time)| (partner, (transfer - own).min(time as f64)));
            let no_core = [(event.group, own), theirs.unwrap_or_default()];
            let moving = transfer - no_core[0].1 - no_core[1].1;
            for (index, Scenario { network, with_cores, .. }) in self.scenarios.iter().enumerate() {
                let mut transfer = transfer;
                if is_counted {
                    transfer = network.transfer(moving, function, largest, call.slow_link);
                    transfer += call.handshake * network.latency_ns;
                    let remains =
                        |it: &&(GroupIndex, f64)| it.1 > 0.0 && !with_cores.contains(&it.0);
                    transfer += no_core.iter().filter(remains).map(|(_, time)| time).sum::<f64>();
                }
                let released = begun.1[index].max(call.latest[index]);
                call.latest[index] = released + transfer;
                if self.on_replayed.is_some() {
                    let since = self.scratch[index];
                    let [released, end] = [released, released + transfer].map(|it| it.max(since));
                    self.last_call.push(ReplayedCall { since, released, end });
                }
            }
            let each = self.scratch.iter_mut().zip(&call.latest).zip(&mut timeline.communicating);
            for ((own, transferred), communicating) in each {
                let ended = own.max(*transferred);
                *communicating += ended - *own;
                *own = ended - end.0 as f64;
            }
            timeline.end_call(end, is_on_gpu, &self.scratch);
            if is_on_gpu {
                let host = timeline.siblings.start;
                self.timelines[host as usize].synchronise(end, &self.scratch);
            }
            if let Some(on_replayed) = &mut self.on_replayed {
                let (group, waiter) = (event.group, Waiter::of(event, blocked));
                on_replayed(ReplayedWait {
                    group,
                    waiter,
                    end: event.time,
                    scenarios: &self.last_call,
                });
            }
        }
        self.call = Dependencies::none(std::mem::take(&mut self.call.latest));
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
            let (mut run, mut most_work) = (0.0f64, 0.0f64);
            for span @ &(group, begin, ..) in &spans {
                let timeline = &timelines[group];
                let shift = timeline.shifts_at_end()[index];
                run = run.max(length(first, span) + shift);
                most_work =
                    most_work.max(length(begin, span) + shift - timeline.communicating[index]);
            }
            Prediction { run_ns: run.round() as u64, most_work_ns: most_work as u64, cuts }
        };
        let measured = spans.iter().map(|span| length(first, span) as u64).max().unwrap_or(0);
        (measured, cuts.into_iter().enumerate().map(predict).collect())
    }
}

/// How a call depends on a partner's posting, which decides how often the network is crossed.
#[derive(Clone, Copy)]
pub(crate) enum Link {
    Receives(SizeClass),
    Sends(SizeClass),
    /// In a collective of so many members.
    FollowsRoot(u32),
    Other,
}

impl Dependencies {
    #[inline]
    fn none(mut latest: Vec<f64>) -> Self {
        latest.fill(f64::NEG_INFINITY);
        Self { released: RunningTime::ZERO, latest, handshake: 0.0, held: None, slow_link: None }
    }
}
