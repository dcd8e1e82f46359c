//! Numbers by which one thread refers to values that other threads keep for it.
//!
//! A number is used again once its last holder is gone, so the others' tables stay small. They need not be
//! told of that, since they take their instructions in order.

use std::cell::RefCell;
use std::ops::Index;

#[derive(Clone, Copy)]
pub struct SlotId(u32);

#[derive(Default)]
pub struct SlotPool(RefCell<Counts>);

#[derive(Default)]
struct Counts {
    holders: Vec<u32>,
    free: Vec<u32>,
}

/// Keeps its number from being used again.
pub struct Slot<'a> {
    pub id: SlotId,
    pool: &'a SlotPool,
}

pub struct BySlot<T>(Vec<T>);

impl SlotId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl SlotPool {
    #[inline]
    pub fn take(&self) -> Slot<'_> {
        let Counts { holders, free } = &mut *self.0.borrow_mut();
        let number = free.pop().unwrap_or_else(|| {
            holders.push(0);
            holders.len() as u32 - 1
        });
        holders[number as usize] = 1;
        Slot { id: SlotId(number), pool: self }
    }
}

impl Clone for Slot<'_> {
    #[inline]
    fn clone(&self) -> Self {
        self.pool.0.borrow_mut().holders[self.id.index()] += 1;
        Self { ..*self }
    }
}

impl Drop for Slot<'_> {
    #[inline]
    fn drop(&mut self) {
        let Counts { holders, free } = &mut *self.pool.0.borrow_mut();
        holders[self.id.index()] -= 1;
        if holders[self.id.index()] == 0 {
            free.push(self.id.0);
        }
    }
}

impl<T> Default for BySlot<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Default> BySlot<T> {
    /// It may hold what the slot's last use has left.
    #[inline]
    pub fn entry(&mut self, slot: SlotId) -> &mut T {
        if self.0.len() <= slot.index() {
            self.0.resize_with(slot.index() + 1, T::default);
        }
        &mut self.0[slot.index()]
    }
}

impl<T> Index<SlotId> for BySlot<T> {
    type Output = T;

    #[inline]
    fn index(&self, slot: SlotId) -> &T {
        &self.0[slot.index()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_free_only_when_all_its_holders_are_gone() {
        let pool = SlotPool::default();
        let first = pool.take();
        let copy = first.clone();
        drop(first);
        let second = pool.take();
        assert_eq!([copy.id.0, second.id.0], [0, 1]);
        drop(copy);
        assert_eq!(pool.take().id.0, 0);
    }
}
