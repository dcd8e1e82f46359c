//! Findings in plain words.

use rankscope_analysis::findings::{Doubt, ExtraFunction, ExtraTime, Finding, Habit, What};
use rankscope_analysis::waits::Site;
use rankscope_trace::{Place, World, short_kernel_name};
use serde::Serialize;

use crate::text::{bytes, count, counted, duration};

const LONGEST_KERNEL: usize = 60;
const FUNCTIONS_NAMED: usize = 4;

#[derive(Serialize)]
pub struct Worded {
    kind: &'static str,
    pub rank: u32,
    device: Option<u32>,
    host: String,
    cost_ns: u64,
    #[serde(rename = "where")]
    place: String,
    region: Option<String>,
    functions: Vec<ExtraFunction>,
    /// It rests on an estimate, or on time that was not seen.
    tentative: bool,
    pub text: String,
}

impl Worded {
    pub fn new(finding: &Finding, world: &World) -> Self {
        let &Finding { rank, device, cost_ns, .. } = finding;
        let (host, place, text) =
            (host(world, rank).into(), place(finding), text(finding, world) + caveat(finding));
        let (region, functions) = match &finding.what {
            What::LateRank { extra, .. } => (extra.region.clone(), extra.functions.clone()),
            _ => Default::default(),
        };
        Self {
            kind: finding.what.kind(),
            rank,
            device,
            host,
            cost_ns,
            place,
            region,
            functions,
            tentative: finding.doubt.is_some(),
            text,
        }
    }
}

fn host(world: &World, rank: u32) -> &str {
    let place = world.ranks.binary_search_by_key(&rank, |rank| rank.rank);
    place.map_or("", |place| &world.ranks[place].identity.host)
}

/// For a late rank: the region, the call to which it was late, and the one that its extra time followed.
fn place(finding: &Finding) -> String {
    let What::LateRank { extra: ExtraTime { between, region, .. }, .. } = &finding.what else {
        return finding.site.as_ref().map_or(String::new(), |site| site.place.clone());
    };
    let (from, to) = between.as_ref().map_or((None, None), |(from, to)| (from.as_ref(), Some(to)));
    let call = finding.site.as_ref().or(to).map_or("", |site| &site.place);
    let region = region.as_ref().map_or(String::new(), |region| format!("{region}: "));
    let after =
        from.filter(|from| from.place != call).map(|from| format!(", after {}", from.place));
    format!("{region}{call}{}", after.unwrap_or_default())
}

fn caveat(finding: &Finding) -> &'static str {
    match finding.doubt {
        None => "",
        Some(Doubt::HostTimes) => {
            " This is an estimate from the hosts' calls, without GPU times. A host may run ahead of \
             its GPU, so the others may still have had work to do."
        }
        Some(Doubt::OwnWaitUnseen) => {
            " Not all of its own waiting could be seen, so it may have been held up by another."
        }
    }
}

fn at(site: &Site) -> String {
    if site.place == Place::default().to_string() {
        site.name.into()
    } else {
        format!("{} in {}", site.name, site.place)
    }
}

