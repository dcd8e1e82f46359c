//! How far a rank's time in a piece can differ from its peers' by chance.
//!
//! The variance of its instances overstates that where they differ by design, as when one call site ends
//! both a step's work and the short gaps between its exchanges. Each function here gives a tighter bound.

use rankscope_model::work::{Bucket, Histogram};

/// Fewer peers may agree by chance.
const FEWEST_TO_AGREE: usize = 5;
/// Instances are of two kinds if the long ones are this many times as long as the short ones.
const ANOTHER_KIND: f64 = 4.0;
/// The standard deviation that one bucket can hide, as a share of its instances' length.
const WITHIN_A_BUCKET: f64 = 0.03;

/// That of one instance, given how well the peers' means agree. `alike` is in the order of the means.
pub fn variance_between(alike: &[&Histogram]) -> f64 {
    match &alike[..(3 * alike.len()).div_ceil(4)] {
        quick @ [first, .., last] if quick.len() >= FEWEST_TO_AGREE => {
            // Twice their range, since that of a few may be small by luck.
            (2.0 * (last.mean_ns() - first.mean_ns())).powi(2) * last.count()
        }
        _ => f64::INFINITY,
    }
}

/// That of the total, with the long instances and the short ones compared apart. Infinite if all are of a kind.
pub fn variance_by_length(own: &[Bucket], usual: &[Bucket]) -> f64 {
    let is_short = |bucket: &Bucket| bucket.mean_ns() < mean(usual);
    let [(own_short, own_long), (short, long)] =
        [own, usual].map(|all| all.split_at(all.partition_point(is_short)));
    if short.is_empty() || long.is_empty() || mean(long) < ANOTHER_KIND * mean(short) {
        return f64::INFINITY;
    }
    // If chance decides which kind an instance is, the two ranks' counts show it.
    let by_count = ((count(own_long) - count(long)) * mean(long)).powi(2);
    let within = |own, usual| variance_by_length(own, usual).min(variance_of_total(usual));
    by_count + within(own_short, short) + within(own_long, long)
}

fn variance_of_total(buckets: &[Bucket]) -> f64 {
    let centre = mean(buckets);
    let square =
        |it: &Bucket| (it.mean_ns() - centre).powi(2) + (WITHIN_A_BUCKET * it.mean_ns()).powi(2);
    buckets.iter().map(|it| it.count * square(it)).sum()
}

fn count(buckets: &[Bucket]) -> f64 {
    buckets.iter().map(|it| it.count).sum()
}

fn mean(buckets: &[Bucket]) -> f64 {
    buckets.iter().map(|it| it.total_ns).sum::<f64>() / count(buckets)
}
