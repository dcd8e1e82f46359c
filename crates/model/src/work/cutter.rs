//! Cuts a rank's time into instances of pieces, given its boundaries in the order of time.
//!
//! Two things would pass for work, and are left out. A host that waits for its GPU does so in a call
//! that is not traced, so its instance begins afresh whenever one of its GPU's operations ends. And
//! kernels are pieces of their own, so other pieces are measured on a clock that stands still while
//! one runs.

use super::launches::KernelLaunches;
use crate::stream::KernelStart;
use rankscope_format::event::{NameId, SiteId};
use rankscope_format::functions::FunctionId;
use rankscope_format::table::Key;
use rankscope_format::time::LocalTime;
use std::collections::{BTreeMap, VecDeque};

/// A launch is kept until its operation starts. One that is further ahead than this holds nothing up.
pub const MOST_LAUNCHES: usize = (1 << 10) - 1;

pub type Site = (SiteId, FunctionId);

/// A [`Piece`](super::Piece) in one rank's own ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LocalPiece {
    Host { from: Site, to: Site },
    BetweenPolls { site: Site, end: PollsEnd },
    Gpu { device: u32, from: Site, to: Site },
    Kernel { device: u32, name: NameId },
}

/// How a run of polls ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PollsEnd {
    /// The program went on to another call.
    Unfinished,
    /// One of the first few found something.
    FoundSoon,
    Found,
}

#[derive(Clone, Copy)]
pub enum Boundary {
    Enter(Site),
    Leave(Site),
    /// A call that gives a GPU an operation, and is taken to return at once.
    Launch(Site),
    FirstPoll(Site),
    /// With the time inside the run's polls. A tight loop has no `piece`.
    AfterPolls {
        site: Site,
        piece: Option<LocalPiece>,
        inside: u64,
    },
    OperationStart {
        device: u32,
        site: Site,
        launched: Option<LocalTime>,
    },
    /// It comes a little before its `end`.
    OperationEnd {
        device: u32,
        end: LocalTime,
    },
    Kernel {
        device: u32,
        name: NameId,
        duration: u64,
        correlation: u64,
    },
    /// A call of the GPU's runtime that may have launched a kernel begins.
    RuntimeCall {
        correlation: u64,
        end: LocalTime,
    },
    /// One that waited for the GPU has returned.
    Synchronised,
    /// One of the [`Speedups`](super::Speedups) begins to apply, or ceases to.
    Speedup {
        index: usize,
        begins: bool,
    },
    /// Events are missing before this, or recording is paused after it.
    Break,
}

/// One run of a piece.
#[derive(Clone, Copy)]
pub struct Instance {
    /// None for the first boundary after a break.
    pub piece: Option<LocalPiece>,
    /// None on the host.
    pub device: Option<u32>,
    pub start: LocalTime,
    pub end: LocalTime,
    pub duration: u64,
    /// The share of its time that the speedups leave.
    pub scale: f32,
    /// On the host, the launch with which it ends. On a GPU, that of the operation with which it ends.
    pub launch: Option<LocalTime>,
    /// None unless it is a kernel.
    pub kernel: Option<KernelStart>,
}

/// A moment, with the readings of the cutter's own clocks.
#[derive(Clone, Copy, Default)]
struct Moment {
    time: LocalTime,
    /// For how long kernels had run.
    busy: u64,
    /// How much the speedups had saved.
    saved: f64,
}

#[derive(Default)]
struct Device {
    /// Up to the end of the latest kernel.
    busy: u64,
    busy_until: LocalTime,
    /// The latest start or end of an operation, and the site of the one that started last.
    last: Option<(Moment, Site)>,
}

#[derive(Default)]
pub struct Cutter {
    /// Where the host's instance began. None while it is in a call.
    host: Option<(Moment, Site)>,
    devices: BTreeMap<u32, Device>,
    launches: VecDeque<Moment>,
    kernel_launches: KernelLaunches,
    /// Each speedup's factor, and how many times it is open.
    speedups: Vec<(f64, u32)>,
    /// The share of time that they save at present, and the last moment at which that changed.
    saving: f64,
    saving_since: Moment,
}

impl Key for LocalPiece {
    #[inline(always)]
    fn hint(&self) -> u8 {
        match *self {
            Self::Host { from, to } | Self::Gpu { from, to, .. } => {
                (from.0.0 as u8).wrapping_mul(37) ^ to.0.0 as u8
            }
            Self::BetweenPolls { site, .. } => !site.0.0 as u8,
            Self::Kernel { name, .. } => name.0 as u8,
        }
    }
}

impl LocalPiece {
    pub fn device(self) -> Option<u32> {
        match self {
            Self::Gpu { device, .. } | Self::Kernel { device, .. } => Some(device),
            Self::Host { .. } | Self::BetweenPolls { .. } => None,
        }
    }
}

impl Cutter {
    pub fn new(factors: &[f64]) -> Self {
        Self { speedups: factors.iter().map(|&factor| (factor, 0)).collect(), ..Self::default() }
    }

    /// Returns the instance that ends at a boundary, or the kernel that begins there.
    #[inline(always)]
    pub fn take(&mut self, time: LocalTime, boundary: Boundary) -> Option<Instance> {
        match boundary {
            Boundary::Enter(site) => Some(self.end_on_host(time, site)),
            Boundary::Leave(site) => {
                self.host = Some((self.moment(time, None), site));
                None
            }
            _ => self.take_rare(time, boundary),
        }
    }

