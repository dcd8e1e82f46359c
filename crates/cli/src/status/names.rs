//! Ranks, calls and communicators as the diagnosis names them.

use rankscope_analysis::hang::{Awaited, Naming, OtherEnd, RankState};
use rankscope_format::event::{ANY_TAG, SiteId};
use rankscope_format::functions::{Function, FunctionId, Role};
use rankscope_format::rank::WorldRank;
use rankscope_ledger::{Definitions, Direction};
use rankscope_trace::{Symbols, WorldInfo};

use super::Status;
use crate::text;

const HOSTS_NAMED: usize = 3;

impl Naming for Status {
    fn world(&self) -> &WorldInfo {
        &self.snapshot.world
    }

    fn symbols(&self) -> &Symbols {
        &self.symbols
    }

    fn definitions(&self, rank: WorldRank) -> Option<&Definitions> {
        Some(&self.snapshot.rank(rank)?.state.summary.ledger.definitions)
    }
}

impl Status {
    /// `, in region backward`, or nothing.
    pub(super) fn region(&self, state: &RankState) -> String {
        let name = state.region.and_then(|id| Some(self.definitions(state.rank)?.name(id)));
        name.map(|name| format!(", in region {name}")).unwrap_or_default()
    }

    /// `MPI_Bcast at io.c:212`.
    pub(super) fn call_at(
        &self,
        state: &RankState,
        (function, site): (&Function, SiteId),
    ) -> String {
        let key = if function.role == Role::AwaitKey { key_of(state) } else { String::new() };
        format!("{}{key}{}", function.name, self.at(state.rank, site))
    }

    pub(super) fn ranks_of(&self, states: &[&RankState]) -> String {
        self.ranks(states.iter().map(|state| &state.rank))
    }

    /// `rank 37 (node05)`.
    pub(super) fn with_hosts(&self, ranks: &[WorldRank]) -> String {
        let recorded = ranks.iter().filter_map(|&rank| self.snapshot.rank(rank));
        let mut hosts = Vec::from_iter(recorded.map(|rank| rank.log.identity.host.as_str()));
        hosts.sort_unstable();
        hosts.dedup();
        match hosts.len() {
            0 => self.ranks(ranks),
            1..=HOSTS_NAMED => format!("{} ({})", self.ranks(ranks), hosts.join(", ")),
            many => format!("{} ({} hosts)", self.ranks(ranks), text::count(many as u64)),
        }
    }

    /// `ncclAllReduce #812 on communicator 2`, or `MPI_Recv from rank 3 with tag 7 on MPI_COMM_WORLD`.
    pub(super) fn operation(&self, awaited: &Awaited) -> String {
        let number = match (awaited.seq_num, awaited.number, awaited.comm) {
            (Some(seq_num), ..) => format!(" with SeqNum {seq_num}"),
            (_, Some(number), Some(comm)) => format!(" {}", self.ordinal(comm, number)),
            (_, Some(number), None) => format!(" #{number}"),
            (_, None, _) => String::new(),
        };
        let peer = awaited.peer.map(|OtherEnd { direction, rank, is_any }| {
            let way = if direction == Direction::Sent { "to" } else { "from" };
            match rank {
                Some(rank) => format!(" {way} {}", self.rank(rank)),
                None if is_any => format!(" {way} any rank"),
                None => format!(" {way} an unknown rank"),
            }
        });
        let own_name = awaited.name.and_then(|(rank, id)| Some(self.definitions(rank)?.name(id)));
        let name = match (awaited.function.id, own_name) {
            (FunctionId::COLLECTIVE_KERNEL, Some(name)) => format!("kernel {name}"),
            (FunctionId::COLLECTIVE_KERNEL | FunctionId::UNNAMED_COLLECTIVE, _) => {
                "collective".into()
            }
            (_, Some(name)) => format!("{name} ({})", awaited.function.name),
            (_, None) => awaited.function.name.clone(),
        };
        let start = awaited.start.map(|start| format!("start #{start} of ")).unwrap_or_default();
        format!("{start}{name}{number}{}{}", peer.unwrap_or_default(), self.envelope(awaited))
    }

    /// ` with tag 7 on MPI_COMM_WORLD`.
    pub(super) fn envelope(&self, awaited: &Awaited) -> String {
        let tag = awaited.tag.filter(|&tag| tag != ANY_TAG).map(|tag| format!(" with tag {tag}"));
        let on = awaited.comm.map(|name| format!(" on {}", self.comm(name)));
        tag.into_iter().chain(on).collect()
    }
}

/// ` of key "ready"`, or nothing.
pub fn key_of(state: &RankState) -> String {
    state.key.as_ref().map(|key| format!(" of key \"{key}\"")).unwrap_or_default()
}

/// Whole seconds, once there are enough of them.
pub fn span(ns: u64) -> String {
    match ns / 1_000_000_000 {
        seconds @ 10..600 => format!("{seconds} s"),
        seconds @ 600..3600 => format!("{} min", seconds / 60),
        _ => text::duration(ns),
    }
}
