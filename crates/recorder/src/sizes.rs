//! The size rule of each collective, for MPI and NCCL alike: a rank's input and its output.

use rankscope_format::functions::Pattern;
use rankscope_format::rank::CommRank;

/// A communicator as one of its members sees it.
#[derive(Clone, Copy, Debug, Default)]
pub struct CommView {
    pub rank: CommRank,
    pub size: u32,
    /// The size of the other group, on an intercommunicator.
    pub remote_size: Option<u32>,
    pub in_degree: u32,
    pub out_degree: u32,
}

impl CommView {
    /// Whether the member is the root of a collective to which it has given `root`.
    #[inline]
    pub fn is_root(&self, root: CommRank) -> bool {
        root == if self.remote_size.is_some() { CommRank::ROOT } else { self.rank }
    }
}

/// The send or the receive buffer, as blocks: one for each peer.
///
/// The rules ask only about what the standard calls significant on this rank. The rest may be
/// garbage, and must not be followed.
pub trait Buffer {
    fn block(&self, index: u32) -> u64;
    fn blocks(&self, count: u32) -> u64;

    /// Only for an API whose counts mean something else in place.
    fn is_in_place(&self) -> bool {
        false
    }
}

/// Bytes sent and bytes received.
#[inline(always)]
pub fn of_collective<B: Buffer>(
    pattern: Pattern,
    view: &CommView,
    root: CommRank,
    send: &B,
    recv: &B,
) -> (u64, u64) {
    use Pattern::*;
    let position = view.rank.0 as u32;
    let peers = view.remote_size.unwrap_or(view.size);
    // Between two groups the root only serves the other group, and its own group sits out.
    let (is_root, is_served) =
        (view.is_root(root), view.remote_size.is_none() || root.position().is_some());
    let only_if = |condition: bool, size: &dyn Fn() -> u64| if condition { size() } else { 0 };
    let own = |buffer: &B, whole: &B, may_be_in_place: bool| {
        if may_be_in_place && buffer.is_in_place() {
            whole.block(position)
        } else {
            buffer.block(0)
        }
    };
    match pattern {
        Barrier => (0, 0),
        Broadcast if is_root => (send.block(0), 0),
        Broadcast => (0, only_if(is_served, &|| recv.block(0))),
        Gather => (
            only_if(is_served, &|| own(send, recv, is_root)),
            only_if(is_root, &|| recv.blocks(peers)),
        ),
        Scatter => (
            only_if(is_root, &|| send.blocks(peers)),
            only_if(is_served, &|| own(recv, send, is_root)),
        ),
        AllGather => (own(send, recv, true), recv.blocks(peers)),
        AllToAll if send.is_in_place() => (recv.blocks(peers), recv.blocks(peers)),
        AllToAll => (send.blocks(peers), recv.blocks(peers)),
        Reduce => (only_if(is_served, &|| send.block(0)), only_if(is_root, &|| recv.block(0))),
        ExclusiveScan if position == 0 => (send.block(0), 0),
        AllReduce | Scan | ExclusiveScan | Custom => {
            let size = send.block(0);
            (size, size)
        }
        ReduceScatter => (recv.blocks(view.size), recv.block(position)),
        NeighborAllGather => {
            (only_if(view.out_degree > 0, &|| send.block(0)), recv.blocks(view.in_degree))
        }
        NeighborAllToAll => (send.blocks(view.out_degree), recv.blocks(view.in_degree)),
    }
}
