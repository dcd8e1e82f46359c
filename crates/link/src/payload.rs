//! Fresh random bytes on one GPU, and room for them on another.

use crate::kernel::{self, CHECK, FILL, Function, THREADS};
use crate::plan::Region;
use crate::sys::{Memory, Stream};
use crate::{Gpu, Result};

/// Bytes on each side of the room, which must stay as they are.
const GUARD: u64 = 256;

pub struct Payload<'a> {
    source: Side<'a>,
    destination: Side<'a>,
    bytes: u64,
    seed: u64,
}

struct Side<'a> {
    gpu: &'a Gpu,
    stream: Stream<'a>,
    /// Its first word counts wrong bytes.
    memory: Memory<'a>,
    start: u64,
}

impl<'a> Payload<'a> {
    /// Each end has a GPU, and its data's distance from a well-aligned address.
    pub fn new(from: (&'a Gpu, u64), to: (&'a Gpu, u64), bytes: u64) -> Result<Self> {
        let side = |(gpu, offset): (&'a Gpu, u64)| {
            let start = 2 * GUARD + offset;
            let memory = gpu.allocate(bytes.saturating_add(start + GUARD))?;
            Result::Ok(Side { gpu, stream: gpu.device.stream()?, memory, start })
        };
        let mut payload = Self { source: side(from)?, destination: side(to)?, bytes, seed: 0 };
        payload.refresh().map(|()| payload)
    }

    pub fn source(&self) -> Region {
        self.source.memory.region(self.source.start..self.source.start + self.bytes)
    }

    pub fn destination(&self) -> Region {
        self.destination.memory.region(self.destination.start..self.destination.start + self.bytes)
    }

    /// Each with its own seed, or a copy that ran over both ends would keep them right.
    fn guards(&self) -> [(Region, u64); 2] {
        let Side { memory, start, .. } = &self.destination;
        [(start - GUARD, 1), (start + self.bytes, 2)]
            .map(|(at, salt)| (memory.region(at..at + GUARD), self.seed ^ salt))
    }

    /// Draws new bytes, and makes every byte of the room differ from them.
    pub fn refresh(&mut self) -> Result<()> {
        self.seed = fastrand::u64(..);
        self.source.run(FILL, self.source(), self.seed, false)?;
        self.destination.run(FILL, self.destination(), self.seed, true)?;
        for (guard, seed) in self.guards() {
            self.destination.run(FILL, guard, seed, false)?;
        }
        self.source.stream.wait().and(self.destination.stream.wait())
    }

    /// Those that have not arrived as they were sent, and any that were changed around them.
    pub fn wrong_bytes(&self) -> Result<u64> {
        let side @ Side { stream, memory, .. } = &self.destination;
        stream.zero(memory.region(0..8))?;
        for (region, seed) in self.guards().into_iter().chain([(self.destination(), self.seed)]) {
            side.run(CHECK, region, seed, false)?;
        }
        stream.wait()?;
        Ok(memory.read_words(0..1)?[0])
    }
}

impl Side<'_> {
    fn run(
        &self,
        function: Function<kernel::Payload>,
        region: Region,
        seed: u64,
        is_inverted: bool,
    ) -> Result<()> {
        let (Region { address: bytes, bytes: count }, wrong) = (region, self.memory.address);
        let blocks =
            count.div_ceil(THREADS.into()).clamp(1, 4 * u64::from(self.gpu.shape.multiprocessors));
        let payload =
            kernel::Payload { bytes, count, seed, wrong, is_inverted: is_inverted.into() };
        self.stream.launch(function, blocks as u32, THREADS, &payload)
    }
}
