//! Gives parties, call sites and communicators the numbers by which steps name them.

use super::step::{PartyId, SiteIndex};
use crate::evidence;
use rankscope_format::definition::{Comm, CommKind};
use rankscope_format::event::{CommId, SiteId};
use rankscope_format::functions::FunctionId;
use rankscope_format::ranks::MOST_MEMBERS;
use rankscope_trace::{History, Membership, Symbols, World};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::collections::BTreeSet;

/// Stands for the communicator on which `MPI_Finalize` meets.
pub const FINALE: u64 = 0;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Party {
    pub rank: u32,
    /// None for a rank that has no GPU, and for the host of one that has several.
    pub device: Option<u32>,
    /// Its rank's place in the world's list.
    #[serde(skip)]
    pub index: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Site {
    pub name: &'static str,
    #[serde(rename = "where")]
    pub place: String,
}

/// A rank's own ids, and what they stand for.
#[derive(Default)]
pub struct Glossary {
    pub host: PartyId,
    pub sites: FxHashMap<(SiteId, FunctionId), SiteIndex>,
    pub seats: FxHashMap<CommId, Seat>,
}

pub struct Seat {
    pub comm: u64,
    pub rank: i32,
    pub size: u32,
    /// Its members, if it was retired before the log's end and so is not in the roster. Otherwise 0.
    pub uncounted_members: u32,
    /// Between two groups, equal ranks mean different members, so each direction is a communicator.
    pub outward: u64,
    pub inward: u64,
    pub is_between_groups: bool,
    pub is_on_gpu: bool,
    /// The party whose GPU carries out its operations.
    pub party: PartyId,
    pub device: u32,
    /// Members that have no recording, and so would never take what is sent to them.
    pub unrecorded: FxHashSet<i32>,
}

pub struct Roster {
    pub parties: Vec<Party>,
    /// The first stands for no call at all.
    pub sites: Vec<Site>,
    pub glossaries: Vec<Glossary>,
    /// How many of each communicator's members have a recording.
    pub attendance: FxHashMap<u64, u32>,
}

impl Roster {
    pub fn of(
        world: &World,
        histories: &[History],
        membership: &Membership,
        symbols: &Symbols,
    ) -> Self {
        let no_site = Site { name: "", place: String::new() };
        let (parties, glossaries, attendance) = Default::default();
        let mut roster = Self { parties, sites: vec![no_site], glossaries, attendance };
        roster.attendance.insert(FINALE, world.ranks.len() as u32);
        let is_recorded = |rank| world.ranks.binary_search_by_key(&rank, |rank| rank.rank).is_ok();
        let lacks_ranks = evidence::lacks_ranks(world, membership);
        let mut site_numbers = FxHashMap::default();

        for (index, (rank, history)) in world.ranks.iter().zip(histories).enumerate() {
            let (ledger, rank) = (&history.ledger, rank.rank);
            let comms = || ledger.definitions.comms.iter();
            let on_gpus = comms().filter(|(_, entry)| entry.comm.kind == CommKind::Ccl);
            let devices = BTreeSet::from_iter(on_gpus.filter_map(|(_, entry)| entry.comm.device));
            let mut glossary =
                Glossary { host: roster.parties.len() as u32, ..Glossary::default() };
            if devices.len() != 1 {
                roster.parties.push(Party { rank, device: None, index });
            }
            let first_gpu = roster.parties.len() as u32;
            roster.parties.extend(devices.iter().map(|&gpu| Party {
                rank,
                device: Some(gpu),
                index,
            }));

            let called = ledger.all_sites().map(|totals| (totals.site, totals.function.id));
            let unseen = ledger.activities.operations.totals.keys();
            for (site, function) in called.chain(unseen.map(|kind| (SiteId(0), kind.function))) {
                let place = symbols.place(&ledger.definitions, site).to_string();
                let named = Site { name: &function.function().name, place };
                let number = *site_numbers.entry(named).or_insert_with_key(|named| {
                    roster.sites.push(named.clone());
                    roster.sites.len() as SiteIndex - 1
                });
                glossary.sites.insert((site, function), number);
            }

            let mut taken = FxHashSet::default();
            for (&id, entry) in comms().filter(|(_, entry)| entry.comm.size > 0) {
                let comm = &entry.comm;
                let gpu = devices.iter().position(|&gpu| Some(gpu) == comm.device);
                let party = gpu.map_or(glossary.host, |gpu| first_gpu + gpu as u32);
                let mut seat = Seat::of(comm, membership.key(comm), party);
                if lacks_ranks {
                    let peers = 0..comm.size.min(MOST_MEMBERS).max(comm.remote.len()) as i32;
                    let job_rank = |peer| membership.peer(rank, comm, peer)?.rank;
                    seat.unrecorded =
                        peers.filter(|&peer| !job_rank(peer).is_some_and(is_recorded)).collect();
                }
                if taken.insert((seat.comm, seat.rank)) {
                    *roster.attendance.entry(seat.comm).or_default() += 1;
                }
                glossary.seats.insert(id, seat);
            }
            roster.glossaries.push(glossary);
        }
        roster
    }
}

impl Seat {
    pub fn retired(comm: &Comm, party: PartyId) -> Self {
        let uncounted_members = comm.size.saturating_add(comm.remote.len());
        Self { uncounted_members, ..Self::of(comm, comm.key, party) }
    }

    fn of(comm: &Comm, key: u64, party: PartyId) -> Self {
        let is_between_groups = !comm.remote.is_empty();
        let (outward, inward) = match is_between_groups {
            true if comm.members < comm.remote => (key, !key),
            true => (!key, key),
            false => (key, key),
        };
        let (rank, device, unrecorded) =
            (comm.rank as i32, comm.device.unwrap_or(0), Default::default());
        Self {
            comm: key,
            rank,
            size: comm.size,
            uncounted_members: 0,
            outward,
            inward,
            is_between_groups,
            is_on_gpu: comm.kind == CommKind::Ccl,
            party,
            device,
            unrecorded,
        }
    }
}
