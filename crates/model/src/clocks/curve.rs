//! Functions that are straight between their knots.

/// `knots` are in order, and there is at least one. Beyond them the value stays the same.
pub fn at(knots: &[(f64, f64)], x: f64) -> f64 {
    let after = knots_until(knots, x);
    let (x0, y0) = knots[after.saturating_sub(1)];
    match knots.get(after).filter(|_| after > 0) {
        Some((x1, y1)) => y0 + (y1 - y0) * (x - x0) / (x1 - x0),
        None => y0,
    }
}

/// How many knots lie at `x` or before it. They are mostly evenly spaced, and then need no search.
#[inline]
pub fn knots_until(knots: &[(f64, f64)], x: f64) -> usize {
    let (first, last) = (knots[0].0, knots[knots.len() - 1].0);
    let guess = ((x - first) / (last - first) * (knots.len() - 1) as f64) as u32 as usize;
    match knots.get(guess..guess + 2) {
        Some([before, after]) if before.0 <= x && x < after.0 => guess + 1,
        _ => knots.partition_point(|knot| knot.0 <= x),
    }
}
