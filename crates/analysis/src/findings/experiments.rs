//! The replays that a report runs, and what each is to test.
//!
//! They all run in the one further reading of the logs, so they are chosen beforehand, from how the
//! ranks' work compares. A suspicion becomes a finding only if its replay is shorter.

use super::{input, threads};
use crate::causes::{SharedCores, Usage, without_data_loaders};
use crate::replay::{Change, Network, Scenario};
use crate::work::{self, Excess, Peers};
use rankscope_format::activity::ThreadTime;
use rankscope_model::Model;
use rankscope_model::stream::GroupIndex;
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::cmp::Reverse;

/// A group is heavy if its work is beyond its peers' by this share of the run.
const HEAVY: f64 = 0.01;
/// Groups are alike if each has this share of the heaviest one's excess.
const ALIKE: f64 = 0.6;
/// Ranks lose time alike to one cause if each has a part in this many of the greatest loss.
const LIKE_LOSS: u64 = 3;
const MOST_SETS: usize = 3;
/// So many ranks are tried alone as well as with those that are like them.
const MOST_ALONE: usize = 4;
const MOST_OWN_ROLES: usize = 2;

/// It indexes [`Experiments::scenarios`], and the predictions.
pub type ScenarioIndex = usize;

/// Groups that a replay mends together.
#[derive(Clone)]
pub struct Suspect {
    /// The heaviest first.
    pub groups: Vec<GroupIndex>,
    /// The median one's.
    pub excess: Excess,
    pub scenario: ScenarioIndex,
    /// Each of a few, tried by itself.
    pub alone: Vec<Suspect>,
}

#[derive(Default)]
pub struct Experiments {
    pub scenarios: Vec<Scenario>,
    /// Sets of groups that are heavy alike, the heaviest first.
    pub heavy: Vec<Suspect>,
    /// All of those and any further ones, if there are several.
    pub all_heavy: Option<Suspect>,
    /// Most of the groups, where a few have far less to do.
    pub majority: Option<Suspect>,
    /// Groups with work that no other has. Their replays leave that out.
    pub own_roles: Vec<Suspect>,
    pub balanced: Option<ScenarioIndex>,
    /// No rank's work varies from step to step. The same, leaving the heavy ones as they were.
    pub steady: ScenarioIndex,
    pub steady_peers: ScenarioIndex,
    pub without_stalls: Option<ScenarioIndex>,
    pub ideal_network: ScenarioIndex,
    /// Balanced, and with calls that only wait. What waiting is left comes of the order of the exchanges.
    pub only_order: ScenarioIndex,
    pub mended_links: ScenarioIndex,
    /// Where the job's own threads are too many for their CPUs.
    pub shared_cores: Vec<SharedCores>,
    /// The overloaded ones have a core for each thread. Then the same for the others that lacked one.
    pub sharing: Option<Relief>,
    pub starved: Option<Relief>,
    pub without_io: Option<ScenarioIndex>,
    pub without_data_loaders: Option<ScenarioIndex>,
    /// These ranks' threads are all busy, all the time.
    pub even_threads: Option<Relief>,
}

/// Ranks that a replay frees of one kind of loss.
pub struct Relief {
    /// By their indices, with the greatest loss first.
    pub ranks: Vec<usize>,
    pub scenario: ScenarioIndex,
}

