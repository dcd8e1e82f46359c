//! What the analysis could not see, in words, and whether that leaves its answer open.

use super::{GroupTotals, Waits};
use rankscope_format::functions::{Api, Function, Role};
use rankscope_format::rank::WorldRank;
use rankscope_model::matching::Dropped;
use rankscope_model::stream::OperationCounts;
use rankscope_model::{Model, Rank, RankSet, RunningClock, RunningTime};
use rankscope_trace::End;

/// A smaller share of the time could hide no finding.
const NEGLIGIBLE: f64 = 0.02;
/// A job that has been quiet for longer than this, and a tenth of its run, may be stuck.
const QUIET_NS: u64 = 5_000_000_000;
/// A wait in which a rank ended counts from a notable share of the run, within these bounds.
const UNENDED_WAIT_NS: (u64, u64) = (250_000_000, 2_000_000_000);

pub const WRONG_CLOCKS: &str = "the hosts' clocks could not be aligned";

/// What the stream and the analysis have counted as missing, beside each group's unseen time.
pub struct Missing {
    pub counts: Vec<(WorldRank, OperationCounts)>,
    pub dropped: Dropped,
    /// Notes of when two groups were last in step.
    pub comparisons: u64,
    /// Waiting whose root cause the late group had forgotten.
    pub causeless_ns: u64,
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
    /// Some host's clock is so far off that messages arrive before they are sent.
    pub(crate) has_wrong_clocks: bool,
}

impl BlindSpots {
    pub(super) fn of(waits: &Waits, model: &Model, missing: &Missing) -> Self {
        let mut spots =
            Self { is_filtered: model.ranks.iter().any(filter_hides_waits), ..Self::default() };
        let is_unbounded = |rank| model.clocks.error_ns(&model.ranks[0], rank).is_none();
        spots.has_wrong_clocks = waits.clock_violations > 0 && model.ranks.iter().any(is_unbounded);
        spots.add_untimed(waits, &missing.counts);
        if spots.is_filtered {
            spots.undecided.push("--only or --skip left out calls in which ranks wait".into());
        }
        let has_lost_much = |(_, it): (_, &GroupTotals)| is_notable(it.unseen.lost, it.span());
        let has_lost_much = waits.active().any(has_lost_much);
        spots.work_is_unknown = !spots.undecided.is_empty() || has_lost_much;

        // A wait for a partner that is not known passes for transfer.
        let transfer = waits.active().map(|(_, it)| u128::from(it.split.transfer_ns)).sum::<u128>();
        let may_hide_waits = transfer > 0 && transfer as f64 >= NEGLIGIBLE * waits.whole as f64;
        let unplaced: u64 = missing.counts.iter().map(|(_, counts)| counts.unplaced).sum();
        let with_gaps = model.ranks.iter().filter(|rank| rank.has_lost_events());
        let ranks_with_gaps = RankSet::from_iter(with_gaps.map(|rank| rank.id));
        if !ranks_with_gaps.is_empty() && (may_hide_waits || has_lost_much) {
            spots.undecided.push(format!("events of {} are lost", ranks_with_gaps.describe()));
        }
        // Even if the others never wait: the missing ones may be waiting for them.
        if model.lacks_ranks() {
            spots.undecided.push("some ranks have no recording".into());
        }
        let partnerless =
            missing.counts.iter().map(|(_, it)| it.partnerless_ns as f64).sum::<f64>();
        if may_hide_waits && partnerless >= NEGLIGIBLE * waits.whole as f64 {
            spots.undecided.push(
                "much time went into calls that failed, or whose partners are not known".into(),
            );
        }
        if may_hide_waits && lacks_receives(model) {
            spots
                .undecided
                .push("the trace does not say where many of its messages were received".into());
        }
        let has_forgotten = missing.causeless_ns as f64 > NEGLIGIBLE * waits.whole as f64;
        let has_left_out = missing.dropped != Dropped::default() || unplaced > 0;
        if (has_left_out && may_hide_waits) || has_forgotten {
            spots
                .undecided
                .push("the analysis had to leave out some exchanges, as the warnings say".into());
        }
        let last_exchange = waits.active().map(|(_, it)| it.end).max().unwrap_or(RunningTime::MAX);
        let quiet = last_seen_unfinished(model).since(last_exchange);
        let notable = (NEGLIGIBLE * waits.runtime() as f64) as u64;
        if model.world.window.is_some() && waits.active().next().is_none() {
            spots.undecided.push("no exchange ended in this window, so ask `rankscope status` whether the job is stuck".into());
        } else if quiet > QUIET_NS.max(waits.runtime() / 10) {
            spots.undecided.push(format!(
                "no exchange ended in the last {} s, so ask `rankscope status` whether the job is stuck",
                quiet / 1_000_000_000
            ));
        } else if longest_wait_at_an_end(waits, model)
            >= notable.clamp(UNENDED_WAIT_NS.0, UNENDED_WAIT_NS.1)
        {
            spots.undecided.push(
                "ranks ended while they waited, so ask `rankscope status` whom they waited for"
                    .into(),
            );
        }
        spots.add_dropped(missing, unplaced, waits.whole);
        spots
    }

