//! Pairs of ranks whose messages take far longer than others of their size.

use super::wording::who;
use super::{Facts, Finding, NOTABLE};
use crate::units::{bytes, duration};
use crate::waits::Link;
use rankscope_ledger::size_class_floor;
use rankscope_model::median;
use rankscope_model::stream::{GroupIndex, SizeClass};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// Sizes within a class differ by up to 2, and distances on a fabric or a board by a little more.
const SLOWER: u64 = 4;
const FEWEST_MESSAGES: u64 = 10;
const FEWEST_LINKS: usize = 3;
const MOST_FINDINGS: usize = 8;

pub fn find(facts: Facts) -> Vec<Finding> {
    let (waits, links) = (facts.waits, &facts.waits.links.0);
    let rank = |group: GroupIndex| facts.rank_of(group as usize);
    let like = |&(from, to, size): &(GroupIndex, GroupIndex, SizeClass)| {
        (size, rank(from).log.identity.host == rank(to).log.identity.host)
    };
    let measured = || links.iter().filter(|(_, link)| link.messages >= FEWEST_MESSAGES);
    let mut alike = FxHashMap::<_, Vec<u64>>::default();
    measured().for_each(|(key, link)| alike.entry(like(key)).or_default().push(link.quickest));
    alike.retain(|_, times| times.len() >= FEWEST_LINKS);
    let usual = FxHashMap::from_iter(alike.into_iter().map(|(like, times)| (like, median(times))));

    let mut slow = FxHashMap::<_, Finding>::default();
    for (key @ &(from, to, size), &Link { messages, quickest, is_ambiguous, site }) in measured() {
        let Some(&Some(usual_ns)) = usual.get(&like(key)) else { continue };
        // A wait for several transfers ends with the slowest, and the clocks may be off. Neither makes a
        // link seem slow both ways.
        let both_ways = links.get(&(to, from, size)).map_or(0, |back| back.quickest.min(quickest));
        let error = facts.model.clocks.error_ns(rank(from), rank(to)).filter(|_| !is_ambiguous);
        let quickest_ns = error.map_or(0, |error| quickest.saturating_sub(error)).max(both_ways);
        if quickest_ns < usual_ns.max(1).saturating_mul(SLOWER) {
            continue;
        }
        let cost = messages.saturating_mul(quickest_ns - usual_ns);
        let (device, site) = (waits.groups[from as usize].device, &waits.sites[site as usize]);
        let text = format!(
            "The link from rank {} to rank {} is slow. Its messages of about {} took at least {}, \
             where others' took {}. That adds up to {}.",
            who(facts, rank(from).id, device),
            who(facts, rank(to).id, None),
            bytes(size_class_floor(size.into())),
            duration(quickest_ns),
            duration(usual_ns),
            duration(cost)
        );
        let finding =
            Finding { device, ..facts.finding("slow_link", rank(from).id, cost, Some(site), text) };
        let pair = (from.min(to), from.max(to));
        if slow.get(&pair).is_none_or(|other| (other.cost_ns, finding.rank) < (cost, other.rank)) {
            slow.insert(pair, finding);
        }
    }
    // One link holds up everybody in the end, so it is measured against the run's length.
    let least = 2.0 * NOTABLE * waits.runtime() as f64;
    let mut findings =
        Vec::from_iter(slow.into_values().filter(|finding| finding.cost_ns as f64 >= least));
    findings.sort_by_key(|finding| (Reverse(finding.cost_ns), finding.rank));
    let left_out = findings.len().saturating_sub(MOST_FINDINGS);
    findings.truncate(MOST_FINDINGS);
    if let Some(last) = findings.last_mut().filter(|_| left_out > 0) {
        last.text += &format!(" Slow links that are not listed: {left_out}.");
    }
    findings
}
