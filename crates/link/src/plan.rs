//! Matches each rank's sends and receives, and splits them over channels and warps.

use crate::kernel::{MOST_GROUPS, THREADS};
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

/// A channel is not worth its start for less. With LL that is a line for each thread.
const LEAST_LL_SHARE: u64 = 8 * THREADS as u64;
const LEAST_SHARE: u64 = 16 * THREADS as u64;
const LL_CHUNK: u32 = 16 << 10;
/// What a block has in flight at once.
const LOCAL_CHUNK: u64 = 8 * LEAST_SHARE;
/// Shares and chunks keep the data's alignment.
pub const GRAIN: u32 = 16;

/// An address in a GPU's memory, and the bytes from there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Region {
    pub address: u64,
    pub bytes: u64,
}

/// The sender may write straight into a buffer that is registered.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Send { to: u32, data: Region },
    Receive { from: u32, data: Region, is_registered: bool },
}

impl Operation {
    pub fn peer(self) -> u32 {
        let (Self::Send { to: peer, .. } | Self::Receive { from: peer, .. }) = self;
        peer
    }
}

/// In the order of the kernel's own list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    Ll,
    Simple,
    Direct,
    Local,
}

#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The largest message that goes by LL. None sends all by Simple.
    pub most_for_ll: Option<u64>,
    /// For a transfer between two ranks. A mesh lowers it to what its GPUs can run at once.
    pub channels: u32,
    /// Simple's slot, a multiple of [`GRAIN`].
    pub chunk: u32,
    /// How long any one wait in the kernel may last.
    pub timeout: Duration,
}

impl Default for Tuning {
    fn default() -> Self {
        // The chunk is what a sender's 15 copying warps have in flight at once.
        let (most_for_ll, timeout) = (Some(256 << 10), Duration::from_secs(5));
        Self { most_for_ll, channels: 64, chunk: 60 << 10, timeout }
    }
}

/// What the plan needs to know of a rank's GPU.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub multiprocessors: u32,
    pub warp: u32,
}

/// Transfers that run at once have a connection each, also between the same two ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub from: u32,
    pub to: u32,
    /// Its place among those between the two, in one launch.
    pub number: u32,
    pub protocol: Protocol,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    pub route: Route,
    pub source: u64,
    pub destination: u64,
    pub bytes: u64,
    pub channels: u32,
    /// The bytes of each channel but the last. A local copy's channels take chunks as they go.
    pub share: u64,
    pub chunk: u32,
}

/// One rank's part in a transfer, and the threads of each block that play it.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub transfer: Transfer,
    pub is_send: bool,
    pub threads: Range<u32>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("rank {rank} names rank {peer}, and there are only {ranks}")]
    NoSuchRank { rank: u32, peer: u32, ranks: usize },
    #[error(
        "rank {from} makes {sends} sends to rank {to}, which makes {receives} receives from it"
    )]
    Unmatched { from: u32, to: u32, sends: usize, receives: usize },
    #[error("rank {from} sends {sent} bytes to rank {to}, which receives {received}")]
    Sizes { from: u32, to: u32, sent: u64, received: u64 },
    #[error("rank {0} sends to itself between buffers that partly overlap")]
    Overlap(u32),
    #[error("rank {rank} has {parts} transfers, and one launch carries up to {MOST_GROUPS}")]
    TooMany { rank: u32, parts: usize },
}

