//! The buffer that a kernel's probes fill, as `include/rankscope_probes.h` lays it out.

use crate::activity::{Activity, ClockReading, GpuTime, Probed, ProbesDropped};
use crate::event::{CommId, NameId};
use crate::time::LocalTime;

/// A start, a size, a value, and a tag that packs the rest.
pub type Record = [u64; 4];
/// The GPU's time, and the host's before and after.
pub type Reading = [u64; 3];

/// The last that a tag can hold stands for all from there on.
pub const MOST_NAMES: usize = 2047;

/// A buffer's contents, on the host. It has a lane for each group of each block.
pub struct ProbeBuffer<'a> {
    pub kernel: NameId,
    pub names: &'a [NameId],
    pub device: u32,
    pub stream: u64,
    pub groups: u32,
    /// How many records each lane has made, and last those of the groups that had none.
    pub counts: &'a [u64],
    /// The same number for each lane.
    pub records: &'a [Record],
    pub readings: &'a [Reading],
}

impl ProbeBuffer<'_> {
    fn lanes(&self) -> impl Iterator<Item = &[Record]> {
        let room = self.records.len() / self.counts.len().saturating_sub(1).max(1);
        let lanes = self.records.chunks_exact(room.max(1)).zip(self.counts);
        lanes.map(move |(lane, &count)| &lane[..room.min(count as usize)])
    }

    pub fn dropped(&self) -> u64 {
        let made = self.counts.iter().fold(0, |all, &count| count.saturating_add(all));
        made - self.lanes().map(|lane| lane.len() as u64).sum::<u64>()
    }

    pub fn activities(&self) -> impl Iterator<Item = Activity> {
        let (device, records) = (self.device, self.dropped());
        let readings = self.readings.iter().map(move |&[gpu, before, after]| {
            let (not_before, not_after) = (LocalTime(before), LocalTime(after));
            ClockReading { gpu: GpuTime(gpu), not_before, not_after, comm: CommId::NONE, device }
        });
        let spans = (0..).zip(self.lanes()).flat_map(move |(lane, records)| {
            records.iter().map(move |record| self.probed(lane, record))
        });
        let dropped = (records > 0).then_some(ProbesDropped { records }.into());
        dropped.into_iter().chain(readings.map(Into::into)).chain(spans.map(Into::into))
    }

    fn probed(&self, lane: u32, &[start, size, value, tag]: &Record) -> Probed {
        let (name, depth) = (tag as u16 >> 5, (tag >> 1 & 15) as u32);
        let names = &self.names[..self.names.len().min(MOST_NAMES)];
        let name = names.get(usize::from(name)).copied().unwrap_or_default();
        Probed {
            start: GpuTime(start),
            duration: tag >> 16,
            size,
            value,
            name: if depth == 0 { self.kernel } else { name },
            kernel: self.kernel,
            device: self.device,
            stream: self.stream,
            block: lane / self.groups.max(1),
            group: lane % self.groups.max(1),
            depth,
            is_instant: tag & 1 == 1,
        }
    }
}
