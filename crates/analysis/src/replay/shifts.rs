//! By how much a moment would come later than it did, in each scenario.

use std::ops::Deref;
use std::rc::Rc;

/// In nanoseconds. Postings share it with their location, until that changes its own.
#[derive(Clone)]
pub struct Shifts(Rc<[f64]>);

impl Shifts {
    pub fn zero(scenarios: usize) -> Self {
        Self(vec![0.0; scenarios].into())
    }

    /// Sets each from itself and its counterpart in `other`.
    #[inline]
    pub fn combine(&mut self, other: &[f64], with: impl Fn(f64, f64) -> f64) {
        match Rc::get_mut(&mut self.0) {
            Some(own) => {
                own.iter_mut().zip(other).for_each(|(own, &other)| *own = with(*own, other))
            }
            None => {
                self.0 = self.0.iter().zip(other).map(|(&own, &other)| with(own, other)).collect()
            }
        }
    }
}

impl From<&[f64]> for Shifts {
    fn from(shifts: &[f64]) -> Self {
        Self(shifts.into())
    }
}

impl Deref for Shifts {
    type Target = [f64];

    #[inline]
    fn deref(&self) -> &[f64] {
        &self.0
    }
}
