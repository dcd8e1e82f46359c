//! A channel's sends, or its receives, in the order of their ids. There is rarely more than one, so
//! the first is kept in place.

use crate::RunningTime;
use crate::stream::{Event, EventHeader, GroupIndex, SiteIndex};
use std::collections::VecDeque;

/// A location's part in an exchange, from when it was ready, with the mark that a consumer left there.
#[derive(Clone)]
pub struct Posting<M> {
    pub id: u64,
    pub time: RunningTime,
    pub group: GroupIndex,
    pub site: SiteIndex,
    pub is_on_gpu: bool,
    /// False for a send that is over.
    pub is_open: bool,
    pub mark: M,
}

pub struct Postings<M> {
    first: Option<Posting<M>>,
    #[expect(clippy::box_collection, reason = "a channel's size decides the analysis's speed")]
    rest: Option<Box<VecDeque<Posting<M>>>>,
}

impl<M> Posting<M> {
    #[inline]
    pub fn new(event: &Event, id: u64, mark: M) -> Self {
        let &Event { time, group, site, .. } = event;
        Self { id, time, group, site, is_on_gpu: event.is_on_gpu(), is_open: true, mark }
    }

    #[inline]
    pub fn header(&self) -> EventHeader {
        let &Self { time, group, site, is_on_gpu, .. } = self;
        EventHeader { time, group, site, is_on_gpu }
    }
}

#[cfg(test)]
impl Posting<()> {
    /// Its id is its time.
    pub fn at(group: GroupIndex, time: u64) -> Self {
        Self {
            id: time,
            time: RunningTime(time),
            group,
            site: 0,
            is_on_gpu: false,
            is_open: true,
            mark: (),
        }
    }
}

impl<M> Default for Postings<M> {
    fn default() -> Self {
        Self { first: None, rest: None }
    }
}

impl<M> Postings<M> {
    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.as_ref().map_or(0, |rest| rest.len())
    }

    pub fn get(&self, place: usize) -> Option<&Posting<M>> {
        match place.checked_sub(1) {
            None => self.first.as_ref(),
            Some(place) => self.rest.as_ref()?.get(place),
        }
    }

    pub fn get_mut(&mut self, place: usize) -> Option<&mut Posting<M>> {
        match place.checked_sub(1) {
            None => self.first.as_mut(),
            Some(place) => self.rest.as_mut()?.get_mut(place),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Posting<M>> {
        self.first.iter().chain(self.rest.iter().flat_map(|rest| rest.iter()))
    }

    pub fn find(&self, id: u64) -> Option<usize> {
        Some(self.before(id)).filter(|&place| self.get(place).is_some_and(|it| it.id == id))
    }

    /// How many have a lower id.
    pub fn before(&self, id: u64) -> usize {
        let is_earlier = |posting: &Posting<M>| posting.id < id;
        let others = |_| 1 + self.rest.as_ref().map_or(0, |rest| rest.partition_point(is_earlier));
        self.first.as_ref().filter(|first| is_earlier(first)).map_or(0, others)
    }

    pub fn insert(&mut self, posting: Posting<M>) {
        let (place, later) = match self.before(posting.id).checked_sub(1) {
            None => (0, self.first.replace(posting)),
            Some(place) => (place, Some(posting)),
        };
        later.into_iter().for_each(|later| self.rest.get_or_insert_default().insert(place, later));
    }

    pub fn take(&mut self, id: u64) -> Option<Posting<M>> {
        self.take_at(self.before(id), id)
    }

    /// Only if the one at `place` has this id.
    pub fn take_at(&mut self, place: usize, id: u64) -> Option<Posting<M>> {
        self.get(place).filter(|posting| posting.id == id)?;
        self.remove(place)
    }

    pub fn remove_before(&mut self, time: RunningTime) {
        while self.first.as_ref().is_some_and(|first| first.time < time) {
            self.remove(0);
        }
    }

    pub fn remove(&mut self, place: usize) -> Option<Posting<M>> {
        match place.checked_sub(1) {
            None => {
                let next = self.rest.as_mut().and_then(|rest| rest.pop_front());
                std::mem::replace(&mut self.first, next)
            }
            Some(place) => self.rest.as_mut()?.remove(place),
        }
    }
}
