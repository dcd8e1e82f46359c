//! Ranks on GPUs, and the connections between them.

use crate::kernel::{
    self, Batch, GATE_BYTES, MOST_GROUPS, PingPong, SLOTS, THREADS, Task, Watchdog,
};
use crate::plan::{self, Operation, Part, Protocol, Region, Route, Tuning};
use crate::sys::{Memory, Stream};
use crate::{Error, Gpu, Result};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

/// The words of a rank's own memory.
const FAULT: u64 = 0;
const ANSWER: u64 = 1;
const TICKETS: u64 = 2;
const WORDS: u64 = TICKETS + MOST_GROUPS as u64;

/// Once a wait has timed out, its counts of steps are wrong, and every later launch fails too.
pub struct Mesh<'a> {
    ranks: Vec<Rank<'a>>,
    connections: BTreeMap<Route, Connection<'a>>,
    tuning: Tuning,
}

struct Rank<'a> {
    gpu: &'a Gpu,
    stream: Stream<'a>,
    words: Memory<'a>,
}

/// Each end polls its own memory, and writes to the other's. The rings follow the receiver's gates.
struct Connection<'a> {
    at_sender: Memory<'a>,
    at_receiver: Memory<'a>,
}

/// One rank's kernel. It can be launched again and again.
#[derive(Clone)]
pub struct Launch {
    pub rank: u32,
    pub parts: Vec<Part>,
    pub(crate) batch: Batch,
}

impl<'a> Mesh<'a> {
    /// A rank for each of `gpus`, which must be [connected](Gpu::connect) where their ranks talk.
    pub fn new(gpus: &[&'a Gpu], tuning: Tuning) -> Result<Self> {
        let rank = |&gpu: &&'a Gpu| {
            let rank = Rank { gpu, stream: gpu.device.stream()?, words: gpu.allocate(8 * WORDS)? };
            rank.words.write(0, &[0; 8 * WORDS as usize]).map(|()| rank)
        };
        // Blocks wait for their peers, so those of all ranks on a GPU must run at once.
        let sharers = |gpu: &Gpu| gpus.iter().filter(|other| other.number == gpu.number).count();
        let room = gpus.iter().map(|gpu| gpu.shape.multiprocessors / sharers(gpu) as u32);
        let tuning = Tuning { channels: room.fold(tuning.channels, u32::min).max(1), ..tuning };
        let ranks = gpus.iter().map(rank).collect::<Result<_>>()?;
        Ok(Self { ranks, connections: BTreeMap::new(), tuning })
    }

    pub(crate) fn place(&self, rank: u32) -> (&'a Gpu, &Stream<'a>) {
        let Rank { gpu, stream, .. } = &self.ranks[rank as usize];
        (gpu, stream)
    }

    /// Takes each rank's operations, and gives a launch for each rank that has anything to do.
    pub fn prepare(&mut self, operations: &[Vec<Operation>]) -> Result<Vec<Launch>> {
        assert_eq!(operations.len(), self.ranks.len());
        let mut shapes = Vec::from_iter(self.ranks.iter().map(|rank| rank.gpu.shape));
        let is_local = |(rank, own): (u32, &Vec<Operation>)| own.iter().all(|it| it.peer() == rank);
        // A local copy may fill the GPU only if no block waits for a peer.
        if !(0..).zip(operations).all(is_local) {
            shapes.iter_mut().for_each(|shape| shape.multiprocessors = self.tuning.channels);
        }
        let parts = plan::plan(operations, &shapes, self.tuning)?;
        let busy = (0..).zip(parts).filter(|(_, parts)| !parts.is_empty());
        busy.map(|(rank, parts)| self.launch_of(rank, parts)).collect()
    }

    fn launch_of(&mut self, rank: u32, parts: Vec<Part>) -> Result<Launch> {
        let mut tasks = [Task::default(); MOST_GROUPS];
        for (task, part) in tasks.iter_mut().zip(&parts) {
            *task = self.task(part)?;
        }
        let Rank { gpu, words, .. } = &self.ranks[rank as usize];
        let watchdog = Watchdog {
            fault: words.address + 8 * FAULT,
            timeout_ns: self.tuning.timeout.as_nanos().min(1 << 60) as u64,
            nanoseconds_a_tick: gpu.nanoseconds_a_tick,
        };
        let (tickets, count) = (words.address + 8 * TICKETS, parts.len() as u32);
        let batch =
            Batch { watchdog, probes: kernel::ProbeBuffer::default(), tickets, count, tasks };
        Ok(Launch { rank, parts, batch })
    }

