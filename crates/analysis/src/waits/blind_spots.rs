//! What the analysis could not see, in words, and whether that leaves its answer open.

use super::caps::Dropped;
use super::{PartyTotals, Waits};
use crate::RankSet;
use crate::running_time::RunningTime;
use crate::{evidence, hang};
use rankscope_trace::{End, Gap, History, Membership, Suspensions, World};

/// A smaller share of the time could hide no finding.
const NEGLIGIBLE: f64 = 0.02;
/// A job that has been quiet for longer than this, and a tenth of its run, may be stuck.
const QUIET_NS: u64 = 5_000_000_000;
/// A wait in which a rank ended counts from a notable share of the run, within these bounds.
const UNENDED_WAIT_NS: (u64, u64) = (250_000_000, 2_000_000_000);

/// Of one rank, outside its pauses.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// NCCL's operations with GPU times, and without.
    pub timed: u64,
    pub untimed: u64,
    /// Calls for which NCCL has reported no operation.
    pub unreported: u64,
    /// Calls in graphs whose replays, if there were any, NCCL has not reported.
    pub never_replayed: u64,
    /// Exchanges on a communicator whose members are not known.
    pub unplaced: u64,
}

/// All that is missing, beside the time in each party's [`PartyTotals::unseen`].
pub struct Missing {
    /// For each of the world's ranks.
    pub counts: Vec<Counts>,
    pub dropped: Dropped,
    pub ranks_with_gaps: RankSet,
    /// When a rank that has not finished was last seen, outside a pause.
    last_unfinished: u64,
    lacks_ranks: bool,
    is_filtered: bool,
}

#[derive(Debug, Default)]
pub struct BlindSpots {
    /// Why a rank that is not named may have kept the others waiting all the same.
    pub undecided: Vec<String>,
    /// What was left out, beyond the gaps that the recording itself declares.
    pub warnings: Vec<String>,
    /// A notable part of what passes for work may have been waiting.
    pub work_is_unknown: bool,
    /// That may be so for any rank, at any time.
    pub(crate) is_filtered: bool,
}

impl Counts {
    fn without_times(&self) -> u64 {
        self.untimed + self.unreported
    }
}

impl Missing {
    pub fn of(
        world: &World,
        histories: &[History],
        membership: &Membership,
        suspensions: &Suspensions,
    ) -> Self {
        let has_lost = |gap: &Gap| {
            use Gap::*;
            matches!(gap, Overtaken { .. } | Damaged { .. } | Recovered { .. } | Dropped { .. })
                || matches!(gap, CutOff | Unreadable { .. })
        };
        let each = world.ranks.iter().zip(histories);
        let unfinished = each.clone().filter(|(rank, History { ledger, .. })| {
            rank.end != End::Finished && !rank.has_finalized() && !ledger.activities.pauses.is_on()
        });
        let last_seen = unfinished.map(|(rank, history)| {
            RunningTime { rank, suspensions }.at(rank
                .identity
                .started
                .ns
                .saturating_add(history.wall_ns))
        });
        let with_gaps = each.filter(|(_, history)| history.gaps.iter().any(has_lost));
        Self {
            counts: Vec::new(),
            dropped: Dropped::default(),
            ranks_with_gaps: with_gaps.map(|(rank, _)| rank.rank).collect(),
            last_unfinished: last_seen.max().unwrap_or(0),
            lacks_ranks: evidence::lacks_ranks(world, membership),
            is_filtered: evidence::filter_hides_waits(world, histories),
        }
    }
}

