//! Times and checks transfers of each size, over every pair of GPUs.

use crate::plan::{Operation, Protocol, Tuning};
use crate::probes::{Probes, name_of};
pub use crate::verdict::Pair;
use crate::{Gpu, Launch, Machine, Mesh, Payload, Result, verdict};
use rankscope_format::activity::Activity;
use rankscope_format::clock;
use rankscope_format::time::LocalTime;
use serde::Serialize;
use std::ops::Range;
use std::time::Instant;

/// A time is the median of this many rounds of launches, one behind the other.
const ROUNDS: usize = 7;
const ROUND_NS: u64 = 3_000_000;
const LAUNCHES_A_ROUND: Range<u64> = 2..400;
const PING_BYTES: u64 = 8;
const ROUND_TRIPS: u32 = 2000;
/// What a default size must leave of a GPU's free memory.
const HEADROOM: u64 = 512 << 20;

#[derive(Default)]
pub struct Options {
    /// None is from 8 bytes to 1 GiB, as far as there is room.
    pub sizes: Option<Vec<u64>>,
    /// Of the source and the destination, from well-aligned addresses.
    pub offsets: [u64; 2],
    pub is_registered: bool,
    /// Also time each transfer with its probes on.
    pub times_probes: bool,
    pub tuning: Tuning,
}

