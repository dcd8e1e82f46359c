//! Gives location groups, call sites and communicators the numbers by which events name them.

use super::comm_view::CommView;
use super::event::{GroupIndex, SiteIndex};
use super::idle::IdleCalls;
use crate::{Model, Rank};
use rankscope_format::definition::{Comm, CommKind};
use rankscope_format::event::{CommId, SiteId};
use rankscope_format::functions::{Api, Function, FunctionId};
use rankscope_format::members::MOST_MEMBERS;
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_trace::Gap;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::collections::BTreeSet;
use std::ops::Range;

/// Stands for the communicator on which all ranks meet in `MPI_Finalize`.
pub const FINALIZE: u64 = 0;

/// The locations whose time is accounted for together: a rank's threads and, if it drives just one
/// GPU, that GPU's streams. If it drives several, each is a group of its own.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct LocationGroup {
    pub rank: WorldRank,
    /// None for a rank that has no GPU, and for the threads of one that has several.
    pub device: Option<u32>,
    /// In [`Model::ranks`].
    #[serde(skip)]
    pub rank_index: usize,
}

/// A function called from one place, on whichever rank.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct CallSite {
    pub name: &'static str,
    #[serde(rename = "where")]
    pub place: String,
}

/// What one rank's own ids stand for.
pub struct LocalIdMap {
    /// Its threads are in the first.
    pub groups: Range<GroupIndex>,
    pub sites: FxHashMap<(SiteId, FunctionId), SiteIndex>,
    /// Nobody is kept waiting at these, so the time that leads to them is no work to compare.
    pub idle_sites: FxHashSet<SiteIndex>,
    pub(crate) comms: FxHashMap<CommId, CommView>,
    /// The APIs of whose messages the log may lack any, so that none can be paired for certain.
    pub(crate) unsure: Vec<Api>,
}

pub struct GlobalDefs {
    pub groups: Vec<LocationGroup>,
    /// The first stands for no call at all.
    pub sites: Vec<CallSite>,
    local_ids: Vec<LocalIdMap>,
    /// How many of each communicator's members have a recording.
    pub(crate) recorded_members: FxHashMap<u64, u32>,
    /// By window and rank in it.
    pub(crate) window_members: FxHashMap<(u64, CommRank), GroupIndex>,
    /// The members that have lost events, by the key of the messages that they receive, and rank.
    pub(crate) receivers_with_losses: FxHashSet<(u64, CommRank)>,
}

impl GlobalDefs {
    pub(crate) fn of(model: &Model) -> Self {
        let mut defs = Self {
            groups: Vec::new(),
            sites: vec![CallSite { name: "", place: String::new() }],
            local_ids: Vec::new(),
            window_members: FxHashMap::default(),
            receivers_with_losses: FxHashSet::default(),
            recorded_members: FxHashMap::from_iter([(FINALIZE, model.ranks.len() as u32)]),
        };
        let (mut site_indices, lacks_ranks) = (FxHashMap::default(), model.lacks_ranks());
        for (rank_index, rank) in model.ranks.iter().enumerate() {
            let groups = defs.add_groups(rank, rank_index);
            let sites = defs.add_sites(model, rank, &mut site_indices);
            let comms = defs.add_comms(model, rank, groups.clone(), lacks_ranks);
            let is_unsure = |&api: &Api| {
                rank.is_filtered(api, Function::is_needed_for_matching)
                    || rank.gaps.contains(&Gap::RingDamaged)
            };
            let unsure = Api::ALL.into_iter().filter(is_unsure).collect();
            let idle = IdleCalls::of(&rank.ledger, &model.symbols).map(|it| it.usual_sites());
            let idle = sites.iter().filter(|(key, _)| idle.iter().any(|it| it.contains(&key.0)));
            let idle_sites = idle.map(|(_, &index)| index).collect();
            defs.local_ids.push(LocalIdMap { groups, sites, idle_sites, comms, unsure });
        }
        defs
    }

    pub fn local_ids(&self, rank_index: usize) -> &LocalIdMap {
        &self.local_ids[rank_index]
    }

