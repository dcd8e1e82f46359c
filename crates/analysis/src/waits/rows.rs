//! The waits as tables.

use super::{PathRow, TimeSplit, Waits};
use rankscope_model::stream::{CallSite, LocationGroup};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Debug, Serialize)]
pub struct WaitRows {
    pub waits: Vec<GroupRow>,
    /// Over all ranks, with the most waiting first.
    pub wait_sites: Vec<SiteRow>,
    /// The same by call path, for the calls that took long enough to have theirs recorded.
    pub wait_paths: Vec<PathRow>,
    /// None if no rank communicated, or if work cannot be told from waiting.
    pub efficiency: Option<Efficiency>,
    pub critical_path: CriticalPath,
    /// Messages that arrived before they were sent, by the clocks as they were fitted.
    pub clock_violations: u64,
}

#[derive(Debug, Serialize)]
pub struct GroupRow {
    #[serde(flatten)]
    pub group: LocationGroup,
    pub useful_ns: u64,
    pub waiting_ns: u64,
    #[serde(flatten)]
    pub split: TimeSplit,
    pub caused_ns: u64,
    /// The part of its waiting that is estimated from the hosts' calls.
    pub estimated_ns: u64,
    /// The part of its useful time in which it may have been waiting.
    pub unseen_ns: u64,
}

#[derive(Debug, Serialize)]
pub struct SiteRow {
    #[serde(flatten)]
    pub site: CallSite,
    pub waiting_ns: u64,
    #[serde(flatten)]
    pub split: TimeSplit,
}

/// The POP metrics, from 0 to 1. The first is the product of the others.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Efficiency {
    pub parallel: f64,
    pub load_balance: f64,
    pub communication: f64,
    /// What is lost even on an ideal network, and what to the network. Their product is
    /// `communication`. None without a replay.
    pub serialisation: Option<f64>,
    pub transfer: Option<f64>,
}

/// Both lists have the longest first.
#[derive(Debug, Serialize)]
pub struct CriticalPath {
    pub length_ns: u64,
    pub ranks: Vec<OnPath>,
    pub sites: Vec<OnPathAt>,
}

#[derive(Debug, Serialize)]
pub struct OnPath {
    #[serde(flatten)]
    pub group: LocationGroup,
    pub time_ns: u64,
}

/// Time in the work that leads up to a call, or in the call.
#[derive(Debug, Serialize)]
pub struct OnPathAt {
    #[serde(flatten)]
    pub group: LocationGroup,
    #[serde(flatten)]
    pub site: CallSite,
    pub time_ns: u64,
    /// The part that is in the call.
    pub transfer_ns: u64,
}

impl Waits {
    /// `ideal_ns` is how long the run would be on an ideal network.
    pub fn rows(&self, ideal_ns: Option<u64>) -> WaitRows {
        let waits = self.active().map(|(group, totals)| GroupRow {
            group: self.groups[group],
            useful_ns: totals.useful(),
            waiting_ns: totals.split.waiting(),
            split: totals.split,
            caused_ns: totals.caused.total(),
            estimated_ns: totals.estimated,
            unseen_ns: totals.unseen_work(),
        });
        let sites =
            self.sites.iter().zip(&self.site_totals).filter(|(_, totals)| totals.split.total() > 0);
        let mut wait_sites = Vec::from_iter(sites.map(|(site, totals)| SiteRow {
            site: site.clone(),
            waiting_ns: totals.split.waiting(),
            split: totals.split,
        }));
        wait_sites.sort_by_key(|row| Reverse(row.waiting_ns));
        WaitRows {
            waits: waits.collect(),
            wait_sites,
            wait_paths: self.paths.clone(),
            efficiency: self.efficiency(ideal_ns).filter(|_| !self.blind_spots.work_is_unknown),
            critical_path: self.critical_path(),
            clock_violations: self.clock_violations,
        }
    }

    fn efficiency(&self, ideal_ns: Option<u64>) -> Option<Efficiency> {
        let useful = || self.active().map(|(_, totals)| totals.useful() as f64);
        let most = useful().reduce(f64::max).filter(|&most| most > 0.0)?;
        let load_balance = useful().sum::<f64>() / useful().count() as f64 / most;
        let communication = most / self.runtime() as f64;
        let transfer =
            ideal_ns.map(|it| (it as f64 / self.runtime() as f64).max(communication).min(1.0));
        let (parallel, serialisation) =
            (load_balance * communication, transfer.map(|it| communication / it));
        Some(Efficiency { parallel, load_balance, communication, serialisation, transfer })
    }

    fn critical_path(&self) -> CriticalPath {
        let (mut by_group, mut by_site) = (BTreeMap::new(), BTreeMap::new());
        for (activity, &time) in &self.path {
            let group = self.groups[activity.group as usize];
            by_group.entry(activity.group).or_insert(OnPath { group, time_ns: 0 }).time_ns += time;
            let site = self.sites[activity.site as usize].clone();
            let empty = OnPathAt { group, site, time_ns: 0, transfer_ns: 0 };
            let row = by_site.entry((activity.group, activity.site)).or_insert(empty);
            row.time_ns += time;
            row.transfer_ns += if activity.is_transfer { time } else { 0 };
        }
        let mut ranks = Vec::from_iter(by_group.into_values());
        let mut sites = Vec::from_iter(by_site.into_values());
        ranks.sort_by_key(|row| Reverse(row.time_ns));
        sites.sort_by_key(|row| Reverse(row.time_ns));
        CriticalPath { length_ns: self.path.values().sum(), ranks, sites }
    }
}