/// Each rank's parts in one launch. Between two ranks, the nth send meets the nth receive.
pub fn plan(
    ranks: &[Vec<Operation>],
    shapes: &[Shape],
    tuning: Tuning,
) -> Result<Vec<Vec<Part>>, Refusal> {
    let mut parts = vec![Vec::new(); ranks.len()];
    for ((from, to), Between { sends, receives }) in by_pair(ranks)? {
        if sends.len() != receives.len() {
            let (sends, receives) = (sends.len(), receives.len());
            return Err(Refusal::Unmatched { from, to, sends, receives });
        }
        for (number, (source, (destination, is_registered))) in
            (0..).zip(sends.into_iter().zip(receives))
        {
            let (bytes, apart) = (source.bytes, source.address.abs_diff(destination.address));
            if bytes != destination.bytes {
                return Err(Refusal::Sizes { from, to, sent: bytes, received: destination.bytes });
            }
            let protocol = match from == to {
                true if apart == 0 || bytes == 0 => continue,
                true if apart < bytes => return Err(Refusal::Overlap(from)),
                true => Protocol::Local,
                false if tuning.most_for_ll.is_some_and(|most| bytes <= most) => Protocol::Ll,
                false if is_registered => Protocol::Direct,
                false => Protocol::Simple,
            };
            let route = Route { from, to, number, protocol };
            let transfer =
                Transfer::new(route, source, destination.address, shapes[from as usize], tuning);
            parts[from as usize].push(Part { transfer, is_send: true, threads: 0..0 });
            if from != to {
                parts[to as usize].push(Part { transfer, is_send: false, threads: 0..0 });
            }
        }
    }
    for (rank, (parts, shape)) in (0..).zip(parts.iter_mut().zip(shapes)) {
        if parts.len() > MOST_GROUPS {
            return Err(Refusal::TooMany { rank, parts: parts.len() });
        }
        let groups = parts.len() as u32;
        let edge = |group: u32| THREADS / shape.warp * group / groups * shape.warp;
        (0..).zip(parts).for_each(|(group, part)| part.threads = edge(group)..edge(group + 1));
    }
    Ok(parts)
}

#[derive(Default)]
struct Between {
    sends: Vec<Region>,
    /// With whether each is registered.
    receives: Vec<(Region, bool)>,
}

fn by_pair(ranks: &[Vec<Operation>]) -> Result<BTreeMap<(u32, u32), Between>, Refusal> {
    let mut pairs = BTreeMap::<_, Between>::new();
    for (rank, operations) in (0..).zip(ranks) {
        for &operation in operations {
            let peer = operation.peer();
            if peer as usize >= ranks.len() {
                return Err(Refusal::NoSuchRank { rank, peer, ranks: ranks.len() });
            }
            match operation {
                Operation::Send { to, data } => {
                    pairs.entry((rank, to)).or_default().sends.push(data)
                }
                Operation::Receive { from, data, is_registered } => {
                    pairs.entry((from, rank)).or_default().receives.push((data, is_registered))
                }
            }
        }
    }
    Ok(pairs)
}

impl Tuning {
    /// The data in one step of a transfer between two ranks.
    pub fn chunk_for(self, protocol: Protocol) -> u32 {
        if protocol == Protocol::Ll { LL_CHUNK.min(self.chunk) } else { self.chunk }
    }
}

impl Transfer {
    fn new(route: Route, source: Region, destination: u64, shape: Shape, tuning: Tuning) -> Self {
        let Region { address: source, bytes } = source;
        let (most, least) = match route.protocol {
            Protocol::Local => (shape.multiprocessors, LEAST_SHARE),
            Protocol::Ll => (tuning.channels, LEAST_LL_SHARE),
            Protocol::Simple | Protocol::Direct => (tuning.channels, LEAST_SHARE),
        };
        let share = bytes.div_ceil(most.into()).next_multiple_of(least / 16).max(least);
        let chunk = match route.protocol {
            Protocol::Local => share.min(LOCAL_CHUNK) as u32,
            protocol => tuning.chunk_for(protocol),
        };
        let channels = bytes.div_ceil(share).max(1) as u32;
        Self { route, source, destination, bytes, channels, share, chunk }
    }

