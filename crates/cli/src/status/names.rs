//! Ranks, calls and communicators as the diagnosis names them.

use rankscope_analysis::RankSet;
use rankscope_analysis::hang::{CommName, Mismatch, Peer, RankState, Sought};
use rankscope_format::definition::CommKind;
use rankscope_format::event::{ANY_TAG, SiteId};
use rankscope_format::functions::{Function, FunctionId};
use rankscope_format::ledger::Direction;
use rankscope_trace::Place;

use super::Status;
use crate::text;

const HOSTS_NAMED: usize = 3;

impl Status {
    pub(super) fn state(&self, rank: u32) -> Option<&RankState> {
        let ranks = &self.diagnosis.ranks;
        ranks.binary_search_by_key(&rank, |state| state.rank).ok().map(|at| &ranks[at])
    }

    pub(super) fn place(&self, state: &RankState, site: SiteId) -> Place {
        let definitions = |index: usize| &self.glimpses[index].history.ledger.definitions;
        state.index.map(|index| self.symbols.place(definitions(index), site)).unwrap_or_default()
    }

    /// `, in region backward`, or nothing.
    pub(super) fn region(&self, state: &RankState) -> String {
        let name =
            |(index, id): (usize, _)| self.glimpses[index].history.ledger.definitions.name(id);
        state
            .index
            .zip(state.region)
            .map(|at| format!(", in region {}", name(at)))
            .unwrap_or_default()
    }

    /// ` at io.c:212`, or nothing if the site is unknown.
    pub(super) fn at(&self, state: &RankState, site: SiteId) -> String {
        let mut place = self.place(state, site);
        place.function.take_if(|_| place.file.is_some() && place.line.is_some());
        if place == Place::default() { String::new() } else { format!(" at {place}") }
    }

    /// `MPI_Bcast at io.c:212`.
    pub(super) fn call(&self, state: &RankState, (function, site): (&Function, SiteId)) -> String {
        format!("{}{}", function.name, self.at(state, site))
    }

    /// `rank 37 (node05)`.
    pub(super) fn with_hosts(&self, ranks: &[u32]) -> String {
        let indices = ranks.iter().filter_map(|&rank| self.state(rank)?.index);
        let mut hosts =
            Vec::from_iter(indices.map(|at| self.world.ranks[at].identity.host.as_str()));
        hosts.sort_unstable();
        hosts.dedup();
        match hosts.len() {
            0 => described(ranks),
            1..=HOSTS_NAMED => format!("{} ({})", described(ranks), hosts.join(", ")),
            many => format!("{} ({} hosts)", described(ranks), text::count(many as u64)),
        }
    }
}

pub fn described(ranks: &[u32]) -> String {
    RankSet::from_iter(ranks.iter().copied()).describe()
}

pub fn point(mismatch: &Mismatch) -> String {
    format!("collective #{} on {}", mismatch.number, comm(mismatch.comm))
}

fn comm(CommName { kind, number, is_world }: CommName) -> String {
    match kind {
        _ if is_world => "MPI_COMM_WORLD".into(),
        CommKind::Mpi | CommKind::Ccl => format!("communicator {number}"),
        CommKind::Window => format!("window {number}"),
        CommKind::File => format!("file {number}"),
    }
}

/// `ncclAllReduce #812 on communicator 2`, or `MPI_Recv from rank 3 with tag 7 on MPI_COMM_WORLD`.
pub fn operation(sought: &Sought) -> String {
    let number = sought.number.map(|number| format!(" #{number}")).unwrap_or_default();
    let peer = sought.peer.map(|Peer { direction, rank, is_any }| {
        let way = if direction == Direction::Sent { "to" } else { "from" };
        match rank {
            Some(rank) => format!(" {way} rank {rank}"),
            None if is_any => format!(" {way} any rank"),
            None => format!(" {way} an unknown rank"),
        }
    });
    let is_unnamed = sought.function.id == FunctionId::UNNAMED_COLLECTIVE;
    let name = if is_unnamed { "collective" } else { &sought.function.name };
    format!("{name}{number}{}{}", peer.unwrap_or_default(), envelope(sought))
}

/// ` with tag 7 on MPI_COMM_WORLD`.
pub fn envelope(sought: &Sought) -> String {
    let tag = sought.tag.filter(|&tag| tag != ANY_TAG).map(|tag| format!(" with tag {tag}"));
    let on = sought.comm.map(|name| format!(" on {}", comm(name)));
    tag.into_iter().chain(on).collect()
}

/// Whole seconds, once there are enough of them.
pub fn span(ns: u64) -> String {
    match ns / 1_000_000_000 {
        seconds @ 10..600 => format!("{seconds} s"),
        seconds @ 600..3600 => format!("{} min", seconds / 60),
        _ => text::duration(ns),
    }
}