    /// How many of a communicator's members have a recording.
    pub fn members(&self, comm: u64) -> u32 {
        self.recorded_members.get(&comm).copied().unwrap_or(0)
    }

    /// The group of one of a rank's GPUs, or else that of its threads.
    pub fn group_of(&self, rank_index: usize, device: Option<u32>) -> GroupIndex {
        let groups = &self.local_ids(rank_index).groups;
        groups.clone().find(|&it| self.groups[it as usize].device == device).unwrap_or(groups.start)
    }

    /// All the groups of this one's rank.
    pub fn groups_beside(&self, group: GroupIndex) -> Range<GroupIndex> {
        self.local_ids(self.groups[group as usize].rank_index).groups.clone()
    }

    fn add_groups(&mut self, rank: &Rank, rank_index: usize) -> Range<GroupIndex> {
        let comms = rank.definitions().comms.values().map(|entry| &entry.comm);
        let devices =
            BTreeSet::from_iter(comms.filter(|it| it.runs_on_gpu()).filter_map(|it| it.device));
        let own_for_threads = (devices.len() != 1).then_some(None);
        let first = self.groups.len() as GroupIndex;
        for device in own_for_threads.into_iter().chain(devices.into_iter().map(Some)) {
            self.groups.push(LocationGroup { rank: rank.id, device, rank_index });
        }
        first..self.groups.len() as GroupIndex
    }

    fn add_sites(
        &mut self,
        model: &Model,
        Rank { ledger, .. }: &Rank,
        indices: &mut FxHashMap<CallSite, SiteIndex>,
    ) -> FxHashMap<(SiteId, FunctionId), SiteIndex> {
        let called = ledger.all_sites().map(|totals| (totals.site, totals.function.id));
        let without_call =
            ledger.activities.operations.totals.keys().map(|it| (SiteId(0), it.function));
        let with_index = |(site, function): (SiteId, FunctionId)| {
            let place = model.symbols.place(&ledger.definitions, site).to_string();
            let named = CallSite { name: &function.function().name, place };
            let index = *indices.entry(named).or_insert_with_key(|named| {
                self.sites.push(named.clone());
                self.sites.len() as SiteIndex - 1
            });
            ((site, function), index)
        };
        called.chain(without_call).map(with_index).collect()
    }

    fn add_comms(
        &mut self,
        model: &Model,
        rank: &Rank,
        groups: Range<GroupIndex>,
        lacks_ranks: bool,
    ) -> FxHashMap<CommId, CommView> {
        let (mut views, mut counted) = (FxHashMap::default(), FxHashSet::default());
        for (&id, entry) in rank.definitions().comms.iter().filter(|(_, it)| it.comm.size > 0) {
            let comm = &entry.comm;
            let is_its_gpu =
                |&group: &GroupIndex| self.groups[group as usize].device == comm.device;
            let group = groups.clone().find(is_its_gpu).unwrap_or(groups.start);
            let mut view = CommView::new(comm, model.communicators.key(comm), group);
            if lacks_ranks {
                view.unrecorded = unrecorded_peers(model, rank, comm);
            }
            // NCCL's calls and its plugin each define the communicator.
            if counted.insert((view.comm, view.rank)) {
                *self.recorded_members.entry(view.comm).or_default() += 1;
            }
            if comm.kind == CommKind::Window {
                self.window_members.insert((view.comm, view.rank), group);
            }
            if rank.has_lost_events() {
                self.receivers_with_losses.extend(view.inward_keys().map(|key| (key, view.rank)));
            }
            views.insert(id, view);
        }
        views
    }
}

impl LocalIdMap {
    pub fn site(&self, site: SiteId, function: FunctionId) -> SiteIndex {
        self.sites.get(&(site, function)).copied().unwrap_or(0)
    }
}

fn unrecorded_peers(model: &Model, rank: &Rank, comm: &Comm) -> FxHashSet<CommRank> {
    let recorded = |peer| model.rank(model.communicators.peer(rank.id, comm, peer)?.rank?);
    let peers = 0..comm.size.min(MOST_MEMBERS).max(comm.remote.len()) as i32;
    peers.map(CommRank).filter(|&peer| recorded(peer).is_none()).collect()
}
