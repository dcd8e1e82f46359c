//! A communicator as one member sees it, and the part that this member plays in an exchange.

use super::event::{Dependency, Exchange, GroupIndex, Part, Protocol, Series, SizeClass};
use crate::matching::Envelope;
use rankscope_format::definition::Comm;
use rankscope_format::event::known_size;
use rankscope_format::functions::{Api, Flow, Function, FunctionId, Mode, Role};
use rankscope_format::rank::CommRank;
use rankscope_ledger::{Direction, Peer, Transfer, size_class};
use rustc_hash::FxHashSet;

const EAGER_BYTES: u64 = 4096;
/// From this size on, a message needs its sender's help after it is posted.
const LARGE: SizeClass = 14;
/// Flipped in a communicator's key, for its partitioned messages.
const PARTITIONED: u64 = 1 << 32;

const SYNCHRONOUS: [FunctionId; 7] = [
    FunctionId::of(b"gloo:send"),
    FunctionId::of(b"MPI_Ssend"),
    FunctionId::of(b"MPI_Ssend_c"),
    FunctionId::of(b"MPI_Issend"),
    FunctionId::of(b"MPI_Issend_c"),
    FunctionId::of(b"MPI_Ssend_init"),
    FunctionId::of(b"MPI_Ssend_init_c"),
];

/// The other end of a message, and which of the two series of messages with it that is in.
#[derive(Clone, Copy)]
pub struct Partner {
    pub peer: Peer,
    pub is_partitioned: bool,
}

impl From<Peer> for Partner {
    #[inline]
    fn from(peer: Peer) -> Self {
        Self { peer, is_partitioned: false }
    }
}

pub struct CommView {
    pub comm: u64,
    pub rank: CommRank,
    size: u32,
    /// Its members, if it was retired before the log's end and so is not among the global
    /// definitions. Otherwise 0.
    pub uncounted_members: u32,
    /// Between two groups, equal ranks mean different members, so each direction has its own key.
    outward: u64,
    inward: u64,
    is_inter: bool,
    pub api: Api,
    /// The group that carries out its exchanges.
    pub group: GroupIndex,
    pub device: u32,
    /// Members that have no recording, and so would never take what is sent to them.
    pub unrecorded: FxHashSet<CommRank>,
}

impl CommView {
    pub fn new(comm: &Comm, key: u64, group: GroupIndex) -> Self {
        let (outward, inward) = match comm.is_inter() {
            true if comm.members < comm.remote => (key, !key),
            true => (!key, key),
            false => (key, key),
        };
        Self {
            comm: key,
            rank: comm.rank,
            size: comm.size,
            uncounted_members: 0,
            outward,
            inward,
            is_inter: comm.is_inter(),
            api: comm.kind.api(),
            group,
            device: comm.device.unwrap_or(0),
            unrecorded: FxHashSet::default(),
        }
    }

    pub fn retired(comm: &Comm, group: GroupIndex) -> Self {
        let uncounted_members = comm.size.saturating_add(comm.remote.len());
        Self { uncounted_members, ..Self::new(comm, comm.key, group) }
    }

    /// The key and the envelope of its messages with `partner`.
    #[inline]
    pub fn channel(&self, direction: Direction, partner: Partner) -> (u64, Envelope) {
        let Partner { peer: Peer { rank, tag }, is_partitioned } = partner;
        let (key, from, to) = match direction {
            Direction::Sent => (self.outward, self.rank, rank),
            Direction::Received => (self.inward, rank, self.rank),
        };
        (if is_partitioned { key ^ PARTITIONED } else { key }, Envelope { from, to, tag })
    }

    /// The keys of its ordinary and its partitioned receives.
    pub fn inward_keys(&self) -> [u64; 2] {
        [self.inward, self.inward ^ PARTITIONED]
    }

    #[inline]
    pub fn can_reach(&self, peer: CommRank) -> bool {
        peer != CommRank::NONE && (self.unrecorded.is_empty() || !self.unrecorded.contains(&peer))
    }

    #[inline]
    pub fn has_unrecorded_partner(&self, transfer: &Transfer) -> bool {
        let mut peers = [transfer.to, transfer.from].into_iter();
        !self.unrecorded.is_empty()
            && !self.api.runs_on_gpu()
            && (transfer.collective.is_some() || peers.any(|it| self.unrecorded.contains(&it.rank)))
    }

