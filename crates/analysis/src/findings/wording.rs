//! The phrases that findings share, and the longer sentences about a straggler.

use super::Facts;
use super::extra_time::{ExtraFunction, ExtraTime};
use crate::units::{duration, whole_percent};
use rankscope_format::rank::WorldRank;
use rankscope_model::stream::CallSite;
use rankscope_trace::{Place, short_kernel_name};

const LONGEST_KERNEL: usize = 60;
const FUNCTIONS_NAMED: usize = 4;

/// How often, and by how much, a rank came late to one call.
#[derive(Clone, Copy)]
pub struct LatenessStats {
    pub occasions: u64,
    pub calls: u64,
    pub mean_margin_ns: u64,
}

/// `3 (node01, GPU 1)`.
pub fn who(facts: Facts, rank: WorldRank, device: Option<u32>) -> String {
    let gpu = device.map_or(String::new(), |device| format!(", GPU {device}"));
    format!("{rank} ({}{gpu})", facts.host(rank))
}

pub fn of_the_run(facts: Facts, cost_ns: u64) -> String {
    format!("{} of the run", whole_percent(facts.share(cost_ns)))
}

pub fn at(site: &CallSite) -> String {
    if site.place == Place::default().to_string() {
        site.name.into()
    } else {
        format!("{} in {}", site.name, site.place)
    }
}

pub fn mostly_at(site: Option<&CallSite>) -> String {
    site.map_or(String::new(), |site| format!(", most of all at {}", at(site)))
}

/// A straggler's region, the call to which it was late, and the one that its extra time followed.
pub fn place(late_to: Option<&CallSite>, ExtraTime { between, region, .. }: &ExtraTime) -> String {
    let (from, to) = between.as_ref().map_or((None, None), |(from, to)| (from.as_ref(), Some(to)));
    let call = late_to.or(to).map_or("", |site| &site.place);
    let region = region.as_ref().map_or(String::new(), |region| format!("{region}: "));
    let after =
        from.filter(|from| from.place != call).map(|from| format!(", after {}", from.place));
    format!("{region}{call}{}", after.unwrap_or_default())
}

/// The sentence on how a straggler came late, if anything is known of it.
pub fn lateness(late_to: Option<(&CallSite, LatenessStats)>, extra: &ExtraTime) -> String {
    let mut clauses = Vec::new();
    if let Some((site, LatenessStats { occasions, calls, mean_margin_ns })) = late_to {
        let how_often = match calls {
            1 => String::new(),
            _ if calls < 20 || occasions == 1 => format!("{occasions} of {calls} "),
            _ => format!("{} of ", whole_percent(occasions as f64 / calls as f64)),
        };
        let margin = duration(mean_margin_ns);
        clauses.push(format!("came last to {how_often}{}, by {margin}", at(site)));
    }
    let region = extra.region.as_ref().map_or(String::new(), |it| format!(" in region {it}"));
    let kernel = extra.kernel.as_ref().map(|kernel| short_kernel_name(kernel, LONGEST_KERNEL));
    let kernel = kernel.map_or(String::new(), |it| format!(" in kernel {it}"));
    if let Some((from, to)) = &extra.between {
        let is_same = |other: &CallSite| late_to.is_some_and(|(site, _)| site == other);
        let span = match from {
            Some(from) if from == to && is_same(to) => "since the one before".into(),
            Some(from) if from == to => format!("between calls of {}", at(to)),
            Some(from) if is_same(to) => format!("since {}", at(from)),
            Some(from) => format!("between {} and {}", at(from), at(to)),
            None => format!("before its first {}", at(to)),
        };
        let opening = if clauses.is_empty() { "spent" } else { "after" };
        clauses.push(format!("{opening} extra time{region}{kernel} {span}"));
    }
    if clauses.is_empty() { String::new() } else { format!(" It {}.", clauses.join(", ")) }
}

/// Of a long chain of calls, both ends say the most.
pub fn sampled(functions: &[ExtraFunction]) -> String {
    let (outer, rest) = functions.split_at(functions.len().min(FUNCTIONS_NAMED / 2));
    let inner = &rest[rest.len().saturating_sub(FUNCTIONS_NAMED / 2)..];
    let each = outer.iter().chain(inner).map(|ExtraFunction { name, extra_ns, asleep }| {
        format!("{name} (+{}{})", duration(*extra_ns), if *asleep { ", asleep" } else { "" })
    });
    let list = each.reduce(|list, next| format!("{list}, {next}"));
    list.map_or(String::new(), |list| format!(" Samples show more time than its peers' in {list}."))
}
