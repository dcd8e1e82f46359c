//! The host's side of the kernel's probes. `include/rankscope_probes.h` does this for C++.

use crate::kernel::{PROBES, ProbeBuffer, READ_TIMER, TimerRequest};
use crate::plan::Protocol;
use crate::sys::Memory;
use crate::{Launch, Mesh, Result};
use rankscope_format::activity::Activity;
use rankscope_format::clock;
use rankscope_format::event::NameId;
use rankscope_format::probes::{self, Reading, Record};

/// Probes have the ids from 1 on, in their order, and this follows them.
pub const KERNEL: NameId = NameId(PROBES.len() as u32 + 1);
const READINGS: u64 = 4;
const RECORD_WORDS: u64 = size_of::<Record>() as u64 / 8;
/// For each rank. Tiny chunks of a huge message would need more.
const MOST_RECORDS: u64 = 4 << 20;

pub struct Probes<'a> {
    /// It has its probes on.
    pub launch: Launch,
    records: Memory<'a>,
    /// The timer's readings follow.
    counts: Memory<'a>,
    readings: Vec<Reading>,
}

pub fn name_of(probe: &str) -> NameId {
    NameId(PROBES.iter().position(|&name| name == probe).map_or(0, |place| place as u32 + 1))
}

impl<'a> Probes<'a> {
    /// For each of `launches`, with room to run it `times` times.
    pub fn of_each(mesh: &Mesh<'a>, launches: &[Launch], times: u32) -> Result<Vec<Self>> {
        launches.iter().map(|launch| Self::new(mesh, launch, times)).collect()
    }

    fn new(mesh: &Mesh<'a>, launch: &Launch, times: u32) -> Result<Self> {
        let ((gpu, stream), blocks, groups) =
            (mesh.place(launch.rank), launch.blocks(), launch.parts.len() as u32);
        let transfers = launch.parts.iter().map(|part| &part.transfer);
        let in_steps =
            transfers.filter(|it| matches!(it.route.protocol, Protocol::Ll | Protocol::Simple));
        // Each step may wait, and copies. The transfer and the kernel are spans too.
        let each = 2 * in_steps.map(|it| it.steps()).max().unwrap_or(1) + 2;
        let lanes = u64::from(blocks * groups);
        let capacity = (each * u64::from(times)).min(MOST_RECORDS / lanes);
        let records = gpu.allocate(8 * RECORD_WORDS * lanes * capacity)?;
        let counts = gpu.allocate(8 * (lanes + 1 + READINGS))?;
        stream.zero(records.region(0..records.bytes))?;
        stream.zero(counts.region(0..counts.bytes))?;
        let mut launch = launch.clone();
        launch.batch.probes = ProbeBuffer {
            records: records.address,
            counts: counts.address,
            blocks,
            groups,
            capacity: capacity as u32,
            nanoseconds_a_tick: gpu.nanoseconds_a_tick,
        };
        let mut probes = Self { launch, records, counts, readings: Vec::new() };
        probes.read_timer(mesh).map(|()| probes)
    }

    fn first_reading(&self) -> u64 {
        self.counts.bytes / 8 - READINGS
    }

    fn read_timer(&mut self, mesh: &Mesh) -> Result<()> {
        let (gpu, stream) = mesh.place(self.launch.rank);
        stream.wait()?;
        for word in self.first_reading()..self.first_reading() + READINGS {
            let (time, not_before) = (self.counts.address + 8 * word, clock::now().0);
            let request = TimerRequest { time, nanoseconds_a_tick: gpu.nanoseconds_a_tick.into() };
            stream.launch(READ_TIMER, 1, 1, &request)?;
            stream.wait()?;
            let not_after = clock::now().0;
            self.readings.push([self.counts.read_words(word..word + 1)?[0], not_before, not_after]);
        }
        Ok(())
    }

    pub fn collect(mut self, mesh: &Mesh) -> Result<Vec<Activity>> {
        self.read_timer(mesh)?;
        let records = self.records.read_words(0..self.records.bytes / 8)?;
        let buffer = probes::ProbeBuffer {
            kernel: KERNEL,
            names: &PROBES.map(name_of),
            device: mesh.place(self.launch.rank).0.number,
            // Ranks that share a GPU are told apart by this.
            stream: self.launch.rank.into(),
            groups: self.launch.parts.len() as u32,
            counts: &self.counts.read_words(0..self.first_reading())?,
            records: records.as_chunks().0,
            readings: &self.readings,
        };
        Ok(buffer.activities().collect())
    }
}
