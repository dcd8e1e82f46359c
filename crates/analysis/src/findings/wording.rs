//! The phrases that findings share, and the longer sentences about a straggler.

use super::Facts;
use super::extra_time::ExtraTime;
use crate::units::{duration, whole_percent};
use rankscope_format::UNKNOWN_HOST;
use rankscope_format::rank::WorldRank;
use rankscope_model::stream::CallSite;
use rankscope_trace::{Place, short_kernel_name};

const LONGEST_KERNEL: usize = 60;

/// `3 (node01, GPU 1)`.
pub fn who(facts: Facts, rank: WorldRank, device: Option<u32>) -> String {
    let host = Some(facts.host(rank)).filter(|&host| host != UNKNOWN_HOST).map(String::from);
    let place = [host, device.map(|device| format!("GPU {device}"))].into_iter().flatten();
    place
        .reduce(|host, gpu| format!("{host}, {gpu}"))
        .map_or(rank.to_string(), |place| format!("{rank} ({place})"))
}

/// `22% (66 ms a step)`.
pub fn saved(facts: Facts, saving_ns: u64) -> String {
    format!("{} ({})", whole_percent(facts.share_of_run(saving_ns)), each_step(facts, saving_ns))
}

/// `66 ms a step`, or the whole time if the run is not made up of steps.
pub fn each_step(facts: Facts, time_ns: u64) -> String {
    let run_ns = facts.waits.measured_ns;
    match facts.iteration.filter(|it| it.count > 1 && it.only_part_of(run_ns).is_none()) {
        Some(iteration) => format!("{} a step", duration(time_ns / iteration.count)),
        None => duration(time_ns),
    }
}

/// `66 ms more a step`.
pub fn more_each_step(facts: Facts, time_ns: u64) -> String {
    let time = each_step(facts, time_ns);
    time.strip_suffix(" a step")
        .map_or(format!("{time} more"), |time| format!("{time} more a step"))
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
pub fn place(ExtraTime { late_to, between, region, .. }: &ExtraTime) -> String {
    let (from, to) = between.as_ref().map_or((None, None), |(from, to)| (from.as_ref(), Some(to)));
    let call = late_to.as_ref().or(to).map_or("", |site| &site.place);
    let region = region.as_ref().map_or(String::new(), |region| format!("{region}: "));
    let after =
        from.filter(|from| from.place != call).map(|from| format!(", after {}", from.place));
    format!("{region}{call}{}", after.unwrap_or_default())
}

/// The sentence on where a straggler's extra time went, if that is known. It begins with `opening`.
/// With `has_functions`, the next sentence will name the code.
pub fn extra_time(
    facts: Facts,
    extra: &ExtraTime,
    opening: &str,
    has_amount: bool,
    has_functions: bool,
) -> String {
    let Some((from, to)) = &extra.between else {
        return if has_amount {
            format!(" {}.", opening.trim_end_matches(','))
        } else {
            String::new()
        };
    };
    let region = extra.region.as_ref().map(|region| format!(" in region {region}"));
    let kernel = extra
        .kernel
        .as_ref()
        .map(|it| format!(" in kernel {}", short_kernel_name(it, LONGEST_KERNEL)));
    let inside = String::from_iter([region, kernel].into_iter().flatten());
    // The calls only bracket the place, so they give way to anything that names it.
    let span = match from {
        _ if has_functions && !inside.is_empty() => String::new(),
        _ if extra.kernel.is_some() && to.place == Place::default().to_string() => String::new(),
        Some(from) if from == to => format!(" between calls of {}", at(to)),
        Some(from) if has_functions => format!(" between {} and {}", from.name, at(to)),
        Some(from) => format!(" between {} and {}", at(from), at(to)),
        None => format!(" before its first {}", at(to)),
    };
    let (own, peers) = (each_step(facts, extra.own_ns), each_step(facts, extra.peers_ns));
    let peers = if extra.peers_ns == 0 { "no time" } else { peers.trim_end_matches(" a step") };
    if has_amount {
        format!(" {opening}{inside}{span}.")
    } else if extra.is_all_work {
        let span =
            if has_functions { String::new() } else { format!(" The difference arises{span}.") };
        format!(" {opening} {own} outside communication; its peers spend {peers}.{span}")
    } else {
        format!(" {opening} {own}{inside}{span}; its peers spend {peers} there.")
    }
}