    /// The most that any channel takes.
    pub fn steps(&self) -> u64 {
        self.share.min(self.bytes).div_ceil(self.chunk.into()).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const H100: Shape = Shape { multiprocessors: 132, warp: 32 };

    fn send(to: u32, address: u64, bytes: u64) -> Operation {
        Operation::Send { to, data: Region { address, bytes } }
    }

    fn receive(from: u32, address: u64, bytes: u64) -> Operation {
        Operation::Receive { from, data: Region { address, bytes }, is_registered: false }
    }

    fn planned(ranks: &[Vec<Operation>]) -> Result<Vec<Vec<Part>>, Refusal> {
        plan(ranks, &[H100; 2], Tuning::default())
    }

    #[test]
    fn mismatches_are_refused() {
        use Refusal::*;
        let nine = [vec![send(1, 0, 8); 9], vec![receive(0, 0, 8); 9]];
        let cases = [
            ([vec![send(1, 0, 8)], vec![]], Unmatched { from: 0, to: 1, sends: 1, receives: 0 }),
            ([vec![receive(1, 0, 8)], vec![]], Unmatched { from: 1, to: 0, sends: 0, receives: 1 }),
            (
                [vec![send(1, 0, 8)], vec![receive(0, 0, 9)]],
                Sizes { from: 0, to: 1, sent: 8, received: 9 },
            ),
            ([vec![send(2, 0, 8)], vec![]], NoSuchRank { rank: 0, peer: 2, ranks: 2 }),
            ([vec![send(0, 0, 8), receive(0, 7, 8)], vec![]], Overlap(0)),
            (nine, TooMany { rank: 0, parts: 9 }),
        ];
        for (ranks, refusal) in cases {
            assert_eq!(planned(&ranks), Err(refusal));
        }
    }

    #[test]
    fn a_send_to_self_is_one_copy_and_none_in_place() {
        let parts = planned(&[
            vec![send(0, 0, 8), receive(0, 8, 8)],
            vec![send(1, 8, 8), receive(1, 8, 8)],
        ])
        .unwrap();
        let protocols = parts
            .iter()
            .map(|parts| Vec::from_iter(parts.iter().map(|part| part.transfer.route.protocol)));
        assert_eq!(Vec::from_iter(protocols), [vec![Protocol::Local], vec![]]);
    }

    #[test]
    fn the_protocol_follows_the_size_unless_it_is_forced() {
        let chosen = |most_for_ll, bytes, is_registered| {
            let data = Region { address: 0, bytes };
            let ranks = [
                vec![send(1, 0, bytes)],
                vec![Operation::Receive { from: 0, data, is_registered }],
            ];
            let parts = plan(&ranks, &[H100; 2], Tuning { most_for_ll, ..Tuning::default() });
            parts.unwrap()[1][0].transfer.route.protocol
        };
        assert_eq!(chosen(Some(100), 100, true), Protocol::Ll);
        assert_eq!(chosen(Some(100), 101, false), Protocol::Simple);
        assert_eq!(chosen(Some(100), 101, true), Protocol::Direct);
        assert_eq!(chosen(None, 0, false), Protocol::Simple);
    }

    #[test]
    fn channels_cover_the_bytes_and_groups_the_block() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let shape = Shape { multiprocessors: random.u32(1..300), warp: 32 << random.u32(..2) };
            let tuning = Tuning {
                channels: random.u32(1..100),
                chunk: GRAIN * random.u32(1..9000),
                ..Tuning::default()
            };
            let mut ranks = [Vec::new(), Vec::new()];
            for _ in 0..random.usize(1..=MOST_GROUPS) {
                let (from, to, bytes) =
                    (random.u32(..2), random.u32(..2), random.u64(..1 << 36) >> random.u32(..37));
                ranks[from as usize].push(send(to, 0, bytes));
                ranks[to as usize].push(receive(from, 1 << 40, bytes));
            }
            let parts = plan(&ranks, &[shape; 2], tuning).unwrap();
            for own in &parts {
                let edges = own.iter().try_fold(0, |edge, part| {
                    (part.threads.start == edge).then_some(part.threads.end)
                });
                assert_eq!(edges, Some(if own.is_empty() { 0 } else { THREADS }));
                for Part { transfer, threads, .. } in own {
                    let &Transfer { route, bytes, channels, share, chunk, .. } = transfer;
                    let is_local = route.protocol == Protocol::Local;
                    assert!(!threads.is_empty() && threads.end % shape.warp == 0);
                    assert!(
                        channels <= if is_local { shape.multiprocessors } else { tuning.channels }
                    );
                    assert!(
                        u64::from(channels - 1) * share < bytes.max(1)
                            && bytes <= u64::from(channels) * share
                    );
                    assert!(share % u64::from(GRAIN) == 0 && chunk % GRAIN == 0);
                    let ends = parts.iter().flatten().filter(|other| other.transfer.route == route);
                    let ends = Vec::from_iter(ends.map(|other| other.transfer));
                    assert_eq!(ends, vec![*transfer; if is_local { 1 } else { 2 }]);
                }
            }
        }
    }
}