    fn take_rare(&mut self, time: LocalTime, boundary: Boundary) -> Option<Instance> {
        let now = self.moment(time, None);
        match boundary {
            Boundary::Enter(_) | Boundary::Leave(_) => return self.take(time, boundary),
            Boundary::Launch(site) | Boundary::FirstPoll(site) => {
                let launch = matches!(boundary, Boundary::Launch(_)).then_some(time);
                let instance = Instance { launch, ..self.end_on_host(time, site) };
                self.host = Some((now, site));
                self.launches.extend(launch.map(|_| now));
                if self.launches.len() > MOST_LAUNCHES {
                    self.launches.pop_front();
                }
                return Some(instance);
            }
            Boundary::AfterPolls { site, piece, inside } => {
                let (since, _) = self.host.replace((now, site))?;
                let instance = between(Some(piece?), since, now);
                return Some(Instance {
                    duration: instance.duration.saturating_sub(inside),
                    ..instance
                });
            }
            Boundary::OperationStart { device, site, launched } => {
                return Some(self.start_operation(time, device, site, launched));
            }
            Boundary::OperationEnd { device, end } => {
                let (now, on_device) = (self.moment(end, None), self.moment(end, Some(device)));
                let last = &mut self.devices.entry(device).or_default().last;
                last.iter_mut().for_each(|(since, _)| *since = on_device);
                self.host.iter_mut().for_each(|(since, _)| *since = now);
                self.kernel_launches.waited();
            }
            Boundary::Kernel { device, name, duration, correlation } => {
                return self.start_kernel(time, device, name, duration, correlation);
            }
            Boundary::RuntimeCall { correlation, end } => {
                self.kernel_launches.called(correlation, end)
            }
            Boundary::Synchronised => self.kernel_launches.waited(),
            Boundary::Speedup { index, begins } => {
                let open = &mut self.speedups[index].1;
                *open = if begins { *open + 1 } else { open.saturating_sub(1) };
                let applying = self.speedups.iter().filter(|(_, open)| *open > 0);
                self.saving = 1.0 - 1.0 / applying.map(|(factor, _)| factor).product::<f64>();
                self.saving_since = now;
            }
            Boundary::Break => {
                self.host = None;
                self.devices.values_mut().for_each(|device| device.last = None);
            }
        }
        None
    }

    /// The host of one GPU goes by that one's kernels. The host of several cannot be said to.
    #[inline(always)]
    fn moment(&self, time: LocalTime, device: Option<u32>) -> Moment {
        let device = match device {
            Some(device) => self.devices.get(&device),
            None if self.devices.len() == 1 => self.devices.values().next(),
            None => None,
        };
        let busy = device.map_or(0, |it| it.busy.saturating_sub(it.busy_until.since(time)));
        let saved = self.saving * time.since(self.saving_since.time) as f64;
        Moment { time, busy, saved: self.saving_since.saved + saved }
    }

    #[inline(always)]
    fn end_on_host(&mut self, time: LocalTime, to: Site) -> Instance {
        let now = self.moment(time, None);
        match self.host.take() {
            Some((since, from)) => between(Some(LocalPiece::Host { from, to }), since, now),
            None => between(None, now, now),
        }
    }

    /// Its instance began once it had been launched, and the operation before it had started or ended.
    fn start_operation(
        &mut self,
        time: LocalTime,
        device: u32,
        to: Site,
        launched: Option<LocalTime>,
    ) -> Instance {
        let now = self.moment(time, Some(device));
        let last = self.devices.entry(device).or_default().last.replace((now, to));
        let launch = launched.and_then(|launched| {
            let place = self.launches.binary_search_by_key(&launched, |it| it.time).ok()?;
            self.launches.remove(place)
        });
        let instance = match last {
            Some((since, from)) => {
                let since = match launch.filter(|launch| launch.time > since.time) {
                    // The host of several GPUs has not counted their kernels.
                    Some(launch) => Moment { busy: launch.busy.max(since.busy), ..launch },
                    None => since,
                };
                between(Some(LocalPiece::Gpu { device, from, to }), since, now)
            }
            None => between(None, now, now),
        };
        Instance { device: Some(device), launch: launched, ..instance }
    }

    /// Of kernels that overlap, each counts from the end of those before it.
    fn start_kernel(
        &mut self,
        time: LocalTime,
        device: u32,
        name: NameId,
        duration: u64,
        correlation: u64,
    ) -> Option<Instance> {
        let (scale, state) = ((1.0 - self.saving) as f32, self.devices.entry(device).or_default());
        let (start, end) = (time.max(state.busy_until), time + duration);
        let duration = Some(end.since(start)).filter(|&duration| duration > 0)?;
        let kernel = Some(self.kernel_launches.start(correlation, start, state.busy_until));
        (state.busy, state.busy_until) = (state.busy.saturating_add(duration), end);
        let piece = Some(LocalPiece::Kernel { device, name });
        Some(Instance {
            piece,
            device: Some(device),
            start,
            end,
            duration,
            scale,
            launch: None,
            kernel,
        })
    }
}

#[inline(always)]
fn between(piece: Option<LocalPiece>, start: Moment, end: Moment) -> Instance {
    let (length, saved) = (end.time.since(start.time), end.saved - start.saved);
    let duration = length.saturating_sub(end.busy.saturating_sub(start.busy));
    let scale = if saved == 0.0 { 1.0 } else { (1.0 - saved / length.max(1) as f64) as f32 };
    Instance {
        piece,
        device: None,
        start: start.time,
        end: end.time,
        duration,
        scale,
        launch: None,
        kernel: None,
    }
}