fn share(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn text(finding: &Finding, world: &World) -> String {
    let &Finding { rank, device, .. } = finding;
    let gpu = device.map_or(String::new(), |device| format!(", GPU {device}"));
    let who = format!("{rank} ({}{gpu})", host(world, rank));
    let cost = format!("{} of the run", share(finding.share));
    let kept = if finding.doubt.is_some() { "may have kept" } else { "kept" };
    let mostly = finding
        .site
        .as_ref()
        .map_or(String::new(), |site| format!(", most of all at {}", at(site)));
    match &finding.what {
        What::LateRank { victims, habit, extra, during } => {
            let during = during.map_or(String::new(), |(from, to)| {
                format!(", between {} and {}", duration(from), duration(to))
            });
            let opening =
                format!("Rank {who} {kept} {} waiting, {cost}{during}.", counted(*victims, "rank"));
            opening
                + &lateness(finding.site.as_ref().zip(*habit), extra)
                + &sampled(&extra.functions)
        }
        What::SlowHost { ranks, slower_by } => format!(
            "Host {} {kept} the others waiting, {cost}. Each of its {ranks} ranks took at least {} longer over its work than those of other hosts.",
            host(world, rank),
            share(*slower_by),
        ),
        What::ShiftingImbalance { ranks } => format!(
            "Waiting for uneven work took {cost}{mostly}. No rank stands out: {} took turns at being last.",
            counted(*ranks, "rank"),
        ),
        What::SlowLink { to, min_bytes, quickest_ns, usual_ns, more } => format!(
            "The link from rank {who} to rank {to} ({}) is slow. Its messages of about {} took at least {}, where others' took {}. That adds up to {}.{}",
            host(world, *to),
            bytes(*min_bytes),
            duration(*quickest_ns),
            duration(*usual_ns),
            duration(finding.cost_ns),
            if *more == 0 {
                String::new()
            } else {
                format!(" Slow links that are not listed: {more}.")
            },
        ),
        What::ThrottledGpu { reasons, of_samples, clock_mhz, usual_mhz } => format!(
            "The GPU of rank {who} was throttled ({}) in {} of the samples. It averaged {clock_mhz:.0} MHz, against {usual_mhz:.0}.",
            reasons.join(", "),
            share(*of_samples),
        ),
        What::ExposedCommunication { of_gpu_time } => format!(
            "The GPUs spent {} of their time communicating with no compute beside it, most of all on rank {who}.",
            share(*of_gpu_time),
        ),
        What::TinyMessages { messages, mean_bytes } => format!(
            "{} messages of {} on average took about {cost}{mostly}. Fewer and larger ones would cost less.",
            count(*messages),
            bytes(*mean_bytes),
        ),
        What::Polling { polls } => {
            format!("{} polls took {cost}{mostly} on rank {who}.", count(*polls))
        }
        What::Slowdown { from, factor } => format!(
            "From {} on, the job took {factor:.1} times as long for each {}. That cost {cost}.",
            duration(*from),
            finding.site.as_ref().map_or("step".into(), at),
        ),
    }
}

fn lateness(late_to: Option<(&Site, Habit)>, extra: &ExtraTime) -> String {
    let mut clauses =
        Vec::from_iter(late_to.map(|(site, Habit { occasions, calls, mean_margin_ns })| {
            let how_often = match calls {
                1 => String::new(),
                _ if calls < 20 || occasions == 1 => format!("{occasions} of {calls} "),
                _ => format!("{} of ", share(occasions as f64 / calls as f64)),
            };
            format!("came last to {how_often}{}, by {}", at(site), duration(mean_margin_ns))
        }));
    let inside = [
        extra.region.as_ref().map(|region| format!(" in region {region}")),
        extra
            .kernel
            .as_ref()
            .map(|kernel| format!(" in kernel {}", short_kernel_name(kernel, LONGEST_KERNEL))),
    ];
    let inside = String::from_iter(inside.into_iter().flatten());
    if let Some((from, to)) = &extra.between {
        let is_same = |other: &Site| late_to.is_some_and(|(site, _)| site == other);
        let span = match from {
            Some(from) if from == to && is_same(to) => "since the one before".into(),
            Some(from) if from == to => format!("between calls of {}", at(to)),
            Some(from) if is_same(to) => format!("since {}", at(from)),
            Some(from) => format!("between {} and {}", at(from), at(to)),
            None => format!("before its first {}", at(to)),
        };
        clauses.push(format!(
            "{} extra time{inside} {span}",
            if clauses.is_empty() { "spent" } else { "after" }
        ));
    }
    if clauses.is_empty() { String::new() } else { format!(" It {}.", clauses.join(", ")) }
}

/// Of a long chain of calls, both ends say the most.
fn sampled(functions: &[ExtraFunction]) -> String {
    let (outer, rest) = functions.split_at(functions.len().min(FUNCTIONS_NAMED / 2));
    let inner = &rest[rest.len().saturating_sub(FUNCTIONS_NAMED / 2)..];
    let each = outer.iter().chain(inner).map(|ExtraFunction { name, extra_ns, asleep }| {
        format!("{name} (+{}{})", duration(*extra_ns), if *asleep { ", asleep" } else { "" })
    });
    let list = each.reduce(|list, next| format!("{list}, {next}"));
    list.map_or(String::new(), |list| format!(" Samples show more time than its peers' in {list}."))
}
