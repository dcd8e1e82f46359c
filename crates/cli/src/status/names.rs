//! Ranks, calls and communicators as the diagnosis names them.

use rankscope_analysis::hang::{Awaited, CommName, Mismatch, OtherEnd, RankState};
use rankscope_format::definition::CommKind;
use rankscope_format::event::{ANY_TAG, SiteId};
use rankscope_format::functions::{Function, FunctionId};
use rankscope_format::rank::WorldRank;
use rankscope_ledger::{Definitions, Direction};
use rankscope_model::RankSet;
use rankscope_trace::Place;

use super::Status;
use crate::text;

const HOSTS_NAMED: usize = 3;

impl Status {
    pub(super) fn definitions(&self, state: &RankState) -> Option<&Definitions> {
        Some(&self.snapshot.rank(state.rank)?.state.summary.ledger.definitions)
    }

    pub(super) fn place(&self, state: &RankState, site: SiteId) -> Place {
        self.definitions(state).map(|it| self.symbols.place(it, site)).unwrap_or_default()
    }

    /// `, in region backward`, or nothing.
    pub(super) fn region(&self, state: &RankState) -> String {
        let name = state.region.and_then(|id| Some(self.definitions(state)?.name(id)));
        name.map(|name| format!(", in region {name}")).unwrap_or_default()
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
    pub(super) fn with_hosts(&self, ranks: &[WorldRank]) -> String {
        let recorded = ranks.iter().filter_map(|&rank| self.snapshot.rank(rank));
        let mut hosts = Vec::from_iter(recorded.map(|rank| rank.log.identity.host.as_str()));
        hosts.sort_unstable();
        hosts.dedup();
        match hosts.len() {
            0 => described(ranks),
            1..=HOSTS_NAMED => format!("{} ({})", described(ranks), hosts.join(", ")),
            many => format!("{} ({} hosts)", described(ranks), text::count(many as u64)),
        }
    }
}

pub fn described<'a>(ranks: impl IntoIterator<Item = &'a WorldRank>) -> String {
    RankSet::from_iter(ranks.into_iter().copied()).describe()
}

/// `collective #812 on communicator 2`.
pub fn collective(mismatch: &Mismatch) -> String {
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
pub fn operation(awaited: &Awaited) -> String {
    let number = awaited.number.map(|number| format!(" #{number}")).unwrap_or_default();
    let peer = awaited.peer.map(|OtherEnd { direction, rank, is_any }| {
        let way = if direction == Direction::Sent { "to" } else { "from" };
        match rank {
            Some(rank) => format!(" {way} rank {rank}"),
            None if is_any => format!(" {way} any rank"),
            None => format!(" {way} an unknown rank"),
        }
    });
    let is_unnamed = awaited.function.id == FunctionId::UNNAMED_COLLECTIVE;
    let name = if is_unnamed { "collective" } else { &awaited.function.name };
    let start = awaited.start.map(|start| format!("start #{start} of ")).unwrap_or_default();
    format!("{start}{name}{number}{}{}", peer.unwrap_or_default(), envelope(awaited))
}

/// ` with tag 7 on MPI_COMM_WORLD`.
pub fn envelope(awaited: &Awaited) -> String {
    let tag = awaited.tag.filter(|&tag| tag != ANY_TAG).map(|tag| format!(" with tag {tag}"));
    let on = awaited.comm.map(|name| format!(" on {}", comm(name)));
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
