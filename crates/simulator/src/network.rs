//! Matches messages and collectives, and says when each of them ends.

use crate::program::Communicator;
use crate::truth::Kind;
use crate::{Collective, Machine, Message, Shape, Target};
use rankscope_format::rank::CommRank;
use std::collections::{HashMap, VecDeque};

pub type RequestId = usize;

/// One rank's part in a message or a collective.
#[derive(Clone, Copy)]
pub struct Request {
    pub kind: Kind,
    post: Post,
    /// Known once its partners have arrived, which may be before that time.
    pub end: Option<u64>,
    /// When the last partner that it needs arrived.
    pub partner_came: u64,
    /// A receive's source, tag and size.
    pub message: Option<Message>,
}

#[derive(Clone, Copy)]
pub struct Post {
    pub rank: u32,
    /// Its rank in the communicator.
    pub position: u32,
    pub time: u64,
    /// The noise on its transfer.
    pub stretch: f64,
}

struct Sent {
    post: Post,
    /// As its receiver sees it.
    message: Message,
    /// An eager send's has ended already.
    request: Option<RequestId>,
}

#[derive(Default)]
struct MatchQueues {
    unexpected: VecDeque<Sent>,
    receives: VecDeque<(Message, RequestId)>,
}

/// A communicator's collectives that some members have entered, and others have not.
#[derive(Default)]
struct OpenCollectives {
    open: VecDeque<OpenCollective>,
    closed: u64,
    /// How many each member has entered.
    entered: Vec<u64>,
}

#[derive(Default)]
struct OpenCollective {
    arrivals: usize,
    latest: u64,
    root_came: Option<u64>,
    waiting: Vec<RequestId>,
}

pub struct Network<'a> {
    machine: &'a Machine,
    comms: &'a [Communicator],
    requests: Vec<Request>,
    free: Vec<RequestId>,
    queues: Vec<MatchQueues>,
    /// Of each communicator, and last the job's start and end, which pair with no collective.
    collectives: Vec<OpenCollectives>,
    /// For each lock that is held, the requests that wait for it.
    locks: HashMap<Target, VecDeque<RequestId>>,
    /// Ranks that have a request whose end has just become known.
    pub to_plan: Vec<u32>,
}

impl<'a> Network<'a> {
    pub fn new(machine: &'a Machine, comms: &'a [Communicator]) -> Self {
        let queues = comms[0].members.iter().map(|_| MatchQueues::default()).collect();
        let collectives = |comm: &Communicator| OpenCollectives {
            entered: vec![0; comm.members.len()],
            ..OpenCollectives::default()
        };
        let collectives = comms.iter().chain(&comms[..1]).map(collectives).collect();
        Self {
            machine,
            comms,
            requests: Vec::new(),
            free: Vec::new(),
            queues,
            collectives,
            locks: HashMap::new(),
            to_plan: Vec::new(),
        }
    }

    pub fn end_of(&self, id: RequestId) -> Option<u64> {
        self.requests[id].end
    }

    pub fn take(&mut self, id: RequestId) -> Request {
        self.free.push(id);
        self.requests[id]
    }

    pub fn send(&mut self, post: Post, message: Message, is_eager: bool) -> RequestId {
        let id = self.open(Kind::Send, post);
        if is_eager {
            self.end(id, 0, post.time);
        }
        let receiver = self.comms[message.comm].members[message.peer.0 as usize];
        let message = Message { peer: CommRank(post.position as i32), ..message };
        let sent = Sent { post, message, request: (!is_eager).then_some(id) };
        let MatchQueues { unexpected, receives } = &mut self.queues[receiver as usize];
        let place = receives.iter().position(|(wanted, _)| fits(wanted, &message));
        match place.and_then(|place| receives.remove(place)) {
            Some((_, receive)) => self.deliver(sent, receive),
            None => unexpected.push_back(sent),
        }
        id
    }

    pub fn receive(&mut self, post: Post, wanted: Message) -> RequestId {
        let id = self.open(Kind::Receive, post);
        let MatchQueues { unexpected, receives } = &mut self.queues[post.rank as usize];
        let place = unexpected.iter().position(|sent| fits(&wanted, &sent.message));
        match place.and_then(|place| unexpected.remove(place)) {
            Some(sent) => self.deliver(sent, id),
            None => receives.push_back((wanted, id)),
        }
        id
    }

