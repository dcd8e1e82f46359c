//! Turns one location's events into calls, regions and kernels.

use super::definitions::{Definitions, PARADIGM_MPI};
use super::record::{Collective, Event, Location, Message};
use crate::mpi::{self, Call, Site, Transfer};
use crate::names::Namer;
use crate::process::{NO_THREAD, Process, Region, rank_in};
use rankscope_format::activity::{Kernel, Paused, Resumed};
use rankscope_format::event::{CommId, NameId};
use rankscope_format::functions::{Function, Role};
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_format::time::LocalTime;
use rankscope_ledger::Peer;
use rustc_hash::FxHashMap;

const ROOT_SELF: u32 = u32::MAX - 1;
/// Score-P's names for them.
const FLUSH: &str = "TRACE BUFFER FLUSH";
const UNMEASURED: &str = "MEASUREMENT OFF";
const DEEPEST: usize = 4096;

const FLUSHED: &str = "the tool stopped ranks to write its buffers, as the region TRACE BUFFER FLUSH shows. \
    That makes others wait; give it more memory, as with SCOREP_TOTAL_MEMORY";
const PAUSED: &str =
    "the measurement was off for a while. Messages that were under way then may be paired wrongly";

/// One process, with what its locations share.
pub struct Importing {
    pub process: Process,
    /// By the archive's id, with whether events name its members by their world ranks.
    comms: FxHashMap<u32, Option<(CommId, bool)>>,
    /// Each open request, with the place of the call that made it.
    requests: FxHashMap<u64, u32>,
    /// The location groups of its GPUs.
    gpus: Vec<u32>,
}

/// What a region is to us.
#[derive(Clone, Copy)]
pub enum Meaning {
    Call(&'static Function),
    Code(NameId, Option<Site>),
    Unmeasured,
    Nothing,
}

pub struct LocationReader<'a> {
    definitions: &'a Definitions,
    owner: &'a mut Importing,
    thread: u32,
    device: Option<u32>,
    /// Innermost last: each region's id, meaning and start.
    open: Vec<(u32, Meaning, u64)>,
    call: Option<OpenCall>,
    now: u64,
}

struct OpenCall {
    call: Call,
    /// Its place in `open`.
    depth: usize,
    /// The requests that it has made, each with whether it receives.
    requests: Vec<(u64, bool, Transfer)>,
}

impl Meaning {
    pub fn of(definitions: &Definitions, id: u32, names: &mut Namer) -> Self {
        let Some(region) = definitions.regions.get(&id) else { return Self::Nothing };
        let (name, file) = (definitions.string(region.name), definitions.string(region.file));
        match mpi::function(name) {
            Some(function) => Self::Call(function),
            None if region.paradigm == PARADIGM_MPI || name.starts_with("MPI_") => Self::Nothing,
            None if name == UNMEASURED => Self::Unmeasured,
            None => {
                let function = names.id(name);
                Self::Code(
                    function,
                    (!file.is_empty()).then(|| Site {
                        function,
                        file: names.id(file),
                        line: region.line,
                    }),
                )
            }
        }
    }
}

impl Importing {
    pub fn new(process: Process) -> Self {
        Self {
            process,
            comms: FxHashMap::default(),
            requests: FxHashMap::default(),
            gpus: Vec::new(),
        }
    }
}

impl<'a> LocationReader<'a> {
    pub fn new(
        definitions: &'a Definitions,
        owner: &'a mut Importing,
        location: &Location,
    ) -> Self {
        let thread = owner.process.threads.len() as u32;
        owner.process.threads.insert(thread, definitions.string(location.name).into());
        if location.is_on_gpu && !owner.gpus.contains(&location.group) {
            owner.gpus.push(location.group);
        }
        let device = owner.gpus.iter().position(|&it| location.is_on_gpu && it == location.group);
        let device = device.map(|it| it as u32);
        Self { definitions, owner, thread, device, open: Vec::new(), call: None, now: 0 }
    }

