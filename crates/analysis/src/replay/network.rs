//! How often an exchange crosses the network, and so pays any latency that is added.

use super::Link;
use rankscope_model::Model;
use rankscope_model::stream::{EventHeader, GroupIndex, SizeClass};
use rustc_hash::FxHashMap;

/// From 64 KiB on, the MPIs ask the receiver before they send over a network.
pub const RENDEZVOUS: SizeClass = 17;

/// The *nodes* are what the network joins: the hosts, or in a job on one host, its ranks.
pub struct Topology {
    /// By group.
    nodes: Vec<u32>,
    pub count: u32,
}

#[derive(Default)]
pub struct Hops {
    /// Between the partner's posting and the moment at which the call learns of it.
    pub after_partner: f64,
    /// From when both are there.
    pub after_both: f64,
}

impl Topology {
    pub fn of(model: &Model) -> Self {
        let mut hosts = FxHashMap::default();
        let groups = &model.global_defs().groups;
        let mut nodes = Vec::from_iter(groups.iter().map(|group| {
            let next = hosts.len() as u32;
            *hosts.entry(&model.ranks[group.rank_index].log.identity.host).or_insert(next)
        }));
        if hosts.len() == 1 {
            nodes = (0..groups.len() as u32).collect();
        }
        Self { count: nodes.iter().max().map_or(0, |last| last + 1), nodes }
    }

    pub fn node(&self, group: GroupIndex) -> u32 {
        self.nodes[group as usize]
    }

    /// Those of a tree or of recursive doubling, over the nodes that so many members can be on.
    pub fn rounds(&self, members: u32) -> f64 {
        f64::from(members.min(self.count).next_power_of_two().ilog2())
    }

    #[inline]
    pub fn hops(&self, event: EventHeader, partner: GroupIndex, link: Link) -> Hops {
        let asks_first = |size| size >= RENDEZVOUS && !event.is_on_gpu;
        let (after_partner, after_both) = match link {
            _ if self.node(event.group) == self.node(partner) => return Hops::default(),
            // The request, then the answer and the data.
            Link::Receives(size) if asks_first(size) => (1.0, 2.0),
            // Its request travels while the receiver is yet to come, and only the answer after that.
            Link::Sends(size) if asks_first(size) => (-1.0, 2.0),
            Link::FollowsRoot(members, _) => (self.rounds(members), 0.0),
            Link::Receives(_) | Link::Sends(_) | Link::Other => (1.0, 0.0),
        };
        Hops { after_partner, after_both }
    }
}
