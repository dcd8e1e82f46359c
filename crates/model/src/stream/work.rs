//! Makes the stream's events of one rank's work.

use super::definitions::GlobalDefs;
use super::event::{Event, EventKind, Location, Work, WorkKind};
use crate::RunningClock;
use crate::work::{Instance, InstanceSink, LocalPiece, LocalRows, SHORTEST_NS};
use rankscope_format::time::LocalTime;
use rankscope_ledger::GpuObservation;
use std::collections::VecDeque;

pub struct WorkEvents<'a> {
    /// For the caller to take.
    pub events: VecDeque<Event>,
    pub clock: RunningClock<'a>,
    pub defs: &'a GlobalDefs,
    pub rank_index: usize,
    pub rows: &'a LocalRows,
    /// Otherwise it leaves out the instances that no replay would change.
    pub wants_all: bool,
}

impl InstanceSink for WorkEvents<'_> {
    #[inline]
    fn instance(&mut self, instance: Instance) {
        let Instance { piece, device, start, end, duration, scale, launch, kernel } = instance;
        let rows = if duration < SHORTEST_NS { &self.rows.with_shortest } else { &self.rows.all };
        let row = piece.filter(|_| !rows.is_empty()).and_then(|piece| rows.get(&piece).copied());
        let is_polling = matches!(piece, Some(LocalPiece::BetweenPolls { .. }));
        if row.is_none() && (is_polling || !self.wants_all && scale == 1.0) {
            return;
        }
        let launch = launch.map(|launch| self.clock.at(launch));
        let (time, kind) = match (kernel, device) {
            (Some(kernel), _) => (start, WorkKind::Kernel(kernel)),
            (_, Some(_)) => (end, WorkKind::BeforeOperation { launch }),
            (_, None) => (end, WorkKind::Host { ends_in_launch: launch.is_some() }),
        };
        let duration = duration.saturating_sub(self.clock.suspended(start, end));
        self.events.push_back(Event {
            time: self.clock.at(time),
            overhead: 0,
            group: self.defs.group_of(self.rank_index, device),
            location: match device {
                Some(_) => Location::Stream(0),
                None => Location::Thread(self.clock.rank.log.identity.pid),
            },
            site: 0,
            kind: EventKind::Work(Work { row, duration, scale, kind }),
        });
    }

    fn time_on_gpu(&mut self, device: u32, seen: GpuObservation) -> Option<LocalTime> {
        self.clock.rank.time_on_gpu(device, seen.gpu)
    }
}
