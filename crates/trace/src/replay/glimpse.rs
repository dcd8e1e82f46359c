//! A rank as it stands, from its last checkpoint and the little that follows.

use super::{History, Player};
use crate::cutoff::Cutoff;
use crate::ring::{self, Snapshot};
use crate::{End, Gap, Rank, RecentPast, SHORTEST_SUSPENSION_NS, World};
use rankscope_format::clock;
use rankscope_format::process::Standing;
use rayon::prelude::*;
use std::fs;
use std::sync::LazyLock;

/// A process on this host that has missed its heartbeats for this long is not running.
const LONGEST_SILENCE_NS: u64 = 4_000_000_000;
/// A rank that has got anywhere within this is not looked into any further.
const JUST_NOW_NS: u64 = 100_000_000;

pub struct Glimpse {
    /// Its calls, requests and operations are still open.
    pub history: History,
    pub standing: Standing,
    pub presence: Presence,
    /// It had a witness, who did not live to note its end.
    pub outlived_witness: bool,
    /// On the rank's own clock: the present if that can be read here, else the last moment at
    /// which the rank is known to have lived.
    pub now: u64,
    /// How long before `now` it stopped running, if it has not run since.
    pub suspended_ns: u64,
    pub past: RecentPast,
    /// The threads that are at work, if somebody on its host has looked.
    pub busy_threads: Option<BusyThreads>,
}

pub struct BusyThreads {
    pub ids: Vec<u32>,
    /// MPI was told to keep a thread of its own spinning.
    pub has_progress_thread: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    Alive,
    /// It exists, but a signal, a debugger or a freezer holds it.
    Stopped,
    /// It is on another host, and its heartbeat stands still.
    Silent,
    Ended,
}

impl World {
    /// In the order of `ranks`. The cost does not grow with the run's length. The past of a rank
    /// that stands still is read for `patience` nanoseconds at least.
    pub fn glimpses(&self, patience: u64) -> Vec<Glimpse> {
        self.ranks.par_iter().map(|rank| rank.glimpse(patience)).collect()
    }
}

impl Rank {
    /// A player that begins before `time`, and little earlier than it must.
    pub fn player_from(&self, time: u64) -> Player<'_> {
        Player::new(&self.process, &self.identity, self.process.checkpoint_before(time))
    }

    /// The rank as it stood just before `time`, but for its presence, which is that of the `latest`
    /// glimpse. None if the log no longer reaches back so far.
    pub fn glimpse_before(&self, time: u64, latest: &Glimpse, patience: u64) -> Option<Glimpse> {
        let (mut player, mut past) = (self.player_from(time), RecentPast::default());
        let now = time.checked_sub(1)?;
        player.reader.cutoff = Cutoff::after(now);
        player.play_until(u64::MAX, &mut past);
        let history = Some(player.into_history()).filter(|it| it.ledger.latest <= now)?;
        let standing = Standing { closed: false, ..latest.standing };
        let glimpse = Glimpse {
            history,
            standing,
            now,
            suspended_ns: 0,
            past,
            busy_threads: None,
            ..*latest
        };
        Some(self.with_past(glimpse, patience))
    }

    fn with_past(&self, mut glimpse: Glimpse, patience: u64) -> Glimpse {
        let progress = glimpse.history.ledger.threads().map(|open| open.progressed);
        let since = progress.fold(glimpse.past.enqueued_at, u64::max);
        if glimpse.now.saturating_sub(since) > JUST_NOW_NS && self.identity.import.is_none() {
            glimpse.past.look_back(self, since, glimpse.now, patience);
        }
        glimpse
    }

    fn glimpse(&self, patience: u64) -> Glimpse {
        static OWN_CLOCK: LazyLock<String> = LazyLock::new(clock::name);
        let Self { process, identity, .. } = self;
        // Read first, so that however long the reading takes, the rank seems no quieter for it.
        let present = (process.is_alive == Some(true) && identity.clock == *OWN_CLOCK)
            .then(clock::monotonic_ns);
        let mut player = Player::at_last_checkpoint(process, identity);
        let is_dead = process.is_alive == Some(false) && self.end != End::Finished;
        let remains = is_dead.then(|| process.ring_path()).flatten();
        if let Some(path) = &remains {
            // The player would check the seal, which means reading all of the ring.
            player.snapshot = Snapshot::take(path).ok();
        }
        let unnoted = remains.filter(|_| process.death.is_none());
        let outlived_witness =
            unnoted.and_then(|path| ring::glance(&path)).is_some_and(|ring| ring.is_watched);
        let mut past = RecentPast::default();
        player.play_until(u64::MAX, &mut past);
        let last_seen = player.last_seen();
        let is_stopped =
            |now: u64| now.saturating_sub(last_seen) > LONGEST_SILENCE_NS || is_held(self);
        let presence = match process.is_alive {
            Some(true) if present.is_some_and(is_stopped) => Presence::Stopped,
            Some(true) => Presence::Alive,
            Some(false) => Presence::Ended,
            None => Presence::Silent,
        };
        let now = present.or(self.departure().map(|departure| departure.time));
        let now = last_seen.max(now.unwrap_or(0));
        let is_suspended =
            presence == Presence::Stopped || now - last_seen > SHORTEST_SUSPENSION_NS;
        let mut history = player.into_history();
        // Totals and counts are whole all the same, and the GPU's tracer has no say in them.
        history.gaps.retain(|gap| {
            use Gap::*;
            !matches!(
                gap,
                Trimmed { .. }
                    | Overtaken { .. }
                    | GpuTailLost
                    | GpuTailPending
                    | GpuDiscarded { .. }
                    | UnbalancedRegions { .. }
                    | ProbesDropped { .. }
                    | Paused { .. }
            )
        });
        let glimpse = Glimpse {
            history,
            standing: process.standing,
            presence,
            outlived_witness,
            now,
            suspended_ns: if is_suspended { now - last_seen } else { 0 },
            past,
            busy_threads: None,
        };
        self.with_past(glimpse, patience)
    }
}

fn is_held(rank: &Rank) -> bool {
    let read = |file| fs::read(format!("/proc/{}/{file}", rank.identity.pid)).unwrap_or_default();
    let text = |file| String::from_utf8_lossy(&read(file)).into_owned();
    // Outside the rank's container, its id is another process's.
    text("stat").rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(['T', 't']))
        && text("maps").contains(rank.stem())
}
