//! The waits that a job's end cut short, which no analysis of finished exchanges sees.

use super::search::SHORTEST_STANDSTILL_NS;
use super::subject::{On, Subject};
use rankscope_trace::{End, World};

/// The longest wait in which a rank ended, outside a pause.
pub(crate) fn longest_unended_wait_ns(world: &World) -> u64 {
    if world.import().is_some() || world.ranks.iter().all(|rank| rank.end != End::Unfinished) {
        return 0;
    }
    let glimpses = world.glimpses(SHORTEST_STANDSTILL_NS);
    let each = world.ranks.iter().zip(&glimpses).filter(|(rank, glimpse)| {
        rank.end == End::Unfinished && !glimpse.history.ledger.activities.pauses.is_on()
    });
    let longest = |subject: Subject| {
        let waits = subject.waits.iter();
        let waits =
            waits.filter(|it| !matches!(it.on, On::Untimed(_)) && !subject.is_in_background(it));
        waits.map(|wait| subject.ran_since(wait.since)).max()
    };
    each.filter_map(|(rank, glimpse)| longest(Subject::new(rank, glimpse))).max().unwrap_or(0)
}
