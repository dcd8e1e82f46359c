//! The caps are small here. A group is its rank, and a posting's id is its time.

use super::*;

const COMM: u64 = 1;

type Matcher = MessageMatcher<()>;

fn between(from: i32, to: i32) -> Envelope {
    Envelope { from: CommRank(from), to: CommRank(to), tag: 0 }
}

impl Matcher {
    fn send(&mut self, envelope: Envelope, time: u64, is_open: bool) {
        self.post_send(
            COMM,
            envelope,
            Posting { is_open, ..Posting::at(envelope.from.0 as u32, time) },
        );
    }

    fn ask(&mut self, envelope: Envelope, time: u64) {
        self.post_receive(COMM, envelope, Posting::at(envelope.to.0 as u32, time));
    }

    /// Returns the time of the send that it is matched to.
    fn receive(&mut self, envelope: Envelope, time: u64) -> Option<u64> {
        self.ask(envelope, time);
        match self.end_receive(envelope.to.0 as u32, COMM, envelope, time, RunningTime(time)) {
            Send::Posted(send, _) => Some(send.time.0),
            Send::Counted | Send::Missing => None,
        }
    }

    fn receive_of(&mut self, envelope: Envelope, send: u64) -> Option<u64> {
        match self.end_send(COMM, envelope, send, Protocol::MayNeedReceiver)? {
            Receive::Posted(receive) => Some(receive.time.0),
            Receive::Behind { .. } => None,
        }
    }
}

#[test]
fn a_gap_leaves_other_ranks_channels_alone() {
    let mut messages = Matcher::default();
    messages.send(between(0, 1), 10, false);
    assert_eq!(messages.receive(between(1, 0), 15), None);
    messages.channels.note_gap(2, RunningTime(20));
    assert_eq!(messages.receive(between(0, 1), 30), Some(10));
    // By a clock that is off, this is the one that was received above.
    messages.send(between(1, 0), 31, false);
    messages.send(between(1, 0), 40, false);
    assert_eq!(messages.receive(between(1, 0), 50), Some(40));
}

#[test]
fn a_channel_is_back_in_order_after_either_end_has_lost_events() {
    let mut messages = Matcher::default();
    (1..5).for_each(|time| messages.send(between(0, 1), time, false));
    (1..5).for_each(|time| assert_eq!(messages.receive(between(1, 0), time), None));
    messages.channels.note_gap(1, RunningTime(10));
    for envelope in [between(0, 1), between(1, 0)] {
        messages.send(envelope, 20, false);
        assert_eq!(messages.receive(envelope, 21), Some(20));
    }
}

#[test]
fn a_backlog_gives_way_and_keeps_its_count() {
    let mut messages = Matcher::default();
    messages.send(between(2, 3), 0, true);
    (1..=1000).for_each(|time| messages.send(between(0, 1), time, false));
    let dropped = messages.dropped().sends;
    assert!((900..1000).contains(&dropped), "{dropped}");
    for time in 1..=1000 {
        assert_eq!(messages.receive(between(0, 1), 1000 + time), (time > dropped).then_some(time));
    }
    assert_eq!(messages.receive(between(2, 3), 3000), Some(0));
}

#[test]
fn channels_that_never_balance_give_way() {
    let mut messages = Matcher::default();
    for tag in 0..1000 {
        messages.receive(Envelope { tag, ..between(0, 1) }, tag as u64);
    }
    let is_kept =
        |&tag: &i32| messages.channels.get(COMM, Envelope { tag, ..between(0, 1) }).is_some();
    assert!((0..1000).filter(is_kept).count() < 200 && messages.dropped().channels > 0);
    assert!(!messages.channels.is_uncounted(COMM, between(1, 0)));
}

#[test]
fn of_many_open_sends_the_last_keep_their_receives() {
    let mut messages = Matcher::default();
    (1..=10).for_each(|time| messages.send(between(0, 1), time, true));
    (11..=20).for_each(|time| _ = messages.receive(between(0, 1), time));
    assert_eq!(messages.receive_of(between(0, 1), 10), Some(20));
    assert_eq!(messages.dropped().receives, 10 - MOST_DELIVERED as u64);
}

#[test]
fn a_search_that_is_cut_short_is_counted() {
    let mut messages = Matcher::default();
    (0..10)
        .for_each(|tag| messages.ask(Envelope { tag, ..between(CommRank::ANY.0, 1) }, tag as u64));
    for (tag, receive) in [(2, Some(2)), (9, None)] {
        messages.send(Envelope { tag, ..between(0, 1) }, 20, true);
        assert_eq!(messages.receive_of(Envelope { tag, ..between(0, 1) }, 20), receive);
    }
    assert_eq!(messages.dropped().receives, 1);
}

#[test]
fn postings_are_matched_in_the_order_of_their_ids() {
    let mut messages = Matcher::default();
    (1..=40).rev().for_each(|time| messages.send(between(0, 1), time, false));
    (1..=40).for_each(|time| assert_eq!(messages.receive(between(0, 1), 100 + time), Some(time)));
}
