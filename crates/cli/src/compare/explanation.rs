//! The words with which `diff` opens: what became of the efficiencies and of the work, and where.

use rankscope_analysis::summary::PhaseKind;
use rankscope_analysis::waits::Efficiency;
use rankscope_analysis::work_change::{Busiest, PlaceChange, TimeChange, WorkChange};

use super::describe;
use crate::report::table::section;
use crate::text::{duration, whole_percent};

/// Two runs of one job differ by less than this in an efficiency.
const NOTABLE_EFFICIENCY: f64 = 0.05;

/// A sentence for each that changed.
pub fn efficiencies(before: Option<Efficiency>, after: Option<Efficiency>) -> String {
    let Some((old, new)) = before.zip(after) else { return String::new() };
    let all = [
        ("Parallel efficiency", Some((old.parallel, new.parallel))),
        ("Load balance", Some((old.load_balance, new.load_balance))),
        ("Serialisation efficiency", old.serialisation.zip(new.serialisation)),
        ("Transfer efficiency", old.transfer.zip(new.transfer)),
    ];
    let sentence = |(name, values): (&str, Option<(f64, f64)>)| {
        let (old, new) = values.filter(|(old, new)| (new - old).abs() >= NOTABLE_EFFICIENCY)?;
        let verb = if new > old { "rose" } else { "fell" };
        Some(format!("{name} {verb} from {} to {}.\n", whole_percent(old), whole_percent(new)))
    };
    all.into_iter().filter_map(sentence).collect()
}

pub fn work(change: &WorkChange) -> String {
    let (Some(busiest), Some(mean)) = (&change.busiest, &change.mean) else { return String::new() };
    if !change.is_real() {
        return String::new();
    }
    let Busiest { before_rank, after_rank, followed_rank, time } = busiest;
    let ranks = match before_rank == after_rank {
        true => format!("rank {before_rank}"),
        false => format!("rank {before_rank}, then rank {after_rank}"),
    };
    let of_busiest = format!("The busiest rank's work {} ({ranks}).\n", movement(time));
    let of_mean = format!("The mean work of a rank {}.\n", movement(mean));
    if time.is_real() {
        let whose = followed_rank.map_or("Its time".into(), |rank| format!("Rank {rank}'s time"));
        of_busiest + &places(change, &whose, time, |place| place.busiest) + &of_mean
    } else {
        of_mean + &places(change, "The time", mean, |place| Some(place.mean)) + &of_busiest
    }
}

/// The place of each kind that did the most towards `whole`.
fn places(
    change: &WorkChange,
    whose: &str,
    whole: &TimeChange,
    time_of: fn(&PlaceChange) -> Option<TimeChange>,
) -> String {
    use PhaseKind::{GpuWork, Kernel, Region, Sampled, Work};
    let sentence = |kind| {
        let of_kind = change.places.iter().filter(|place| place.phase.kind == kind);
        let timed = of_kind.filter_map(|place| Some((&place.phase, time_of(place)?)));
        let explaining = timed.filter(|(_, time)| time.explains(whole));
        let (phase, time) = explaining.max_by_key(|(_, time)| time.change_ns().abs())?;
        Some(format!("  {whose} {} in {}.\n", from_to(&time), describe(phase)))
    };
    match String::from_iter(
        [Region, Sampled, Kernel, Work, GpuWork].into_iter().filter_map(sentence),
    ) {
        text if text.is_empty() => {
            "  No single place in the code explains that. Regions or --sample may show more.\n"
                .into()
        }
        text => text,
    }
}

fn movement(time: &TimeChange) -> String {
    if time.is_real() {
        return from_to(time);
    }
    let (before, after) = (duration(time.before_ns), duration(time.after_ns));
    format!("went from {before} to {after}, which is no clear change")
}

fn from_to(time: &TimeChange) -> String {
    let verb = if time.change_ns() > 0 { "rose" } else { "fell" };
    format!("{verb} from {} to {}", duration(time.before_ns), duration(time.after_ns))
}

pub fn table(change: &WorkChange, top: usize) -> String {
    let cell = |it: TimeChange| format!("{} -> {}", duration(it.before_ns), duration(it.after_ns));
    let row = |place: &PlaceChange| {
        [place.busiest.map_or("-".into(), cell), cell(place.mean), describe(&place.phase)]
    };
    let headings = ["busiest rank", "mean", "<where"];
    section("\nTime by place", &headings, change.places.iter().map(row), top)
}