impl Experiments {
    pub fn of(model: &Model, usage: &Usage) -> Self {
        let (profile, mut plan) = (model.work(), Self::default());
        let peers = Peers::of(model, |_| true);
        let groups = (0..profile.groups.len() as GroupIndex).into_par_iter();
        let mut excesses: Vec<_> = groups.map(|group| (group, peers.excess(group))).collect();
        excesses.sort_by(|a, b| b.1.total_ns.total_cmp(&a.1.total_ns));
        let is_heavy = |time_ns: f64| time_ns > HEAVY * profile.run_ns;
        let (heavy, others) =
            excesses.split_at(excesses.partition_point(|it| is_heavy(it.1.total_ns)));

        plan.add_heavy(model, heavy);
        plan.add_majority(model);
        if peers.have_common_work() {
            let mut own_roles = Vec::from_iter(others.iter().filter(|it| is_heavy(it.1.own_ns)));
            own_roles.sort_by(|a, b| b.1.own_ns.total_cmp(&a.1.own_ns));
            own_roles.into_iter().take(MOST_OWN_ROLES).for_each(|it| plan.add_own_role(it));
        }

        let balanced = work::balance(profile, Default::default());
        plan.steady = plan.add(Scenario::of_work(work::steady(profile, |_| true)));
        plan.steady_peers = plan.steady;
        if !heavy.is_empty() {
            let heavy = FxHashSet::from_iter(heavy.iter().map(|it| it.0));
            let is_peer = |group| !heavy.contains(&group);
            plan.steady_peers = plan.add(Scenario::of_work(work::steady(profile, is_peer)));
        }
        if !heavy.is_empty() || plan.majority.is_some() {
            plan.balanced = Some(plan.add(Scenario::of_work(balanced.clone())));
        }
        let stalls = Some(work::without_stalls(profile)).filter(|it| !it.is_empty());
        plan.without_stalls = stalls.map(|stalls| plan.add(Scenario::of_work(stalls)));
        plan.ideal_network = plan.add(Scenario::of_network(Network::ideal()));
        let all = Vec::from_iter(0..profile.groups.len() as GroupIndex);
        let network = Network { without_files: true, ..Network::ideal() };
        plan.only_order = plan.add(Scenario { network, ..Scenario::mending(&all, balanced) });
        let mended = Network { mends_links: true, ..Network::default() };
        plan.mended_links = plan.add(Scenario::of_network(mended));
        plan.add_causes(model, usage);
        plan
    }

    fn add_causes(&mut self, model: &Model, usage: &Usage) {
        self.shared_cores = SharedCores::all(model, usage);
        let overloaded = self.shared_cores.iter().filter(|it| it.is_overloaded);
        let sharing = FxHashSet::from_iter(overloaded.flat_map(|it| it.ranks.clone()));
        // A thread that is done with its part of a region sleeps while the others take their turns.
        let of_sharing = |rank, time: &ThreadTime| match sharing.contains(&rank) {
            true => time.no_core.saturating_add(time.asleep.min(time.parallel)),
            false => 0,
        };
        self.sharing = self.relief(model, usage, true, of_sharing);
        let of_others =
            |rank, time: &ThreadTime| if sharing.contains(&rank) { 0 } else { time.no_core };
        self.starved = self.relief(model, usage, true, of_others);
        let of_threads = |rank, time: &ThreadTime| match sharing.contains(&rank) {
            true => 0,
            false => threads::loss(&model.ranks[rank], &usage.0[rank].work, time).iter().sum(),
        };
        self.even_threads = self.relief(model, usage, false, of_threads);

        let is_heavy = |time: u64| time as f64 > HEAVY * model.work().run_ns;
        if model.ranks.iter().any(|rank| is_heavy(input::time_ns(rank))) {
            let scenario = Scenario::of_work(without_data_loaders(model));
            self.without_data_loaders = Some(self.add(scenario));
        }
        let mut sites = model.ranks.iter().flat_map(|rank| rank.ledger.sites());
        if usage.0.iter().any(|it| is_heavy(it.work.io.saturating_add(it.formatting_ns())))
            || sites.any(|it| it.function.is_on_file())
        {
            let work = usage.without_io(model);
            let network = Network { without_files: true, ..Network::default() };
            self.without_io = Some(self.add(Scenario { work, ..Scenario::of_network(network) }));
        }
    }

