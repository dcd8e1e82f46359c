//! Made-up loops of MPI calls, and their way through a ring.

use crate::log::Packer;
use crate::tests::comm_of;
use rankscope_format::activity::{Activity, Paused, RegionBegun, RegionEnded, Resumed};
use rankscope_format::clock::{Anchor, TickScale};
use rankscope_format::definition::Definition;
use rankscope_format::event::*;
use rankscope_format::functions::{self, Role};
use rankscope_format::rank::CommRank;
use rankscope_format::ring::{Cursor, Lane, Producer, drain};
use rankscope_format::testing::{Event, Events};
use rankscope_format::time::{LocalTime, Ticks};
use std::sync::atomic::AtomicU64;

pub const COMM: CommId = CommId(1);
pub const LOCK: u32 = 10;
pub const PIECES: u32 = 14;
/// MPIs give one handle to all sends that finish at once.
const FINISHED: usize = 7;

pub struct Program {
    pub events: Events,
    /// No call fails, and requests end in the order of their posting.
    pub is_steady: bool,
    random: fastrand::Rng,
    time: LocalTime,
    /// Posted by one iteration, and ended by the next.
    carried: Option<Token>,
}

impl Program {
    pub fn new(seed: u64) -> Self {
        let events = vec![(LaneId(0), Event::Define(Definition::Comm(COMM, comm_of(&[0, 1]))))];
        let random = fastrand::Rng::with_seed(seed);
        Self { events, is_steady: false, random, time: LocalTime(1), carried: None }
    }

    pub fn repeat(&mut self, pieces: &[u32], count: usize) {
        (0..count).for_each(|_| pieces.iter().for_each(|&piece| self.piece(piece)));
    }

    fn piece(&mut self, piece: u32) {
        let (site, handle) = (10 * piece, 100 + 2 * self.random.usize(..2));
        let [first, second, sent] =
            [(handle, 4), (handle + 1, 8), (FINISHED, 12)].map(|it| Token::new(it.0, it.1));
        match piece {
            0 => {
                self.post(site, "MPI_Irecv", first);
                self.post(site + 1, "MPI_Irecv", second);
                self.post(site + 2, "MPI_Isend", sent);
                let is_swapped = self.is_rare();
                let order = if is_swapped { [second, first, sent] } else { [first, second, sent] };
                self.wait(site + 3, "MPI_Waitall", &order);
            }
            1 | 2 => {
                self.post(site, "MPI_Irecv", first);
                self.post(site + 1, "MPI_Send", Token::NONE);
                self.wait(site + 2, "MPI_Wait", &[first]);
            }
            3 => self.call(site, "MPI_Recv", &[], &[Token::NONE], Token::NONE),
            4 => self.post(site, "MPI_Allreduce", Token::NONE),
            5 => self.call(site, "MPI_Sendrecv", &[1, ANY_TAG as u64], &[Token::NONE], Token::NONE),
            6 => {
                self.post(site, "MPI_Get", Token::NONE);
                self.post(site + 1, "MPI_Win_flush", Token::NONE);
            }
            7 => self.post(site, "MPI_Barrier", Token::NONE),
            // The handles are copied to other variables.
            8 => {
                self.post(site, "MPI_Isend", sent);
                self.post(site + 1, "MPI_Isend", sent);
                self.wait(site + 2, "MPI_Waitall", &[16, 20].map(|it| Token::new(FINISHED, it)));
            }
            9 => {
                let next = Token::new(200 + self.events.len(), 24);
                self.post(site, "MPI_Irecv", next);
                let earlier = Vec::from_iter(self.carried.replace(next));
                self.wait(site + 1, "MPI_Wait", &earlier);
            }
            LOCK => self.post(site, "MPI_Win_lock", Token::NONE),
            11 => self.region(|program| (0..2).for_each(|_| program.region(|_| {}))),
            12 => self.region(|program| {
                program.post(site, "MPI_Barrier", Token::NONE);
                let pauses = program.is_rare();
                program.activity(if pauses {
                    Paused { is_final: false }.into()
                } else {
                    Resumed {}.into()
                });
                program.region(|_| {});
            }),
            // Nobody waits for it.
            _ => self.post(site, "MPI_Isend", Token::new(FINISHED, 28)),
        }
    }

    fn region(&mut self, inside: impl FnOnce(&mut Self)) {
        let name = NameId(self.random.u32(1..4));
        self.activity(RegionBegun { range: 0, name }.into());
        inside(self);
        self.activity(RegionEnded { range: 0 }.into());
    }

    fn activity(&mut self, activity: Activity) {
        self.time = self.time + self.random.u64(..100);
        self.events.push((LaneId(0), Event::Activity(self.time, activity)));
    }