impl BlindSpots {
    pub(super) fn of(waits: &Waits, world: &World, missing: &Missing) -> Self {
        let mut spots = Self { is_filtered: missing.is_filtered, ..Self::default() };
        spots.add_untimed(waits, world, &missing.counts);
        if missing.is_filtered {
            spots.undecided.push("--only or --skip left out calls in which ranks wait".into());
        }
        let has_lost_much = |(_, it): (_, &PartyTotals)| is_notable(it.unseen.lost, it.span());
        let has_lost_much = waits.active().any(has_lost_much);
        spots.work_is_unknown = !spots.undecided.is_empty() || has_lost_much;

        // A wait for a partner that is not known passes for transfer.
        let transfer = waits.active().map(|(_, it)| u128::from(it.split.transfer_ns)).sum::<u128>();
        let may_hide_waits = transfer > 0 && transfer as f64 >= NEGLIGIBLE * waits.whole as f64;
        let unplaced: u64 = missing.counts.iter().map(|counts| counts.unplaced).sum();
        let Missing { dropped, ranks_with_gaps, lacks_ranks, .. } = missing;
        if !ranks_with_gaps.is_empty() && (may_hide_waits || has_lost_much) {
            spots.undecided.push(format!("events of {} are lost", ranks_with_gaps.describe()));
        }
        if *lacks_ranks && may_hide_waits {
            spots.undecided.push("some ranks have no recording".into());
        }
        let has_forgotten = dropped.causeless_ns as f64 > NEGLIGIBLE * waits.whole as f64;
        if (dropped.hides_waits() || unplaced > 0) && may_hide_waits || has_forgotten {
            spots.undecided.push("the analysis had to leave some out, as the warnings say".into());
        }
        let last_exchange = waits.active().map(|(_, it)| it.end).max().unwrap_or(u64::MAX);
        let quiet = missing.last_unfinished.saturating_sub(last_exchange);
        let notable = (NEGLIGIBLE * waits.runtime() as f64) as u64;
        if quiet > QUIET_NS.max(waits.runtime() / 10) {
            spots.undecided.push(format!(
                "no exchange ended in the last {} s, and waits that never ended are for `rankscope status`",
                quiet / 1_000_000_000
            ));
        } else if hang::longest_unended_wait_ns(world)
            >= notable.clamp(UNENDED_WAIT_NS.0, UNENDED_WAIT_NS.1)
        {
            spots.undecided.push("ranks ended while they waited, and waits that never ended are for `rankscope status`".into());
        }
        spots.add_dropped(dropped, unplaced, waits.whole);
        spots
    }

    fn add_untimed(&mut self, waits: &Waits, world: &World, counts: &[Counts]) {
        let sum = |part: fn(&Counts) -> u64| counts.iter().map(part).sum::<u64>();
        let ranks = |part: fn(&Counts) -> u64| {
            let having = world.ranks.iter().zip(counts).filter(|(_, counts)| part(counts) > 0);
            RankSet::from_iter(having.map(|(rank, _)| rank.rank)).describe()
        };
        let (without, unreported) = (sum(Counts::without_times), sum(|it| it.unreported));
        let all = without + sum(|it| it.timed);
        // A rank's time ends with its last operation, so it cannot show what that one hides.
        let matters = counts.iter().any(|counts| counts.without_times() > counts.timed)
            || waits.active().any(|(_, it)| is_notable(it.unseen.untimed, it.span()));
        if matters {
            self.undecided.push(format!("{without} of {all} NCCL operations have no GPU times"));
        }
        // Where NCCL has reported nothing at all, the recorder has said why.
        if unreported > 0 && unreported < all {
            self.warnings.push(format!(
                "{}: NCCL reported no operation for {unreported} calls, so they are missing from \
                 the GPU's operations, and waiting in them is estimated from the hosts' calls",
                ranks(|it| it.unreported)
            ));
        }
        if let calls @ 1.. = sum(|it| it.never_replayed) {
            self.undecided.push("NCCL reported no replay of some captured calls".into());
            self.warnings.push(format!(
                "{}: NCCL reported no replay of {calls} calls that were captured in graphs. If \
                 they were replayed, waiting in them is not seen",
                ranks(|it| it.never_replayed)
            ));
        }
    }

    fn add_dropped(&mut self, dropped: &Dropped, unplaced: u64, whole: u128) {
        // Noise alone gives each rank of a large job more causes than it remembers.
        let causeless = (100.0 * dropped.causeless_ns as f64 / whole.max(1) as f64) as u64;
        let kinds = [
            (unplaced, " calls and operations on communicators whose members are not known"),
            (dropped.sends, " sends that had long gone unreceived"),
            (dropped.channels, " message channels whose sends and receives did not pair up"),
            (dropped.receives, " sends' waits for their receives, among too many open at once"),
            (dropped.collectives, " collectives that some member had long not entered, or left"),
            (
                dropped.returns,
                " nonblocking collectives' waits for a member to come back to its own",
            ),
            (dropped.comparisons, " records of when two ranks were last in step"),
            (causeless, "% of the run from the root causes, since a rank remembers only 8"),
        ];
        let left_out = kinds.into_iter().filter(|&(count, _)| count > 0);
        self.warnings.extend(
            left_out.map(|(count, what)| format!("the wait analysis left out {count}{what}")),
        );
    }
}

fn is_notable(time: u64, whole: u64) -> bool {
    time > 0 && time as f64 >= NEGLIGIBLE * whole as f64
}
