//! When a rank with few peers first and last exchanged a message with each. That tells a stage of a
//! pipeline, which passes on what it has received, from a rank that swaps halos.

use rankscope_format::event::CommId;
use rankscope_format::functions::Role;
use rankscope_format::rank::CommRank;
use rankscope_ledger::{Direction, Message, Observer, Operation};

const MOST_SERIES: usize = 16;

/// The messages to or from one peer on one communicator.
pub struct MessageSeries {
    pub comm: CommId,
    pub peer: CommRank,
    pub direction: Direction,
    /// These are NCCL's operations, on their GPU's timer. Others are calls, in local time.
    pub is_on_gpu: bool,
    /// When the first and the last send began, or receive ended. None if that was not seen.
    pub first: Option<u64>,
    pub last: Option<u64>,
    pub count: u64,
}

#[derive(Default)]
pub struct Neighbours {
    /// Empty if there are too many.
    pub series: Vec<MessageSeries>,
    has_too_many: bool,
}

impl Neighbours {
    #[inline]
    fn note(&mut self, key: (CommId, CommRank, Direction, bool), time: Option<u64>) {
        if self.has_too_many {
            return;
        }
        let mut all = self.series.iter_mut();
        if let Some(known) = all.find(|it| (it.comm, it.peer, it.direction, it.is_on_gpu) == key) {
            (known.last, known.count) = (time, known.count + 1);
        } else if self.series.len() < MOST_SERIES {
            let (comm, peer, direction, is_on_gpu) = key;
            let (first, last) = (time, time);
            self.series.push(MessageSeries {
                comm,
                peer,
                direction,
                is_on_gpu,
                first,
                last,
                count: 1,
            });
        } else {
            *self = Self { series: Vec::new(), has_too_many: true };
        }
    }
}

impl Observer for Neighbours {
    fn wants_calls(&self) -> bool {
        false
    }

    #[inline]
    fn message(&mut self, message: &Message) {
        let time = match message.direction {
            Direction::Sent => Some(message.posted),
            Direction::Received => message.completed,
        };
        self.note((message.comm, message.peer, message.direction, false), time.map(|it| it.time.0));
    }

    fn operation(&mut self, Operation { what, start, end, .. }: &Operation) {
        let (direction, seen) = match what.function.function().role {
            Role::Send => (Direction::Sent, start),
            Role::Recv => (Direction::Received, end),
            _ => return,
        };
        self.note((what.comm, what.peer, direction, true), seen.map(|it| it.gpu.0));
    }
}