    fn send(&self, id: u64, to: Partner, bytes: u64, protocol: Protocol) -> Option<Exchange> {
        let (comm, envelope) = self.channel(Direction::Sent, to);
        let part = Part::Send(envelope, size_class(bytes) as u8, protocol);
        self.can_reach(to.peer.rank).then_some(Exchange { id, comm, part })
    }

    fn receive(&self, id: u64, from: Partner, bytes: u64) -> Option<Exchange> {
        let (comm, envelope) = self.channel(Direction::Received, from);
        let size = size_class(bytes) as u8;
        let part = Part::Receive(envelope, size, from.is_partitioned || size >= LARGE);
        self.can_reach(from.peer.rank).then_some(Exchange { id, comm, part })
    }

    pub fn probe(&self, from: Peer, takes_any_source: bool) -> Exchange {
        let (comm, envelope) = self.channel(Direction::Received, from.into());
        Exchange { id: 0, comm, part: Part::Probe(envelope, takes_any_source) }
    }

    fn collective(
        &self,
        id: u64,
        number: u64,
        function: &Function,
        root: CommRank,
        bytes: u64,
    ) -> Exchange {
        let is_root = root == if self.is_inter { CommRank::ROOT } else { self.rank };
        let dependency = match function.flow() {
            // An imported trace may lack the root. Any of them may be it.
            Some(Flow::RootToAll) if root == CommRank::NONE && !self.is_inter => Dependency::Mutual,
            Some(Flow::RootToAll) if is_root => Dependency::NobodyAsRoot,
            Some(Flow::RootToAll) => Dependency::Root,
            Some(Flow::AllToRoot) if is_root => Dependency::AllOthers,
            Some(Flow::AllToRoot | Flow::SomeToSome) => Dependency::Nobody,
            _ if function.mode != Mode::Blocking => Dependency::AllOthers,
            _ => Dependency::Mutual,
        };
        let (members, size) =
            (self.uncounted_members, size_class(known_size(bytes).unwrap_or(0)) as u8);
        let part = Part::Collective { number, dependency, members, size };
        Exchange { id, comm: self.comm, part }
    }

    #[inline]
    pub fn in_transfer(&self, transfer: &Transfer) -> [Option<Exchange>; 2] {
        let &Transfer { order, function, to, from, sent, received, root, .. } = transfer;
        if let Some(number) = transfer.sequence() {
            let number = if transfer.starts == 0 { number } else { Series::Starts.number(number) };
            return [
                Some(self.collective(order, number, function.function(), root, sent.max(received))),
                None,
            ];
        }
        let is_partitioned = function.is_partitioned();
        let [to, from] = [to, from].map(|peer| Partner { peer, is_partitioned });
        let is_eager = sent <= EAGER_BYTES && !is_partitioned && !SYNCHRONOUS.contains(&function);
        let protocol = if is_eager { Protocol::Eager } else { Protocol::MayNeedReceiver };
        [self.send(order, to, sent, protocol), self.receive(order, from, received)]
    }

    /// `peer` is the other end or the root, and `number` a collective's.
    pub fn in_operation(
        &self,
        id: u64,
        function: FunctionId,
        peer: CommRank,
        bytes: u64,
        number: Option<u64>,
    ) -> Exchange {
        let (function, other) = (function.function(), Peer { rank: peer, tag: 0 }.into());
        let exchange = match function.role {
            _ if self.is_alone_in(function.id, peer) => None,
            Role::Send => self.send(id, other, bytes, Protocol::MayNeedReceiver),
            Role::Recv => self.receive(id, other, bytes),
            _ => number.map(|number| self.collective(id, number, function, peer, bytes)),
        };
        exchange.unwrap_or(Exchange { id, comm: self.comm, part: Part::Unmatched })
    }

    /// Whether an operation on a GPU has no partner to wait for.
    pub fn is_alone_in(&self, function: FunctionId, peer: CommRank) -> bool {
        let is_message = matches!(function.function().role, Role::Send | Role::Recv);
        self.size == 1 || (is_message && peer == self.rank)
    }
}