    fn add_untimed(&mut self, waits: &Waits, counts: &[(WorldRank, OperationCounts)]) {
        let sum =
            |part: fn(&OperationCounts) -> u64| counts.iter().map(|(_, it)| part(it)).sum::<u64>();
        let ranks = |part: fn(&OperationCounts) -> u64| {
            let having = counts.iter().filter(|(_, counts)| part(counts) > 0);
            RankSet::from_iter(having.map(|&(rank, _)| rank)).describe()
        };
        let (without, unreported) = (sum(without_times), sum(|it| it.unreported));
        let all = without + sum(|it| it.timed);
        // A rank's time ends with its last operation, so it cannot show what that one hides.
        let matters = counts.iter().any(|(_, it)| without_times(it) > it.timed)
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

    fn add_dropped(&mut self, missing: &Missing, unplaced: u64, whole: u128) {
        let dropped = missing.dropped;
        // Noise alone gives each rank of a large job more causes than it remembers.
        let causeless = (100.0 * missing.causeless_ns as f64 / whole.max(1) as f64) as u64;
        let kinds = [
            (unplaced, " calls and operations on communicators whose members are not known"),
            (dropped.sends, " sends that had long gone unreceived"),
            (dropped.channels, " message channels whose sends and receives did not pair up"),
            (dropped.receives, " sends' waits for their receives, among too many open at once"),
            (dropped.collectives, " collectives that some member had long not entered, or left"),
            (
                dropped.resumptions,
                " nonblocking collectives' waits for a member to come back to its own",
            ),
            (missing.comparisons, " records of when two ranks were last in step"),
            (causeless, "% of the run from the root causes, since a rank remembers only 8"),
        ];
        for (count, what) in kinds.into_iter().filter(|&(count, _)| count > 0) {
            self.warnings.push(format!("the wait analysis left out {count}{what}"));
        }
    }
}

/// Any tool's trace may begin or end while a few messages are under way.
fn lacks_receives(model: &Model) -> bool {
    let sent = model.traffic.pairs.iter().map(|pair| pair.messages as f64).sum::<f64>();
    model.world.import.is_some()
        && model.traffic.unmatched_sends.is_some_and(|it| it as f64 > 0.1 * sent)
}

fn longest_wait_at_an_end(waits: &Waits, model: &Model) -> u64 {
    let each = model.ranks.iter().zip(&waits.unended_ns);
    each.filter(|(rank, _)| rank.log.end == End::Unfinished)
        .map(|(_, &wait)| wait)
        .max()
        .unwrap_or(0)
}

fn without_times(counts: &OperationCounts) -> u64 {
    counts.untimed + counts.unreported
}

/// When a rank that has not finished was last seen, outside a pause.
fn last_seen_unfinished(model: &Model) -> RunningTime {
    let unfinished = model.ranks.iter().filter(|Rank { log, ledger, .. }| {
        (log.is_cut_short() || log.end != End::Finished && !log.has_finalized())
            && !ledger.activities.pauses.is_on()
    });
    let clock = |rank| RunningClock { rank, suspensions: &model.suspensions };
    unfinished.map(|rank| clock(rank).at(rank.last_seen())).max().unwrap_or_default()
}

/// Whether `--only` or `--skip` hid calls in which the rank may have waited, and for which no
/// operations on a GPU stand in.
fn filter_hides_waits(rank: &Rank) -> bool {
    let may_wait = |function: &Function| {
        function.is_needed_for_matching()
            || matches!(function.role, Role::Collective(_) | Role::Complete(_))
    };
    let has_operations = !rank.ledger.activities.operations.totals.is_empty();
    let mut apis = Api::ALL.into_iter().filter(|api| !(api.runs_on_gpu() && has_operations));
    apis.any(|api| rank.is_filtered(api, may_wait) && rank.uses(api))
}

fn is_notable(time: u64, whole: u64) -> bool {
    time > 0 && time as f64 >= NEGLIGIBLE * whole as f64
}
