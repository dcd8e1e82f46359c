//! What part a rank plays in a transfer, by the operation's own semantics.

use super::roster::Seat;
use super::step::{Envelope, Exchange, Needs, Part, Protocol};
use rankscope_format::event::{NO_PEER, ROOT_PEER};
use rankscope_format::functions::{Function, FunctionId, Mode, Pattern, Role};
use rankscope_format::ledger::{Transfer, size_class};

const EAGER_BYTES: u64 = 4096;
const SYNCHRONOUS: [FunctionId; 6] = [
    FunctionId::of(b"MPI_Ssend"),
    FunctionId::of(b"MPI_Ssend_c"),
    FunctionId::of(b"MPI_Issend"),
    FunctionId::of(b"MPI_Issend_c"),
    FunctionId::of(b"MPI_Ssend_init"),
    FunctionId::of(b"MPI_Ssend_init_c"),
];

impl Seat {
    pub fn send(&self, id: u64, to: i32, tag: i32, bytes: u64, is_eager: bool) -> Option<Exchange> {
        let protocol = if is_eager { Protocol::Eager } else { Protocol::MayNeedReceiver };
        let envelope = Envelope { from: self.rank, to, tag };
        let part = Part::Send(envelope, size_class(bytes) as u8, protocol);
        self.can_reach(to).then_some(Exchange { id, comm: self.outward, part })
    }

    pub fn receive(&self, id: u64, from: i32, tag: i32, bytes: u64) -> Option<Exchange> {
        let part = Part::Receive(Envelope { from, to: self.rank, tag }, size_class(bytes) as u8);
        self.can_reach(from).then_some(Exchange { id, comm: self.inward, part })
    }

    pub fn probe(&self, from: i32, tag: i32) -> Exchange {
        Exchange {
            id: 0,
            comm: self.inward,
            part: Part::Probe(Envelope { from, to: self.rank, tag }),
        }
    }

    fn can_reach(&self, peer: i32) -> bool {
        peer != NO_PEER && (self.unrecorded.is_empty() || !self.unrecorded.contains(&peer))
    }

    fn collective(&self, id: u64, number: u64, function: &Function, root: i32) -> Exchange {
        use Pattern::*;
        let is_root = root == if self.is_between_groups { ROOT_PEER } else { self.rank };
        let needs = match function.role {
            // An imported trace may lack the root. Any of them may be it.
            Role::Collective(Broadcast | Scatter) if root == NO_PEER && !self.is_between_groups => {
                Needs::Everyone
            }
            Role::Collective(Broadcast | Scatter) if is_root => Needs::NobodyAsRoot,
            Role::Collective(Broadcast | Scatter) => Needs::Root,
            Role::Collective(Gather | Reduce) if is_root => Needs::AllOthers,
            Role::Collective(
                Gather | Reduce | Scan | ExclusiveScan | NeighborAllGather | NeighborAllToAll,
            ) => Needs::Nobody,
            _ if function.mode != Mode::Blocking => Needs::AllOthers,
            _ => Needs::Everyone,
        };
        let part = Part::Collective { number, needs, members: self.uncounted_members };
        Exchange { id, comm: self.comm, part }
    }

    #[inline]
    pub fn in_transfer(&self, transfer: &Transfer) -> [Option<Exchange>; 2] {
        let &Transfer { order, to, from, sent, received, root, .. } = transfer;
        let is_eager = sent <= EAGER_BYTES && !SYNCHRONOUS.contains(&transfer.function);
        match transfer.collective {
            Some(number) => {
                [Some(self.collective(order, number, transfer.function.function(), root)), None]
            }
            None => [
                self.send(order, to.peer, to.tag, sent, is_eager),
                self.receive(order, from.peer, from.tag, received),
            ],
        }
    }

    /// `peer` is the other end or the root, and `number` a collective's.
    pub fn on_gpu(
        &self,
        id: u64,
        function: FunctionId,
        peer: i32,
        bytes: u64,
        number: Option<u64>,
    ) -> Exchange {
        let function = function.function();
        let exchange = match function.role {
            _ if self.is_alone_in(function.id, peer) => None,
            Role::Send => self.send(id, peer, 0, bytes, false),
            Role::Recv => self.receive(id, peer, 0, bytes),
            _ => number.map(|number| self.collective(id, number, function, peer)),
        };
        exchange.unwrap_or(Exchange { id, comm: self.comm, part: Part::Unseen })
    }

    /// Whether one of NCCL's operations has no partner to wait for.
    pub fn is_alone_in(&self, function: FunctionId, peer: i32) -> bool {
        let is_message = matches!(function.function().role, Role::Send | Role::Recv);
        self.size == 1 || (is_message && peer == self.rank)
    }
}