    fn deliver(&mut self, sent: Sent, receive: RequestId) {
        let (from, to) = (sent.post, self.requests[receive].post);
        let hop = self.machine.hop_between(from.rank, to.rank, sent.message.bytes);
        let leaves = if sent.request.is_some() { from.time.max(to.time) } else { from.time };
        let arrives = leaves + (hop * from.stretch) as u64;
        self.requests[receive].message = Some(sent.message);
        self.end(receive, from.time, arrives);
        if let Some(send) = sent.request {
            self.end(send, to.time, arrives);
        }
    }

    /// In `MPI_Init` or `MPI_Finalize`.
    pub fn meet_all(&mut self, post: Post) -> RequestId {
        self.join(post, Collective { comm: self.comms.len(), shape: Shape::Barrier, bytes: 0 })
    }

    pub fn join(&mut self, post: Post, Collective { comm, shape, bytes }: Collective) -> RequestId {
        let id = self.open(Kind::Collective, post);
        let OpenCollectives { open, closed, entered } = &mut self.collectives[comm];
        let size = entered.len();
        let place = (entered[post.position as usize] - *closed) as usize;
        entered[post.position as usize] += 1;
        if place == open.len() {
            open.push_back(OpenCollective::default());
        }
        let collective = &mut open[place];
        (collective.arrivals, collective.latest) =
            (collective.arrivals + 1, collective.latest.max(post.time));
        if shape == (Shape::Broadcast { root: post.position }) {
            collective.root_came = Some(post.time);
        }
        let is_full = collective.arrivals == size;
        let only_gives = matches!(shape, Shape::Reduce { root } if root != post.position);
        if !only_gives {
            collective.waiting.push(id);
        }
        let can_go = collective.root_came.or(is_full.then_some(collective.latest));
        let released = can_go.map(|since| (since, std::mem::take(&mut collective.waiting)));
        if is_full {
            open.pop_front();
            *closed += 1;
        }

        let hop = self.machine.hop(bytes);
        if only_gives {
            self.end(id, 0, post.time + (hop * post.stretch) as u64);
        }
        let tree = hop * f64::from(size.next_power_of_two().ilog2());
        let (since, released) = released.unwrap_or_default();
        for id in released {
            let Post { time, stretch, .. } = self.requests[id].post;
            self.end(id, since, since.max(time) + (tree * stretch) as u64);
        }
        id
    }

    pub fn lock(&mut self, post: Post, target: Target) -> RequestId {
        let id = self.open(Kind::Receive, post);
        match self.locks.get_mut(&target) {
            Some(waiting) => waiting.push_back(id),
            None => {
                self.locks.insert(target, VecDeque::new());
                self.end(id, 0, post.time);
            }
        }
        id
    }

    pub fn unlock(&mut self, post: Post, target: Target) -> RequestId {
        match self.locks.get_mut(&target).and_then(VecDeque::pop_front) {
            Some(next) => self.end(next, post.time, post.time),
            None => drop(self.locks.remove(&target)),
        }
        let id = self.open(Kind::Send, post);
        self.end(id, 0, post.time);
        id
    }

    fn open(&mut self, kind: Kind, post: Post) -> RequestId {
        let request = Request { kind, post, end: None, partner_came: 0, message: None };
        let id = self.free.pop().unwrap_or(self.requests.len());
        match self.requests.get_mut(id) {
            Some(old) => *old = request,
            None => self.requests.push(request),
        }
        id
    }

    fn end(&mut self, id: RequestId, partner_came: u64, end: u64) {
        let request = &mut self.requests[id];
        (request.partner_came, request.end) = (partner_came, Some(end));
        self.to_plan.push(request.post.rank);
    }
}

fn fits(wanted: &Message, sent: &Message) -> bool {
    (wanted.comm, wanted.tag) == (sent.comm, sent.tag)
        && (wanted.peer == CommRank::ANY || wanted.peer == sent.peer)
}
