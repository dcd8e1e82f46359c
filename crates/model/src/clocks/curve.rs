//! Functions that are straight between their knots.

/// `knots` are in order, and there is at least one. Beyond them the value stays the same.
pub fn at(knots: &[(f64, f64)], x: f64) -> f64 {
    let after = knots.partition_point(|knot| knot.0 <= x);
    let (x0, y0) = knots[after.saturating_sub(1)];
    match knots.get(after).filter(|_| after > 0) {
        Some((x1, y1)) => y0 + (y1 - y0) * (x - x0) / (x1 - x0),
        None => y0,
    }
}
