//! The report's list of communicators.

use super::groups::Groups;
use super::pipeline::Pipeline;
use rankscope_format::definition::{Comm, CommKind};
use rankscope_format::rank::WorldRank;
use rankscope_model::{Model, RankSet};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::collections::BTreeMap;

/// The list ends when it has this many communicators, or this many ranks in all of them.
const MOST_LISTED: usize = 10_000;
const MOST_RANKS: usize = 1_000_000;

#[derive(Serialize)]
pub struct CommunicatorRows {
    pub communicators: Vec<CommunicatorRow>,
    pub communicators_left_out: usize,
}

#[derive(Serialize)]
pub struct CommunicatorRow {
    pub id: u64,
    pub name: String,
    pub ranks: Vec<WorldRank>,
    pub role: Option<Role>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Pipeline,
    Data,
    Tensor,
}

impl CommunicatorRows {
    pub fn of(model: &Model) -> Self {
        let pipeline = Pipeline::of(model);
        let groups = Groups::of(model, pipeline.as_ref());
        let carriers = pipeline.map(|it| carriers(model, &it)).unwrap_or_default();
        let all = by_number(model);
        let is_world = |comm: &Comm| {
            comm.kind == CommKind::Mpi && !comm.is_inter() && Some(comm.size) == model.world.size
        };
        // Its copies are defined after it.
        let world = all.iter().find(|(_, comm)| is_world(comm)).map(|(&id, _)| id);

        let entries = model.ranks.iter().rev().flat_map(|rank| rank.definitions().comms.values());
        let names = BTreeMap::from_iter(entries.filter_map(|it| {
            it.name.as_ref().and_then(|name| Some((model.communicators.number(&it.comm)?, name)))
        }));

        let (mut communicators, mut listed_ranks) = (Vec::new(), 0);
        for (&id, comm) in all.iter().take(MOST_LISTED) {
            if listed_ranks >= MOST_RANKS {
                break;
            }
            let ranks = model.communicators.ranks(comm);
            listed_ranks += ranks.len();
            let set = RankSet::from_iter(ranks.iter().copied());
            let role = match comm.runs_on_gpu() {
                _ if carriers.contains(&id) => Some(Role::Pipeline),
                true if groups.tensor.contains(&set) => Some(Role::Tensor),
                true if groups.data.contains(&set) => Some(Role::Data),
                _ => None,
            };
            let name = match names.get(&id) {
                Some(&given) => given.clone(),
                None if Some(id) == world => "MPI_COMM_WORLD".into(),
                None => format!("communicator {id}"),
            };
            communicators.push(CommunicatorRow { id, name, ranks, role });
        }
        Self { communicators_left_out: all.len() - communicators.len(), communicators }
    }
}

/// Windows and files have numbers too, and are left out.
fn by_number(model: &Model) -> BTreeMap<u64, &Comm> {
    let mut all = BTreeMap::new();
    for entry in model.ranks.iter().flat_map(|rank| rank.definitions().comms.values()) {
        let comm = &entry.comm;
        if matches!(comm.kind, CommKind::Mpi | CommKind::Ccl | CommKind::Gloo | CommKind::Team)
            && comm.size > 0
            && let Some(number) = model.communicators.number(comm)
        {
            all.entry(number).or_insert(comm);
        }
    }
    all
}

/// The numbers of the communicators on which one stage sends to the next.
fn carriers(model: &Model, pipeline: &Pipeline) -> FxHashSet<u64> {
    let links = pipeline.chains.iter().flat_map(|chain| chain.windows(2));
    let next_of = FxHashMap::from_iter(links.map(|link| (link[0], link[1])));
    let mut numbers = FxHashSet::default();
    for rank in &model.ranks {
        let Some(&next) = next_of.get(&rank.id) else { continue };
        numbers.extend(rank.ledger.channels().filter_map(|(channel, _)| {
            let comm = rank.definitions().comm(channel.comm)?;
            let peer = model.communicators.peer(rank.id, comm, channel.peer)?.rank?;
            model.communicators.number(comm).filter(|_| peer == next)
        }));
    }
    numbers
}
