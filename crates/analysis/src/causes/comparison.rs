//! What a rank's extra time was spent on, by comparison with its peers.

use super::RankUsage;
use rankscope_format::activity::ThreadTime;
use rankscope_model::median;
use serde::Serialize;

/// A cause holds at least this share of the extra time.
const MOST_OF_IT: f64 = 0.4;
/// Sites with less than this share of the greatest excess are left out, since they add only noise.
const NOTABLE_SITE: u64 = 5;
/// The least and the most that a page fault takes. A huge page has 2 MiB to clear.
const FAULT_NS: (f64, f64) = (500.0, 300_000.0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Work,
    GpuWork,
    Io,
    Blocked,
    PageFaults,
    NoCore,
    Gc,
    DataLoader,
}

/// A rank's time where it spent more than its peers, and the median peer's there.
#[derive(Clone, Copy, Debug, Default)]
pub struct Comparison {
    pub own: ThreadTime,
    pub peers: ThreadTime,
}

impl RankUsage {
    pub fn against(&self, peers: &[&RankUsage]) -> Comparison {
        let each = Vec::from_iter(self.by_site.iter().map(|(site, &own)| {
            let theirs =
                peers.iter().map(|peer| peer.by_site.get(site).copied().unwrap_or_default());
            let theirs = Vec::from_iter(theirs.map(ThreadTime::to_array));
            let middle =
                std::array::from_fn(|field| median(theirs.iter().map(|it| it[field])).unwrap_or(0));
            Comparison { own, peers: ThreadTime::from_array(middle) }
        }));
        let most = each.iter().map(|it| it.extra().duration).max().unwrap_or(0);
        let notable = || each.iter().filter(|it| it.extra().duration > most / NOTABLE_SITE);
        let mut sum = Comparison {
            own: notable().map(|it| it.own).sum(),
            peers: notable().map(|it| it.peers).sum(),
        };
        // A rank with calls of its own may do its usual work before those, and its peers before others.
        let is_missed = |peer: &&RankUsage| {
            peer.work.duration.saturating_add(sum.extra().duration / 2) > self.work.duration
        };
        if peers.iter().filter(|it| is_missed(it)).count() * 2 > peers.len() {
            let all = Comparison::of_totals(self.work, peers.iter().map(|peer| peer.work));
            sum = if all.extra().duration > sum.extra().duration / 10 { all } else { sum };
        }
        sum
    }

    /// Its work, without the time in which its host only stood by while its GPU was `waiting` for
    /// other ranks. A host spins there, unless it was told to sleep.
    pub fn work_beside_gpu(&self, waiting: u64) -> ThreadTime {
        let waiting = waiting.saturating_sub(self.in_calls.duration);
        let spun = waiting.min(self.work.user());
        let slept = (waiting - spun).min(self.work.asleep);
        let (duration, asleep) =
            (self.work.duration.saturating_sub(spun + slept), self.work.asleep - slept);
        ThreadTime { duration, asleep, ..self.work }
    }
}

impl Comparison {
    pub fn of_totals(own: ThreadTime, peers: impl Iterator<Item = ThreadTime>) -> Self {
        let mut totals = Vec::from_iter(peers);
        totals.sort_by_key(|time| time.duration);
        Self {
            own,
            peers: totals.get(totals.len().saturating_sub(1) / 2).copied().unwrap_or_default(),
        }
    }

    pub fn extra(&self) -> ThreadTime {
        self.own.combine(self.peers, u64::saturating_sub)
    }

    /// With the extra time that it accounts for. None if no one thing does.
    pub fn cause(&self) -> Option<(Cause, u64)> {
        let (Self { own, peers }, extra) = (self, self.extra());
        let running = |time: &ThreadTime| time.user() as f64 + time.kernel as f64;
        let more_running = (running(own) - running(peers)).max(0.0);
        // Where all ranks are short of cores, more work brings more of that with it.
        let with_work = (more_running * peers.no_core as f64 / running(peers).max(1.0))
            .min(extra.no_core as f64);
        let (kernel, faults) = (extra.kernel as f64, extra.faults as f64);
        // The kernel's share of the time is only sampled, and the faults are counted.
        let is_faults = faults * FAULT_NS.0 >= more_running / 4.0
            || (kernel >= MOST_OF_IT * more_running && faults * FAULT_NS.1 >= kernel);
        // Waiting for its own threads is work too.
        let (for_threads, asleep) = (extra.parallel.min(extra.asleep) as f64, extra.asleep as f64);
        let parts = [
            (
                if is_faults { Cause::PageFaults } else { Cause::Work },
                more_running + with_work + for_threads,
            ),
            (Cause::NoCore, extra.no_core as f64 - with_work),
            (Cause::Io, extra.io as f64),
            (Cause::Blocked, asleep - for_threads),
            (Cause::Gc, extra.gc as f64),
        ];
        let all: f64 = parts.iter().map(|(_, time)| time).sum();
        let (cause, time) = parts.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let cause = if cause == Cause::PageFaults && for_threads > more_running {
            Cause::Work
        } else {
            cause
        };
        (time > 0.0 && time >= MOST_OF_IT * all).then_some((cause, time as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn cause(own: ThreadTime, peers: ThreadTime) -> Option<Cause> {
        Comparison { own, peers }.cause().map(|(cause, _)| cause)
    }

    fn of(duration: u64) -> ThreadTime {
        ThreadTime { duration: duration * MS, ..ThreadTime::default() }
    }

    #[test]
    fn what_the_peers_have_too_is_no_cause() {
        let writing = |duration| ThreadTime { io: 500 * MS, ..of(duration) };
        assert_eq!(cause(writing(700), writing(600)), Some(Cause::Work));
        let starved = |duration| ThreadTime { no_core: duration / 3 * 2 * MS, ..of(duration) };
        assert_eq!(cause(starved(600), starved(300)), Some(Cause::Work));
        assert_eq!(cause(starved(300), of(100)), Some(Cause::NoCore));
    }

    #[test]
    fn time_in_the_kernel_is_page_faults_only_if_there_were_enough() {
        let in_kernel = |faults| ThreadTime { kernel: 900 * MS, faults, ..of(1000) };
        assert_eq!(cause(in_kernel(400_000), of(100)), Some(Cause::PageFaults));
        assert_eq!(cause(in_kernel(40), of(100)), Some(Cause::Work));
    }

    #[test]
    fn a_peer_that_spins_for_its_waiting_gpu_is_not_at_work() {
        let usage = |work| RankUsage { work, ..RankUsage::default() };
        let peer = usage(of(1000)).work_beside_gpu(900 * MS);
        assert_eq!(cause(usage(of(1000)).work_beside_gpu(0), peer), Some(Cause::Work));
        let sleeper = usage(ThreadTime { asleep: 900 * MS, ..of(1000) });
        assert_eq!(cause(sleeper.work_beside_gpu(0), peer), Some(Cause::Blocked));
    }

    #[test]
    fn a_mixture_has_no_one_cause() {
        let mixed = ThreadTime { io: 100 * MS, asleep: 100 * MS, ..of(400) };
        assert_eq!(cause(mixed, of(100)), None);
    }
}