#[derive(Debug, Default, Serialize)]
pub struct Results {
    pub ranks: Vec<RankRow>,
    pub runs: Vec<Run>,
    pub pairs: Vec<Pair>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct RankRow {
    pub rank: u32,
    pub device: u32,
    pub name: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Run {
    pub from: u32,
    pub to: u32,
    pub protocol: &'static str,
    /// It went straight into a registered buffer.
    pub direct: bool,
    pub bytes: u64,
    pub time_ns: u64,
    pub wrong_bytes: u64,
    /// The driver's own copy, timed alike. None for no bytes.
    pub memcpy_ns: Option<u64>,
    pub probed_ns: Option<u64>,
    /// The part of each end's time in `wait_peer`. None for a send to self.
    pub send_waiting: Option<f64>,
    pub recv_waiting: Option<f64>,
}

/// What the probes saw of a run's last transfer, which took place `during` these times.
pub struct Trace {
    pub during: Range<LocalTime>,
    pub activities: Vec<Activity>,
}

/// Fills in `results` as it goes, so a failure loses none. `show` hears of each run.
pub fn sweep(
    machine: &Machine,
    options: &Options,
    results: &mut Results,
    mut show: impl FnMut(&Run, Trace) -> Result<()>,
) -> Result<()> {
    let gpus = match &machine.gpus[..] {
        [only] => vec![only; 2],
        several => several.iter().collect(),
    };
    for (rank, gpu) in (0..).zip(&gpus) {
        results.ranks.push(RankRow { rank, device: gpu.number, name: gpu.name.clone() });
    }
    let sizes = options.sizes.clone().map_or_else(|| default_sizes(machine), Ok)?;
    let ranks = 0..gpus.len() as u32;
    let pairs = ranks.clone().flat_map(|from| ranks.clone().map(move |to| (from, to)));
    let selves = (0..machine.gpus.len() as u32).map(|rank| (rank, rank));
    for (from, to) in selves.chain(pairs.filter(|(from, to)| from != to)) {
        let ends = [from, to].map(|rank| (rank, gpus[rank as usize]));
        if !ends[0].1.connect(ends[1].1)? {
            let warning = format!("GPUs {from} and {to} have no peer access, and were not tested");
            results.warnings.extend((from < to).then_some(warning));
            continue;
        }
        let mut link =
            Link { mesh: Mesh::new(&gpus, options.tuning)?, ranks: gpus.len(), ends, options };
        let first = results.runs.len();
        for &bytes in &sizes {
            let (run, trace) = link.run(bytes)?;
            show(results.runs.push_mut(run), trace)?;
        }
        let ping_pong = (from != to).then(|| link.ping_pong()).transpose()?;
        results.pairs.push(Pair::of(from, to, &results.runs[first..], ping_pong));
    }
    verdict::flag_slow(&mut results.pairs, |rank| &gpus[rank as usize].name);
    Ok(())
}

fn default_sizes(machine: &Machine) -> Result<Vec<u64>> {
    let mut free = u64::MAX;
    for gpu in &machine.gpus {
        free = free.min(gpu.device.free_bytes()?);
    }
    let most = (free.saturating_sub(HEADROOM) / 2).max(1 << 20);
    Ok((3..=30).step_by(3).map(|bits| 1 << bits).filter(|&bytes| bytes <= most).collect())
}

struct Link<'a> {
    mesh: Mesh<'a>,
    ranks: usize,
    /// The sender, then the receiver.
    ends: [(u32, &'a Gpu); 2],
    options: &'a Options,
}

impl Link<'_> {
    fn run(&mut self, bytes: u64) -> Result<(Run, Trace)> {
        let [(from, sender), (to, receiver)] = self.ends;
        let &Options { offsets, is_registered, .. } = self.options;
        let mut payload = Payload::new((sender, offsets[0]), (receiver, offsets[1]), bytes)?;
        let mut operations = vec![Vec::new(); self.ranks];
        operations[from as usize].push(Operation::Send { to, data: payload.source() });
        let data = payload.destination();
        operations[to as usize].push(Operation::Receive { from, data, is_registered });
        let mut launches = self.mesh.prepare(&operations)?;
        launches.sort_by_key(|launch| launch.rank != from);
        let protocol = launches
            .first()
            .map_or(Protocol::Local, |first| first.parts[0].transfer.route.protocol);
        let direct = protocol == Protocol::Direct;
        let mut run = Run { from, to, bytes, protocol: name(protocol), direct, ..Run::default() };

        self.time(&launches, &payload, &mut run)?;
        payload.refresh()?;
        let trace = self.trace(&launches)?;
        run.wrong_bytes += payload.wrong_bytes()?;
        (run.send_waiting, run.recv_waiting) =
            (trace.waiting("send", from), trace.waiting("recv", to));
        Ok((run, trace))
    }

    /// The rivals take turns, so that a change of the GPU's clocks touches them alike.
    fn time(&self, launches: &[Launch], payload: &Payload, run: &mut Run) -> Result<()> {
        let mesh = &self.mesh;
        let round = |count: u64, go: &dyn Fn() -> Result<()>| {
            let start = Instant::now();
            (0..count).try_for_each(|_| go()).and_then(|()| mesh.wait())?;
            let time = start.elapsed().as_nanos() as u64 / count;
            mesh.finish().map(|()| time)
        };
        let plain = || launches.iter().try_for_each(|launch| mesh.launch(launch));
        let by_driver = || mesh.place(run.from).1.copy(payload.source(), payload.destination());
        round(1, &plain)?;
        let count = (ROUND_NS / round(2, &plain)?.max(1))
            .clamp(LAUNCHES_A_ROUND.start, LAUNCHES_A_ROUND.end);
        round(count, &plain)?;
        // Before the driver's copy can put anything right.
        run.wrong_bytes += payload.wrong_bytes()?;

        let mut times = [Vec::new(), Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            let probed = if self.options.times_probes { launches } else { &[] };
            let probes = Probes::of_each(mesh, probed, count as u32)?;
            let probed = || probes.iter().try_for_each(|probes| mesh.launch(&probes.launch));
            times[0].extend((run.bytes > 0).then(|| round(count, &by_driver)).transpose()?);
            times[1].push(round(count, &plain)?);
            times[2].extend((!probes.is_empty()).then(|| round(count, &probed)).transpose()?);
        }
        let [memcpy_ns, time_ns, probed_ns] = times.map(verdict::median);
        (run.time_ns, run.memcpy_ns, run.probed_ns) = (time_ns.unwrap_or(0), memcpy_ns, probed_ns);
        Ok(())
    }

    fn trace(&self, launches: &[Launch]) -> Result<Trace> {
        let (mesh, start) = (&self.mesh, clock::now());
        let probes = Probes::of_each(mesh, launches, 1)?;
        probes.iter().try_for_each(|probes| mesh.launch(&probes.launch))?;
        mesh.finish()?;
        let activities =
            probes.into_iter().map(|probes| probes.collect(mesh)).collect::<Result<Vec<_>>>()?;
        Ok(Trace { during: start..clock::now(), activities: activities.concat() })
    }

    /// The nanoseconds for one way, and the wrong bytes.
    fn ping_pong(&mut self) -> Result<(u64, u64)> {
        let [(from, sender), (to, receiver)] = self.ends;
        let out = Payload::new((sender, 0), (receiver, 0), PING_BYTES)?;
        let back = Payload::new((receiver, 0), (sender, 0), PING_BYTES)?;
        let ends =
            [(from, [out.source(), back.destination()]), (to, [back.source(), out.destination()])];
        let latency = self.mesh.ping_pong(ends, ROUND_TRIPS)?;
        Ok((latency, out.wrong_bytes()? + back.wrong_bytes()?))
    }
}

impl Trace {
    /// None also if any spans were dropped.
    fn waiting(&self, whole: &str, rank: u32) -> Option<f64> {
        let time_in = |name| {
            self.activities.iter().try_fold(0, |time, activity| match activity {
                Activity::Probed(span) if (span.name, span.stream) == (name, rank.into()) => {
                    Some(time + span.duration)
                }
                Activity::ProbesDropped(_) => None,
                _ => Some(time),
            })
        };
        let whole = time_in(name_of(whole)).filter(|&time| time > 0)?;
        Some(time_in(name_of("wait_peer"))? as f64 / whole as f64)
    }
}

fn name(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Ll => "ll",
        Protocol::Simple | Protocol::Direct => "simple",
        Protocol::Local => "copy",
    }
}