    /// None if the event cannot be true, as one from beyond a cut.
    pub fn add(
        &mut self,
        ticks: u64,
        event: Event,
        meanings: &FxHashMap<u32, Meaning>,
        names: &mut Namer,
    ) -> Option<()> {
        self.now = self.definitions.time(ticks).filter(|&time| time >= self.now)?;
        let process = &mut self.owner.process;
        let lifetime = process.lifetime.get_or_insert(self.now..self.now);
        *lifetime = lifetime.start.min(self.now)..lifetime.end.max(self.now);
        match event {
            Event::Enter(region) => self.enter(region, *meanings.get(&region)?)?,
            Event::Leave(region) => {
                meanings.get(&region)?;
                // It is over already if a region around it has ended first.
                let depth = self.open.iter().rposition(|open| open.0 == region);
                self.leave_down_to(depth.unwrap_or(self.open.len()));
            }
            Event::Measuring(true) => process.point_event(self.now, NO_THREAD, Resumed {}),
            Event::Measuring(false) => {
                process.note(PAUSED);
                process.point_event(self.now, NO_THREAD, Paused { is_final: false })
            }
            Event::Flush { until } => {
                process.note(FLUSHED);
                let end = self.definitions.time(until)?.max(self.now);
                process.regions.push(Region {
                    start: self.now,
                    end,
                    name: names.id(FLUSH),
                    thread: self.thread,
                });
            }
            _ => _ = self.in_call(event),
        }
        Some(())
    }

    fn enter(&mut self, region: u32, mut meaning: Meaning) -> Option<()> {
        // Our own export has one region around all.
        if self.open.is_empty() && self.definitions.creator == "rankscope" {
            meaning = Meaning::Nothing;
        }
        match meaning {
            Meaning::Call(function) if self.call.is_none() && self.device.is_none() => {
                let site =
                    self.open.iter().rev().find_map(|open| {
                        if let Meaning::Code(_, site) = open.1 { site } else { None }
                    });
                let (thread, during, transfer) =
                    (self.thread, self.now..self.now, Transfer::default());
                let call = Call { thread, during, function, site, transfer, completes: Vec::new() };
                self.call = Some(OpenCall { call, depth: self.open.len(), requests: Vec::new() });
            }
            Meaning::Unmeasured if self.thread == 0 && self.definitions.creator == "rankscope" => {
                self.owner.process.note(PAUSED);
            }
            _ => {}
        }
        self.open.push((region, meaning, self.now));
        (self.open.len() <= DEEPEST).then_some(())
    }

    /// With 0, it ends whatever is open where the events end.
    pub fn leave_down_to(&mut self, depth: usize) {
        let (end, thread) = (self.now, self.thread);
        if let Some(open) = self.call.take_if(|call| call.depth >= depth) {
            self.end_call(open);
        }
        let process = &mut self.owner.process;
        for (_, meaning, start) in self.open.drain(depth..) {
            match (meaning, self.device) {
                (Meaning::Code(name, _), None) => {
                    process.regions.push(Region { start, end, name, thread })
                }
                (Meaning::Code(name, _), Some(device)) => {
                    let (start, duration, stream) = (LocalTime(start), end - start, thread.into());
                    process.kernels.push(Kernel {
                        start,
                        duration,
                        name,
                        device,
                        stream,
                        ..Kernel::default()
                    });
                }
                _ => {}
            }
        }
    }

    fn end_call(&mut self, OpenCall { mut call, requests, .. }: OpenCall) {
        call.during.end = self.now;
        let Importing { process: Process { mpi, .. }, requests: open, .. } = &mut *self.owner;
        let ids = requests.iter().map(|&(id, ..)| id);
        if call.function.role == Role::Start && !requests.is_empty() {
            let started = Vec::from_iter(
                requests.iter().map(|&(_, receives, transfer)| (receives, transfer)),
            );
            open.extend(ids.zip(mpi.add_starts(&call, &started)));
        } else {
            let place = mpi.add(call);
            open.extend(ids.map(|id| (id, place)));
        }
    }