    /// For the ranks that have a good part of the greatest loss. With `is_of_cores`, their calls count too.
    fn relief(
        &mut self,
        model: &Model,
        usage: &Usage,
        is_of_cores: bool,
        lost: impl Fn(usize, &ThreadTime) -> u64,
    ) -> Option<Relief> {
        let loss = |rank: usize| {
            lost(rank, &if is_of_cores { usage.0[rank].all() } else { usage.0[rank].work })
        };
        let most = (0..model.ranks.len())
            .map(loss)
            .max()
            .filter(|&most| most as f64 > HEAVY * model.work().run_ns)?;
        let mut ranks =
            Vec::from_iter((0..model.ranks.len()).filter(|&rank| loss(rank) > most / LIKE_LOSS));
        ranks.sort_by_key(|&rank| Reverse(loss(rank)));
        let groups = ranks.iter().map(|&rank| model.global_defs().local_ids(rank).groups.start);
        let with_cores = Vec::from_iter(groups.filter(|_| is_of_cores));
        let work = usage.without(model, ranks.iter().copied(), &lost);
        Some(Relief { ranks, scenario: self.add(Scenario::mending(&with_cores, work)) })
    }

    fn add(&mut self, scenario: Scenario) -> ScenarioIndex {
        self.scenarios.push(scenario);
        self.scenarios.len() - 1
    }

    fn suspect(&mut self, model: &Model, members: &[(GroupIndex, Excess)]) -> Suspect {
        let groups = Vec::from_iter(members.iter().map(|it| it.0));
        let scenario = self.add(Scenario::mending(&groups, work::mend(model, &groups)));
        Suspect {
            groups,
            excess: members[members.len() / 2].1.clone(),
            scenario,
            alone: Vec::new(),
        }
    }

    fn add_heavy(&mut self, model: &Model, heavy: &[(GroupIndex, Excess)]) {
        let (mut rest, mut room) = (heavy, MOST_ALONE);
        while let Some((_, heaviest)) = rest.first().filter(|_| self.heavy.len() < MOST_SETS) {
            let alike;
            (alike, rest) = rest
                .split_at(rest.partition_point(|it| it.1.total_ns >= ALIKE * heaviest.total_ns));
            let mut suspect = self.suspect(model, alike);
            if (2..=room).contains(&alike.len()) {
                room -= alike.len();
                suspect.alone = alike.chunks(1).map(|one| self.suspect(model, one)).collect();
            }
            self.heavy.push(suspect);
        }
        if self.heavy.len() > 1 {
            self.all_heavy = Some(self.suspect(model, heavy));
        }
    }

    /// The median group is no measure if it is heavy itself. That shows as a gap below it.
    fn add_majority(&mut self, model: &Model) {
        let (profile, count) = (model.work(), model.work().groups.len());
        let with_work =
            (0..count as GroupIndex).filter(|&it| !profile.groups[it as usize].is_empty());
        let mut totals = Vec::from_iter(with_work.map(|group| (profile.total_ns(group), group)));
        totals.sort_by(|a, b| a.0.total_cmp(&b.0));
        let middle = totals.len().saturating_sub(1) / 2;
        let gap = |&light: &usize| totals[light].0 - totals[light - 1].0;
        let Some(light) = (1..=middle).max_by(|a, b| gap(a).total_cmp(&gap(b))) else { return };
        let is_clear = gap(&light) >= (totals[middle].0 - totals[0].0) / 2.0;
        let to_gain = gap(&light) * light as f64 / totals.len() as f64;
        if !is_clear || to_gain <= HEAVY * profile.run_ns {
            return;
        }
        let mut is_light = vec![false; count];
        totals[..light].iter().for_each(|it| is_light[it.1 as usize] = true);
        let peers = Peers::of(model, |group| is_light[group as usize]);
        let heavy = totals[light..].iter().rev().map(|it| (it.1, peers.excess(it.1)));
        let heavy = Vec::from_iter(heavy);
        // Workers are not slow for having more to do than their master, which runs other code.
        if heavy.iter().all(|it| it.1.shared_ns >= gap(&light) / 2.0) {
            self.majority = Some(self.suspect(model, &heavy));
        }
    }

    fn add_own_role(&mut self, (group, excess): &(GroupIndex, Excess)) {
        let pieces = excess.own_pieces.iter();
        let work = pieces.map(|&piece| ((*group, piece), vec![Change::Scale(0.0)])).collect();
        let scenario = self.add(Scenario::of_work(work));
        let (groups, excess) = (vec![*group], excess.clone());
        self.own_roles.push(Suspect { groups, excess, scenario, alone: Vec::new() });
    }
}
