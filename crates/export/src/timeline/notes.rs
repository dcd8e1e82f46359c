//! What a call's slice must show, but only later events or other ranks can tell.

use crate::sorter::{Record, Sorted, Sorter};
use rankscope_format::event::CommId;
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_ledger::{Direction, Message};
use rustc_hash::FxHashMap;
use std::io;

/// A record is a rank, a call, one of these in the top bits of a word, and two more words.
const SENT: u64 = 0;
const RECEIVED: u64 = 1;
const DEPARTURE: u64 = 2;
const ARRIVAL: u64 = 3;
const KIND_SHIFT: u32 = 62;

#[derive(Default)]
pub struct Notebook(Sorter);

/// Gives the notes back, rank by rank.
pub struct Reader {
    sorted: Sorted,
    /// Those of calls that have begun before the last one asked for, and have yet to end.
    waiting: FxHashMap<(WorldRank, u64), Vec<Record>>,
    error: Option<io::Error>,
}

#[derive(Default)]
pub struct Notes {
    pub posted: Vec<Posted>,
    /// Arrows.
    pub departures: Vec<u64>,
    pub arrivals: Vec<Arrival>,
}

/// A send or a receive, as it turned out.
pub struct Posted {
    pub direction: Direction,
    pub comm: CommId,
    pub peer: CommRank,
    pub tag: i32,
    pub bytes: u64,
    pub is_complete: bool,
}

pub struct Arrival {
    pub arrow: u64,
    pub sent: u64,
    pub completed: u64,
}

impl Notebook {
    pub fn posted(&mut self, rank: WorldRank, message: &Message) {
        let kind = if message.direction == Direction::Sent { SENT } else { RECEIVED };
        let join = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let first = join(message.completed.is_some().into(), message.comm.0);
        let second = join(message.peer.0 as u32, message.tag as u32);
        self.add(rank, message.posted.call, kind, [first, second, message.bytes]);
    }

    pub fn departure(&mut self, rank: WorldRank, call: u64, arrow: u64) {
        self.add(rank, call, DEPARTURE, [arrow, 0, 0]);
    }

    pub fn arrival(&mut self, rank: WorldRank, call: u64, arrival: Arrival) {
        self.add(rank, call, ARRIVAL, [arrival.arrow, arrival.sent, arrival.completed]);
    }

    fn add(&mut self, rank: WorldRank, call: u64, kind: u64, [first, second, third]: [u64; 3]) {
        self.0.add([rank.0.into(), call, kind << KIND_SHIFT | first, second, third]);
    }

    pub fn read(self) -> io::Result<Reader> {
        Ok(Reader {
            sorted: self.0.finish()?.read_all()?,
            waiting: FxHashMap::default(),
            error: None,
        })
    }
}

impl Reader {
    /// Adds those of a call that has ended to `notes`.
    pub fn fill(&mut self, rank: WorldRank, call: u64, notes: &mut Notes) {
        if !self.waiting.is_empty() {
            self.waiting.remove(&(rank, call)).into_iter().flatten().for_each(|it| notes.add(it));
        }
        while let Some(&record @ [of_rank, of_call, ..]) = self.sorted.peek()
            && (of_rank, of_call) <= (rank.0.into(), call)
            && self.error.is_none()
        {
            match (WorldRank(of_rank as u32), of_call) {
                own if own == (rank, call) => notes.add(record),
                earlier => self.waiting.entry(earlier).or_default().push(record),
            }
            self.error = self.sorted.skip().err();
        }
    }

    pub fn end_rank(&mut self) -> io::Result<()> {
        self.waiting.clear();
        self.error.take().map_or(Ok(()), Err)
    }
}

impl Notes {
    pub fn clear(&mut self) {
        self.posted.clear();
        self.departures.clear();
        self.arrivals.clear();
    }

    fn add(&mut self, [_, _, word, second, third]: Record) {
        let (kind, first) = (word >> KIND_SHIFT, word % (1 << KIND_SHIFT));
        match kind {
            DEPARTURE => self.departures.push(first),
            ARRIVAL => self.arrivals.push(Arrival { arrow: first, sent: second, completed: third }),
            _ => self.posted.push(Posted {
                direction: if kind == SENT { Direction::Sent } else { Direction::Received },
                comm: CommId(first as u32),
                peer: CommRank((second >> 32) as i32),
                tag: second as i32,
                bytes: third,
                is_complete: first >> 32 != 0,
            }),
        }
    }
}
