//! The replays that a report runs, and what each is to test.
//!
//! They all run in the one further reading of the logs, so they are chosen beforehand, from how the
//! ranks' work compares. A suspicion becomes a finding only if its replay is shorter.

use crate::replay::{Change, Network, Scenario};
use crate::work::{self, Excess, Peers};
use rankscope_model::Model;
use rankscope_model::stream::GroupIndex;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

/// A group is heavy if its work is beyond its peers' by this share of the run.
const HEAVY: f64 = 0.01;
/// Groups are alike if each has this share of the heaviest one's excess.
const ALIKE: f64 = 0.6;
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
    /// Balanced, and on an ideal network. What waiting is left comes of the order of the exchanges.
    pub only_order: ScenarioIndex,
    pub mended_links: ScenarioIndex,
}

impl Experiments {
    pub fn of(model: &Model) -> Self {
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
        plan.only_order = plan.add(Scenario { work: balanced, network: Network::ideal() });
        let mended = Network { mends_links: true, ..Network::default() };
        plan.mended_links = plan.add(Scenario::of_network(mended));
        plan
    }

    fn add(&mut self, scenario: Scenario) -> ScenarioIndex {
        self.scenarios.push(scenario);
        self.scenarios.len() - 1
    }

    fn suspect(&mut self, model: &Model, members: &[(GroupIndex, Excess)]) -> Suspect {
        let groups = Vec::from_iter(members.iter().map(|it| it.0));
        let scenario = self.add(Scenario::of_work(work::mend(model, &groups)));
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