    fn task(&mut self, &Part { transfer, is_send, ref threads }: &Part) -> Result<Task> {
        let plan::Transfer { route, source: from, destination: to, bytes, channels, share, chunk } =
            transfer;
        let task = Task {
            from,
            to,
            bytes,
            share,
            chunk,
            channels,
            protocol: route.protocol as u32,
            is_send: is_send.into(),
            peer: if is_send { route.to } else { route.from },
            first_thread: threads.start,
            threads: threads.end - threads.start,
            ..Task::default()
        };
        if route.protocol == Protocol::Local {
            return Ok(Task { share: bytes.div_ceil(chunk.into()), ..task });
        }
        let Connection { at_sender, at_receiver } = self.connection(route)?;
        let [own, peers] =
            if is_send { [at_sender, at_receiver] } else { [at_receiver, at_sender] };
        let rings = at_receiver.address + at_sender.bytes;
        Ok(Task { rings, own_gates: own.address, peers_gates: peers.address, ..task })
    }

    fn connection(&mut self, route: Route) -> Result<&Connection<'a>> {
        let new = match self.connections.entry(route) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(new) => new,
        };
        let chunk = u64::from(self.tuning.chunk_for(route.protocol));
        let slot = match route.protocol {
            Protocol::Ll => 2 * chunk,
            Protocol::Simple => chunk,
            Protocol::Direct | Protocol::Local => 0,
        };
        let zeroed = |rank: u32, bytes: u64| {
            let Rank { gpu, stream, .. } = &self.ranks[rank as usize];
            let memory = gpu.device.allocate(u64::from(self.tuning.channels) * bytes, true)?;
            stream.zero(memory.region(0..memory.bytes))?;
            stream.wait().map(|()| memory)
        };
        let at_sender = zeroed(route.from, GATE_BYTES)?;
        let at_receiver = zeroed(route.to, GATE_BYTES + SLOTS * slot)?;
        Ok(new.insert(Connection { at_sender, at_receiver }))
    }

    pub fn launch(&self, launch: &Launch) -> Result<()> {
        self.place(launch.rank).1.launch(kernel::SEND_RECV, launch.blocks(), THREADS, &launch.batch)
    }

    /// Waits for all ranks. It fails if any has given up on a peer.
    pub fn finish(&self) -> Result<()> {
        self.wait()?;
        for (rank, Rank { words, .. }) in (0..).zip(&self.ranks) {
            let fault = words.read_words(FAULT..FAULT + 1)?[0];
            if fault != 0 {
                let (peer, channel, was_sending) =
                    ((fault >> 32) as u32, fault as u32 >> 2, fault & 2 != 0);
                let timeout = self.tuning.timeout;
                return Err(Error::TimedOut { rank, peer, channel, was_sending, timeout });
            }
        }
        Ok(())
    }

    pub(crate) fn wait(&self) -> Result<()> {
        self.ranks.iter().try_for_each(|rank| rank.stream.wait())
    }

    /// Passes up to 8 bytes to and fro by LL inside two running kernels, and returns the nanoseconds
    /// for one way. Each of the two ranks has what it sends, and where it receives.
    pub fn ping_pong(&mut self, ends: [(u32, [Region; 2]); 2], round_trips: u32) -> Result<u64> {
        let [first, second] = ends;
        let mut operations = vec![Vec::new(); self.ranks.len()];
        for ((rank, [data, room]), (peer, _)) in [(first, second), (second, first)] {
            let receive = Operation::Receive { from: peer, data: room, is_registered: false };
            operations[rank as usize] = vec![Operation::Send { to: peer, data }, receive];
        }
        let chosen = self.tuning.most_for_ll.replace(u64::MAX);
        let launches = self.prepare(&operations);
        self.tuning.most_for_ll = chosen;
        for Launch { rank, parts, batch: Batch { watchdog, tasks, .. } } in launches? {
            let Rank { stream, words, .. } = &self.ranks[rank as usize];
            let [out, back] =
                if parts[0].is_send { [0, 1] } else { [1, 0] }.map(|part| tasks[part]);
            let (nanoseconds, is_first) = (words.address + 8 * ANSWER, u32::from(rank == first.0));
            let task = PingPong { watchdog, out, back, nanoseconds, round_trips, is_first };
            stream.launch(kernel::PING_PONG, 1, 1, &task)?;
        }
        self.finish()?;
        let time = self.ranks[first.0 as usize].words.read_words(ANSWER..ANSWER + 1)?[0];
        Ok(time / (2 * u64::from(round_trips.max(1))))
    }

    /// Moves every connection on to a step that would take hours to reach, to test what happens there.
    pub fn skip_to_step(&self, step: u64) -> Result<()> {
        self.finish()?;
        let mut gate = [0; GATE_BYTES as usize];
        gate[..16].copy_from_slice([step.to_le_bytes(); 2].as_flattened());
        let gates = gate.repeat(self.tuning.channels as usize);
        let mut ends = self.connections.values().flat_map(|it| [&it.at_sender, &it.at_receiver]);
        ends.try_for_each(|end| end.write(0, &gates))
    }
}

impl Launch {
    pub fn blocks(&self) -> u32 {
        self.parts.iter().map(|part| part.transfer.channels).max().unwrap_or(0)
    }
}
