//! Which open sends and receives have a partner, from the counts of messages at both ends.
//!
//! A wait for several requests is recorded as a whole, so the counts are all that tells the
//! requests that are done from those that hold it up.

use super::Caller;
use super::job::{CommView, Job};
use super::process::Process;
use rankscope_format::event::CommId;
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_ledger::{Direction, MERGED_TAGS, Peer};
use rankscope_model::matching::{Balance, MessageCount, MessageCounts};
use rankscope_model::{Member, Route};
use rustc_hash::{FxHashMap, FxHashSet};

/// An open send or receive: its rank, and its order among that rank's postings.
type PostingId = (WorldRank, u64);

#[derive(Default)]
pub struct PendingMessages {
    /// What is left once the open receives have taken their messages.
    pub counts: MessageCounts,
    unmatched: FxHashSet<(PostingId, Direction)>,
    /// The routes on which a send, or a receive, is open.
    open_routes: FxHashSet<(Route, Direction)>,
}

impl PendingMessages {
    pub fn new(job: &Job) -> Self {
        let mut pending = Self::default();
        let (mut counts, mut sends, mut receives) = (Vec::new(), Vec::new(), Vec::new());
        for process in job.processes {
            for open in process.ledger.open_transfers() {
                let ends = [(Direction::Sent, open.to), (Direction::Received, open.from)];
                for (direction, Peer { rank, tag }) in ends {
                    let Some((view, route)) = route(job, process, open.comm, rank, direction)
                    else {
                        continue;
                    };
                    pending.open_routes.insert((route, direction));
                    let posting = ((process.rank, open.order), route, tag);
                    match direction {
                        // NCCL's calls return at once, so open ones count like those that ended.
                        _ if view.own.runs_on_gpu() => counts.extend(
                            (!view.shared.has_lost_events)
                                .then(|| MessageCount::new(route, tag, sign(direction))),
                        ),
                        Direction::Sent => sends.push(posting),
                        Direction::Received => receives.push(posting),
                    }
                }
            }
        }
        counts.extend(sends.iter().map(|&(_, route, tag)| MessageCount::new(route, tag, 1)));
        let ended = job.processes.iter().flat_map(|process| ended_messages(job, process));
        pending.counts = MessageCounts::new(ended.chain(counts));

        // As in MPI, receives take their messages in the order of posting.
        receives.sort_unstable();
        for (id, route, tag) in receives {
            if pending.counts.receive(route, tag, 1) > 0 {
                pending.unmatched.insert((id, Direction::Received));
            }
        }
        // Messages do not overtake, so the sends that are left over are the latest.
        sends.sort_unstable();
        let mut left_over = FxHashMap::default();
        for (id, route, tag) in sends.into_iter().rev() {
            let Some(balance) = pending.counts.balance(route, tag) else { continue };
            let left = left_over.entry((route, balance.tag)).or_insert(balance.surplus);
            pending.unmatched.extend((*left > 0).then_some((id, Direction::Sent)));
            *left -= 1;
        }
        pending
    }

    pub fn is_unmatched(&self, id: PostingId, direction: Direction) -> bool {
        self.unmatched.contains(&(id, direction))
    }

    /// How many of a member's sends to `other`, or of its receives from it, `other` has yet to
    /// answer. For communicators without tags.
    pub fn unanswered(&self, view: CommView, other: Member, direction: Direction) -> i128 {
        let route = match direction {
            Direction::Sent => view.route_to(other),
            Direction::Received => view.route_from(Some(other)),
        };
        self.counts.on_route(route).first().map_or(0, |it| it.surplus * sign(direction))
    }

    /// Whether `other` has a send to this member open, or a receive from it.
    pub fn is_open_at(&self, view: CommView, other: Member) -> bool {
        self.open_routes.contains(&(view.route_from(Some(other)), Direction::Sent))
            || self.open_routes.contains(&(view.route_to(other), Direction::Received))
    }
}

/// The call that has sent the last message on each route and with each tag, or is sending it.
#[derive(Default)]
pub struct LastSends {
    senders: FxHashSet<WorldRank>,
    calls: FxHashMap<(Route, i32), Caller>,
}

impl LastSends {
    pub fn of(&mut self, job: &Job, wanted: Route, balance: &Balance) -> Option<Caller> {
        let sender = job.process(balance.from.rank)?;
        if self.senders.insert(sender.rank) {
            let ledger = sender.ledger;
            let ended = ledger.channel_sites().filter(|(it, _)| it.direction == Direction::Sent);
            let ended =
                ended.map(|(it, site)| (it.comm, Peer { rank: it.peer, tag: it.tag }, site));
            let open = ledger.open_transfers().map(|it| (it.comm, it.to, ledger.site_of(&it)));
            self.calls.extend(ended.chain(open).filter_map(|(comm, to, site)| {
                let (_, route) = route(job, sender, comm, to.rank, Direction::Sent)?;
                Some(((route, to.tag), Caller::at(sender.rank, site?)))
            }));
        }
        [balance.known_tag()?, MERGED_TAGS]
            .iter()
            .find_map(|&tag| self.calls.get(&(wanted, tag)))
            .copied()
    }
}

/// Counts that lack lost messages would mislead, so there the open transfers must do alone.
fn ended_messages<'a>(job: &'a Job, process: &'a Process) -> impl Iterator<Item = MessageCount> {
    let channels = process.ledger.channels();
    let channels = channels.filter(|(it, _)| it.completed || it.direction == Direction::Sent);
    channels.filter_map(|(channel, volume)| {
        let (view, route) = route(job, process, channel.comm, channel.peer, channel.direction)?;
        let count = i128::from(volume.messages) * sign(channel.direction);
        let tags = process.ledger.tag_sums(channel, volume);
        let tags = tags.map(|sums| sums.times(sign(channel.direction) as i64));
        // A receiver that has freed the communicator may have merged its counts with others'.
        let is_forgotten = !view.shared.recorded.contains_key(&route.to)
            && !view.own.runs_on_gpu()
            && job.process(route.to.rank).is_some();
        (!view.shared.has_lost_events && !is_forgotten).then_some(MessageCount {
            route,
            tag: channel.tag,
            count,
            tags,
        })
    })
}

pub fn route<'a>(
    job: &'a Job,
    process: &'a Process,
    comm: CommId,
    peer: CommRank,
    direction: Direction,
) -> Option<(CommView<'a>, Route)> {
    let view = (peer != CommRank::NONE).then(|| job.view(process, comm))??;
    let other = (peer != CommRank::ANY).then(|| job.peer(&view, peer));
    match direction {
        Direction::Sent => Some((view, view.route_to(other?))),
        Direction::Received => Some((view, view.route_from(other))),
    }
}

fn sign(direction: Direction) -> i128 {
    if direction == Direction::Sent { 1 } else { -1 }
}
