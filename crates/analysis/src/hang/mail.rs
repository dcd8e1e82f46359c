//! Which open sends and receives have a partner, from the counts of messages at both ends.
//!
//! A wait for several requests is recorded as a whole, so the counts are all that tells the
//! requests that are done from those that hold it up.

use super::directory::{Directory, Member};
use rankscope_format::definition::CommKind;
use rankscope_format::event::{ANY_PEER, ANY_TAG, CommId, NO_PEER};
use rankscope_format::ledger::{Direction, Envelope, MERGED_TAGS};
use rustc_hash::{FxHashMap, FxHashSet};

/// An open send or receive: its rank's place among the subjects, and its order there.
type Posting = (usize, u64);

/// What is addressed to one member of one communicator.
#[derive(Default)]
struct Inbox {
    /// By sender and tag.
    flows: Vec<Flow>,
    receives: Vec<(Posting, Option<Member>, i32)>,
}

struct Flow {
    from: Member,
    tag: i32,
    /// Sends less receives.
    surplus: i64,
    open_sends: Vec<Posting>,
}

#[derive(Default)]
pub struct Mail {
    inboxes: FxHashMap<(u64, Member), Inbox>,
    unmatched: FxHashSet<(Posting, Direction)>,
    /// A communicator, a member that has a transfer open on it, and the other end.
    open: FxHashSet<(u64, Member, Member)>,
}

impl Mail {
    pub fn new(directory: &Directory) -> Self {
        let mut mail = Self::default();
        if directory.subjects.iter().any(|subject| !subject.waits.is_empty()) {
            (0..directory.subjects.len()).for_each(|subject| mail.collect(directory, subject));
        }
        mail.inboxes.values_mut().for_each(|inbox| inbox.deliver(&mut mail.unmatched));
        mail
    }

    fn collect(&mut self, directory: &Directory, index: usize) {
        let subject = &directory.subjects[index];
        let mut add = |comm: CommId, Envelope { peer, tag }, direction, count: u64, order| {
            let Some(view) = directory.view(subject, comm).filter(|_| peer != NO_PEER) else {
                return;
            };
            let other = (peer != ANY_PEER).then(|| directory.peer(&view, peer));
            let posting = Option::map(order, |order| (index, order));
            self.open.extend(posting.and(other).map(|other| (view.shared.key, view.me, other)));
            // NCCL's calls return at once, so open ones are counted like the rest.
            let posting = posting.filter(|_| view.own.kind != CommKind::Ccl);
            // Counts that lack lost messages would mislead, and the open ones must do.
            if view.shared.is_lossy && posting.is_none() {
                return;
            }
            let (from, to, surplus) = match direction {
                Direction::Sent => (Some(view.me), other, count as i64),
                Direction::Received => (other, Some(view.me), (count as i64).wrapping_neg()),
            };
            let Some(to) = to else { return };
            let inbox = self.inboxes.entry((view.shared.key, to)).or_default();
            match (direction, posting, from) {
                (Direction::Received, Some(posting), _) => {
                    inbox.receives.push((posting, from, tag))
                }
                (_, _, Some(from)) => inbox.flows.push(Flow {
                    from,
                    tag,
                    surplus,
                    open_sends: Vec::from_iter(posting),
                }),
                _ => {}
            }
        };
        for (channel, volume) in subject.ledger.channels() {
            if channel.completed || channel.direction == Direction::Sent {
                let envelope = Envelope { peer: channel.peer, tag: channel.tag };
                add(channel.comm, envelope, channel.direction, volume.messages, None);
            }
        }
        for open in subject.open_transfers() {
            add(open.comm, open.to, Direction::Sent, 1, Some(open.order));
            add(open.comm, open.from, Direction::Received, 1, Some(open.order));
        }
    }

    pub fn lacks_partner(&self, posting: Posting, direction: Direction) -> bool {
        self.unmatched.contains(&(posting, direction))
    }

    /// Whether a probe would find a message.
    pub fn has_message(&self, comm: u64, to: Member, from: Option<Member>, tag: i32) -> bool {
        self.inboxes.get(&(comm, to)).is_some_and(|inbox| inbox.find(from, tag).is_some())
    }

    /// Sends less receives, between two members of an NCCL communicator.
    pub fn surplus(&self, comm: u64, from: Member, to: Member) -> i64 {
        let flows = self.inboxes.get(&(comm, to)).map_or(&[][..], |inbox| &inbox.flows);
        let first = flows.partition_point(|flow| flow.from < from);
        flows.get(first).filter(|flow| flow.from == from).map_or(0, |flow| flow.surplus)
    }

    /// Those from which `to` has asked for more than they have sent.
    pub fn debtors(&self, comm: u64, to: Member) -> impl Iterator<Item = Member> {
        let flows = self.inboxes.get(&(comm, to)).into_iter().flat_map(|inbox| &inbox.flows);
        flows.filter(|flow| flow.surplus < 0).map(|flow| flow.from)
    }

    pub fn is_open(&self, comm: u64, holder: Member, other: Member) -> bool {
        self.open.contains(&(comm, holder, other))
    }
}

impl Inbox {
    /// Matches as MPI does: receives in the order of posting, each with the oldest message that fits.
    fn deliver(&mut self, unmatched: &mut FxHashSet<(Posting, Direction)>) {
        // Where either end has merged a sender's tags, all of that sender's become one.
        self.flows.sort_by_key(|flow| (flow.from, flow.tag));
        self.flows.dedup_by(|next, kept| {
            let is_same = next.from == kept.from && [next.tag, MERGED_TAGS].contains(&kept.tag);
            if is_same {
                kept.surplus = kept.surplus.wrapping_add(next.surplus);
                kept.open_sends.append(&mut next.open_sends);
            }
            is_same
        });
        self.flows.retain(|flow| flow.surplus != 0);
        let mut receives = std::mem::take(&mut self.receives);
        receives.sort();
        for (posting, from, tag) in receives {
            match self.find(from, tag) {
                Some(flow) => self.flows[flow].surplus -= 1,
                None => drop(unmatched.insert((posting, Direction::Received))),
            }
        }
        for flow in &mut self.flows {
            flow.open_sends.sort();
            let last = flow.open_sends.iter().rev().take(flow.surplus.max(0) as usize);
            unmatched.extend(last.map(|&posting| (posting, Direction::Sent)));
        }
    }

    fn find(&self, from: Option<Member>, tag: i32) -> Option<usize> {
        let first = from.map_or(0, |from| self.flows.partition_point(|flow| flow.from < from));
        let flows = self.flows.iter().enumerate().skip(first);
        let mut flows = flows.take_while(|(_, flow)| from.is_none_or(|from| from == flow.from));
        let fits = |flow: &Flow| tag == ANY_TAG || [tag, MERGED_TAGS].contains(&flow.tag);
        flows.find(|(_, flow)| flow.surplus > 0 && fits(flow)).map(|(at, _)| at)
    }
}