    fn is_rare(&mut self) -> bool {
        !self.is_steady && self.random.u32(..150) == 0
    }

    fn post(&mut self, site: u32, name: &str, made: Token) {
        self.call(site, name, &[], &[], made);
    }

    fn wait(&mut self, site: u32, name: &str, requests: &[Token]) {
        let arguments = Vec::from_iter(requests.iter().map(|token| token.0));
        self.call(site, name, &arguments, requests, Token::NONE);
    }

    fn call(&mut self, site: u32, name: &str, arguments: &[u64], ended: &[Token], made: Token) {
        let function = functions::named(name).unwrap();
        let (size, is_receive) = (8 << self.random.u32(..3), function.role == Role::Recv);
        let size = if self.is_rare() { UNKNOWN_SIZE } else { size };
        let start = self.time + self.random.u64(..100);
        let time = start + if self.is_rare() { 1 << 20 } else { self.random.u64(..150) };
        let enter = Enter {
            time: start,
            site: SiteId(site + 1),
            function: function.id,
            comm: if arguments.is_empty() || function.role == Role::SendRecv {
                COMM
            } else {
                CommId::NONE
            },
            peer: if is_receive { CommRank::ANY } else { CommRank(self.random.i32(-1..20)) },
            tag: if is_receive { ANY_TAG } else { self.random.i32(0..3) },
            sent: if is_receive { 0 } else { size },
            received: if function.role == Role::Send { 0 } else { size },
            depth: 0,
        };
        let mut events = vec![Event::Enter(enter, arguments.into())];
        for &request in ended {
            let outcome = if self.is_rare() { Outcome::Cancelled } else { Outcome::Completed };
            let (source, tag) = (CommRank(self.random.i32(0..2)), self.random.i32(0..3));
            let bytes = 8 * self.random.u64(..5);
            events.push(Event::Status(Status { time, request, outcome, source, tag, bytes }));
        }
        events.push(Event::Exit(Exit { time, depth: 0, result: self.is_rare().into(), made }));
        self.events.extend(events.into_iter().map(|event| (LaneId(0), event)));
        self.time = time;
    }

    pub fn pack(&self, cut: usize, until: u64) -> (Vec<u8>, Packer) {
        let (mut log, mut packer) = (Vec::new(), Packer::default());
        self.drain(cut, until, &mut packer, |packer| packer.finish(&Default::default(), &mut log));
        (log, packer)
    }

    /// The first `cut` events are drained apart, and then those from before `until`. The lane is small
    /// enough to wrap.
    pub fn drain<S: Sink>(
        &self,
        cut: usize,
        until: u64,
        sink: &mut S,
        mut end_batch: impl FnMut(&mut S),
    ) {
        let words = Vec::from_iter((0..Lane::HEADER_WORDS + (16 << 10)).map(|_| AtomicU64::new(0)));
        let lane = Lane::create(&words).unwrap();
        let (mut producer, mut cursors) = (Producer::new(lane), [Cursor::new(lane, 0)]);
        let scale = TickScale::between(Anchor::default(), Anchor::at(LocalTime(1)));
        let mut catch_up = |ends_batch: bool| {
            for until in [until, u64::MAX] {
                drain(&mut cursors, Ticks(until.max(1)), &scale, u64::MAX, sink);
            }
            lane.release(cursors[0].position);
            if ends_batch {
                end_batch(sink);
            }
        };
        for (number, (_, event)) in self.events.iter().enumerate() {
            if number == cut || !producer.find_room(64) {
                catch_up(number != cut);
            }
            write(&mut producer, event);
        }
        catch_up(true);
    }
}

fn write(producer: &mut Producer, event: &Event) {
    match *event {
        Event::Enter(
            Enter { time, site, function, depth, comm, peer, tag, sent, received },
            ref arguments,
        ) => {
            let time = Ticks(time.0);
            producer.enter(
                &Enter { time, site, function, depth, comm, peer, tag, sent, received },
                arguments,
            )
        }
        Event::Status(Status { time, request, outcome, source, tag, bytes }) => {
            producer.status(&Status { time: Ticks(time.0), request, outcome, source, tag, bytes })
        }
        Event::Exit(Exit { time, depth, result, made }) => {
            producer.exit(&Exit { time: Ticks(time.0), depth, result, made })
        }
        Event::Define(ref definition) => producer.define(Ticks(0), &definition.to_bytes()),
        Event::Activity(time, activity) => producer.activity(Ticks(time.0), activity),
        _ => unreachable!(),
    }
    producer.commit();
}
