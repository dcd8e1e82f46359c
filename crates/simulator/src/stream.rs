//! A rank's GPU: one stream, which runs kernels and NCCL's operations in order.

use crate::log::{Log, PROXY};
use crate::machine::Clock;
use crate::network::{Network, Post, RequestId};
use crate::{Action, MICROSECOND, Machine, SECOND, Waiting};
use fastrand::Rng;
use rankscope_format::activity::{Finished, GpuTime, Started};
use std::collections::VecDeque;
use std::io;

/// The least time from a launch to its start.
const LAUNCH: u64 = 5 * MICROSECOND;
/// The least time for which the host does not know of a start or an end.
const SEEN_AFTER: u64 = 2 * MICROSECOND;

pub struct Stream {
    timer: Clock,
    queue: VecDeque<Launch>,
    state: State,
    /// When all that has left the queue is over.
    pub free_at: u64,
    pub waiting: Waiting,
}

pub struct Launch {
    /// A kernel, with its real duration, or one of NCCL's.
    pub action: Action,
    /// None unless its start and its end are recorded.
    pub operation: Option<u64>,
    pub post: Post,
}

#[derive(Clone, Copy)]
enum State {
    Idle,
    /// The operation at the head of the queue starts at `free_at`.
    Starting,
    /// It has started, and its partners have not.
    Blocked(RequestId),
    Ending(RequestId),
}

impl Stream {
    pub fn new(machine: &Machine, random: &mut Rng) -> Self {
        let (origin, ppm) = (random.u64(SECOND..1 << 60), random.i64(-30..=30));
        let timer = Clock { origin, ppm, suspension: machine.suspension };
        let waiting = Waiting::default();
        Self { timer, queue: VecDeque::new(), state: State::Idle, free_at: 0, waiting }
    }

    pub fn is_drained(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn launch(&mut self, launch: Launch) {
        self.queue.push_back(launch);
    }

    /// When [`Stream::wake`] is next due, if that has just become known.
    pub fn plan(&mut self, network: &Network) -> Option<u64> {
        match self.state {
            State::Idle => loop {
                let next = self.queue.front()?;
                self.free_at = self.free_at.max(next.post.time + LAUNCH);
                let Action::Kernel(duration) = next.action else {
                    self.state = State::Starting;
                    return Some(self.free_at);
                };
                self.free_at += duration;
                self.queue.pop_front();
            },
            State::Blocked(request) => {
                let end = network.end_of(request)?;
                self.state = State::Ending(request);
                Some(end)
            }
            State::Starting | State::Ending(_) => None,
        }
    }

    pub fn wake(&mut self, now: u64, network: &mut Network, log: &mut Log) -> io::Result<()> {
        let Launch { action, operation, post } = self.queue[0];
        let start = GpuTime(self.timer.read(self.free_at));
        let seen = now + (SEEN_AFTER as f64 * post.stretch) as u64;
        if let State::Ending(request) = self.state {
            let request = network.take(request);
            self.waiting.add(request.kind, request.partner_came.saturating_sub(self.free_at));
            self.queue.pop_front();
            (self.state, self.free_at) = (State::Idle, now);
            let duration = self.timer.read(now) - start.0;
            let Some(operation) = operation else { return Ok(()) };
            return log.activity(PROXY, seen, Finished { operation, start, duration }.into());
        }
        let post = Post { time: now, ..post };
        self.state = State::Blocked(match action {
            Action::CclSend(message) => network.send(post, message, false),
            Action::CclRecv(message) => network.receive(post, message),
            Action::CclAllReduce(collective) => network.join(post, collective),
            _ => unreachable!("{action:?} is no operation of NCCL's"),
        });
        let Some(operation) = operation else { return Ok(()) };
        log.activity(PROXY, seen, Started { operation, start }.into())
    }
}