    /// For an event that says what the open call does.
    fn in_call(&mut self, event: Event) -> Option<()> {
        match event {
            Event::Send(message, request) => {
                let (comm, to) = self.envelope(message)?;
                let open = self.call.as_mut()?;
                let transfer = Transfer { comm, to, sent: message.bytes, ..open.call.transfer };
                open.requests.extend(request.map(|id| (id, false, transfer)));
                open.call.transfer = transfer;
            }
            Event::PostReceive(id) => {
                self.call.as_mut()?.requests.push((id, true, Transfer::default()))
            }
            // A persistent collective's starts are left out, on every rank alike.
            Event::PostCollective(id) => {
                let open = self.call.as_mut().filter(|it| it.call.function.role != Role::Start)?;
                open.requests.push((id, false, Transfer::default()));
            }
            Event::Receive(message, request) => {
                let (comm, from) = self.envelope(message)?;
                let transfer = &mut self.ended(request)?.transfer;
                (transfer.comm, transfer.from, transfer.received) = (comm, from, message.bytes);
            }
            Event::Collective(collective, request) => self.end_collective(collective, request)?,
            Event::SendComplete(id) => _ = self.ended(Some(id)),
            Event::Cancelled(id) => self.ended(Some(id))?.transfer.is_cancelled = true,
            _ => {}
        }
        Some(())
    }

    fn end_collective(
        &mut self,
        Collective { comm, root, sent, received }: Collective,
        request: Option<u64>,
    ) -> Option<()> {
        let (comm, rank) = self.member(comm, root)?;
        let root = if root == ROOT_SELF { CommRank::ROOT } else { rank };
        let given = Transfer { comm, root, sent, received, ..Transfer::default() };
        let role = self.ended(request)?.function.role;
        let (sent, received) = match role {
            Role::Collective(pattern) if self.definitions.creator.starts_with("Score-P") => {
                mpi::input_and_output(pattern, self.owner.process.mpi.comm(comm)?, &given)
            }
            _ => (sent, received),
        };
        let open = &mut self.call.as_mut()?.call;
        let made_by = request.and(open.completes.last()).map(|&it| it as usize);
        made_by.map_or(open, |it| &mut self.owner.process.mpi.calls[it]).transfer =
            Transfer { sent, received, ..given };
        Some(())
    }

    /// The call whose transfer has ended in the open one: that which made `request`, or else the open one itself.
    fn ended(&mut self, request: Option<u64>) -> Option<&mut Call> {
        let open = &mut self.call.as_mut()?.call;
        let Some(request) = request else { return Some(open) };
        let made_by = self.owner.requests.remove(&request)?;
        open.completes.push(made_by);
        self.owner.process.mpi.calls.get_mut(made_by as usize)
    }

    fn envelope(&mut self, message: Message) -> Option<(CommId, Peer)> {
        let (comm, rank) = self.member(message.comm, message.peer)?;
        Some((comm, Peer { rank, tag: i32::try_from(message.tag).ok()? }))
    }

    /// Our id for a communicator, and the member that an event means by `rank`.
    fn member(&mut self, comm: u32, rank: u32) -> Option<(CommId, CommRank)> {
        let Importing { process, comms, .. } = &mut *self.owner;
        let (id, has_world_ranks) = (*comms.entry(comm).or_insert_with(|| {
            let (comm, has_world_ranks) = self.definitions.communicator(comm, process.rank?)?;
            Some((process.mpi.add_comm(comm), has_world_ranks))
        }))?;
        let comm = process.mpi.comm(id)?;
        let peers = if comm.remote.is_empty() { &comm.members } else { &comm.remote };
        let member = match has_world_ranks {
            true => rank_in(peers, WorldRank(rank)),
            false => (rank < peers.len()).then_some(CommRank(rank as i32)),
        };
        Some((id, member.unwrap_or(CommRank::NONE)))
    }
}
