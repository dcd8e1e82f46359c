//! What one rank's own ids stand for, in the terms of every export.

use rankscope_format::event::{CommId, FrameId, NameId, SiteId};
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_model::{Model, Rank};
use rankscope_trace::{Stack, kernel_name};
use rustc_hash::FxHashMap;
use std::cell::OnceCell;

pub struct RankNames<'a> {
    model: &'a Model,
    pub rank: &'a Rank,
    comms: FxHashMap<CommId, u64>,
    sites: FxHashMap<SiteId, String>,
    /// Most names are not kernels', and are never demangled.
    kernels: FxHashMap<NameId, OnceCell<String>>,
}

impl<'a> RankNames<'a> {
    pub fn new(model: &'a Model, rank: &'a Rank) -> Self {
        let definitions = rank.definitions();
        let comms = definitions.comms.iter();
        let comms = comms.filter_map(|(&id, it)| Some((id, model.communicators.number(&it.comm)?)));
        let place = |&site| (site, model.symbols.place(definitions, site).to_string());
        Self {
            model,
            rank,
            comms: comms.collect(),
            sites: definitions.sites.keys().map(place).collect(),
            kernels: definitions.names.keys().map(|&id| (id, OnceCell::new())).collect(),
        }
    }

    /// The same on all ranks.
    pub fn comm_number(&self, comm: CommId) -> Option<u64> {
        self.comms.get(&comm).copied()
    }

    pub fn device(&self, comm: CommId) -> u32 {
        self.rank.definitions().device_of(comm)
    }

    pub fn site(&self, site: SiteId) -> Option<&str> {
        self.sites.get(&site).map(String::as_str)
    }

    pub fn kernel(&self, name: NameId) -> Option<&str> {
        let demangle = || kernel_name(self.rank.definitions().name(name));
        Some(self.kernels.get(&name)?.get_or_init(demangle))
    }

    pub fn stack(&self, innermost: FrameId) -> Stack<'a> {
        self.model.symbols.stack(self.rank.definitions(), innermost)
    }

    /// None for a wildcard, for no rank, and for one that is not known.
    pub fn peer(&self, comm: CommId, peer: CommRank) -> Option<WorldRank> {
        if peer == CommRank::ROOT {
            return Some(self.rank.id);
        }
        peer.position()?;
        self.model.communicators.peer(self.rank.id, self.rank.definitions().comm(comm)?, peer)?.rank
    }
}
