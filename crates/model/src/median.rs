//! The one median.

/// Of an even number of values, the lesser of the two in the middle. None of no values.
pub fn median<T: Ord>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut values = Vec::from_iter(values);
    let middle = values.len().checked_sub(1)? / 2;
    values.select_nth_unstable(middle);
    Some(values.swap_remove(middle))
}
