//! A channel's sends, or its receives, in the order of their ids. There is rarely more than one, so
//! the first is kept in place.

use super::account::Arrival;
use std::collections::VecDeque;

pub struct Posting {
    pub id: u64,
    pub is_open: bool,
    pub arrival: Arrival,
}

#[derive(Default)]
pub struct Postings {
    first: Option<Posting>,
    #[expect(clippy::box_collection, reason = "a channel's size decides the analysis's speed")]
    rest: Option<Box<VecDeque<Posting>>>,
}

impl Postings {
    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.as_ref().map_or(0, |rest| rest.len())
    }

    pub fn get(&self, place: usize) -> Option<&Posting> {
        match place.checked_sub(1) {
            None => self.first.as_ref(),
            Some(place) => self.rest.as_ref()?.get(place),
        }
    }

    pub fn get_mut(&mut self, place: usize) -> Option<&mut Posting> {
        match place.checked_sub(1) {
            None => self.first.as_mut(),
            Some(place) => self.rest.as_mut()?.get_mut(place),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Posting> {
        self.first.iter().chain(self.rest.iter().flat_map(|rest| rest.iter()))
    }

    pub fn find(&self, id: u64) -> Option<usize> {
        Some(self.before(id)).filter(|&place| self.get(place).is_some_and(|it| it.id == id))
    }

    /// How many have a lower id.
    pub fn before(&self, id: u64) -> usize {
        let is_earlier = |posting: &Posting| posting.id < id;
        let others = |_| 1 + self.rest.as_ref().map_or(0, |rest| rest.partition_point(is_earlier));
        self.first.as_ref().filter(|first| is_earlier(first)).map_or(0, others)
    }

    pub fn insert(&mut self, posting: Posting) {
        let (place, later) = match self.before(posting.id).checked_sub(1) {
            None => (0, self.first.replace(posting)),
            Some(place) => (place, Some(posting)),
        };
        later.into_iter().for_each(|later| self.rest.get_or_insert_default().insert(place, later));
    }

    pub fn remove_before(&mut self, time: u64) {
        while self.first.as_ref().is_some_and(|first| first.arrival.time < time) {
            self.remove(0);
        }
    }

    pub fn remove(&mut self, place: usize) -> Option<Posting> {
        match place.checked_sub(1) {
            None => {
                let next = self.rest.as_mut().and_then(|rest| rest.pop_front());
                std::mem::replace(&mut self.first, next)
            }
            Some(place) => self.rest.as_mut()?.remove(place),
        }
    }
}
