//! Whose fault a wait is.
//!
//! Two groups were last in step when one of them waited for the other. If that happens again, the
//! late one has since done more work, or has lost more time to some third party. Each group carries
//! its losses by root cause, so comparing the two follows a chain of any length in one look.
//! What neither explains is built into the program, as a pipeline's filling is, and is nobody's.

use rankscope_model::stream::GroupIndex;
use std::rc::Rc;

/// A group remembers this many causes. One that matters keeps its place, since it keeps recurring.
const CAUSES: usize = 8;
const FADING: f32 = 1.0 - 1.0 / 64.0;

/// How far a group has got.
#[derive(Clone, Default)]
pub struct Progress {
    /// Its time outside communication.
    pub work: u64,
    losses: Option<Rc<Losses>>,
}

#[derive(Clone, Default)]
struct Losses {
    causes: [Loss; CAUSES],
    /// What it had lately lost to the causes that have given way.
    forgotten: u64,
}

#[derive(Clone, Copy, Default)]
struct Loss {
    cause: GroupIndex,
    /// Like `total`, but it fades.
    weight: f32,
    total: u64,
}

/// A group's progress when it was last in step with another, and now.
#[derive(Clone, Copy)]
pub struct Stretch<'a> {
    pub group: GroupIndex,
    pub from: &'a Progress,
    pub to: &'a Progress,
}

impl Progress {
    fn losses(&self) -> impl Iterator<Item = &Loss> {
        self.losses.iter().flat_map(|losses| &losses.causes).take_while(|loss| loss.total != 0)
    }

    fn lost_to(&self, cause: GroupIndex) -> u64 {
        self.losses().find(|loss| loss.cause == cause).map_or(0, |loss| loss.total)
    }

    pub fn carry(&mut self, shares: &[Share]) {
        let carried = shares.iter().filter(|share| share.carried != 0);
        if carried.clone().next().is_some() {
            self.lose(carried.map(|share| (share.cause, share.carried)));
        }
    }

    fn lose(&mut self, shares: impl IntoIterator<Item = (GroupIndex, u64)>) {
        let Losses { causes: losses, forgotten } =
            Rc::make_mut(self.losses.get_or_insert_default());
        losses.iter_mut().for_each(|loss| loss.weight *= FADING);
        for (cause, time) in shares {
            let own = losses.iter().position(|loss| loss.cause == cause || loss.total == 0);
            let lightest = || (0..CAUSES).min_by_key(|&place| losses[place].weight.to_bits());
            let loss = &mut losses[own.or_else(lightest).unwrap_or(0)];
            if loss.cause != cause {
                *forgotten = forgotten.saturating_add(loss.weight as u64);
                *loss = Loss { cause, ..Loss::default() };
            }
            (loss.weight, loss.total) =
                (loss.weight + time as f32, loss.total.saturating_add(time));
        }
    }
}

impl Stretch<'_> {
    /// About how much of the group's losses in it can no longer be traced to their causes.
    pub fn forgotten(self) -> u64 {
        let by = |progress: &Progress| progress.losses.as_ref().map_or(0, |it| it.forgotten);
        by(self.to).saturating_sub(by(self.from))
    }

    fn work(self) -> i128 {
        i128::from(self.to.work) - i128::from(self.from.work)
    }

    fn lost_to(self, cause: GroupIndex) -> i128 {
        let now = self.to.lost_to(cause);
        // Less than before means that the cause was forgotten in between.
        now.checked_sub(self.from.lost_to(cause)).unwrap_or(now).into()
    }
}

/// Part of a wait, and its root cause.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    pub cause: GroupIndex,
    pub time: u64,
    /// How much of it the waiter carries on as a loss.
    carried: u64,
}

/// Fills `shares` with the root causes of `waiter`'s wait for `late`. They add up to `wait` at most.
pub fn apportion(
    wait: u64,
    waiter: Stretch,
    late: Stretch,
    is_among_all: bool,
    shares: &mut Vec<Share>,
) {
    let share = |cause, time: i128, carried: i128| {
        Some(Share { cause, time: time.try_into().ok()?, carried: carried.try_into().unwrap_or(0) })
    };
    let third_parties =
        late.to.losses().map(|loss| loss.cause).filter(|&cause| cause != waiter.group);
    let inherited = third_parties.map(|cause| (cause, late.lost_to(cause) - waiter.lost_to(cause)));
    shares.clear();
    shares.extend(inherited.filter_map(|(cause, lead)| share(cause, lead, lead)));
    // The waiter's own extra work hides as much of the other's. Between two, what only that explains
    // is not carried on, or groups that take turns would pass one loss back and forth for ever.
    let evident = late.work() - waiter.work() - waiter.lost_to(late.group);
    let extra_work = evident + late.lost_to(waiter.group);
    shares.extend(share(late.group, extra_work, if is_among_all { extra_work } else { evident }));

    let scale = (wait as f64 / shares.iter().map(|share| share.time as f64).sum::<f64>()).min(1.0);
    for Share { time, carried, .. } in shares.iter_mut() {
        *time = (*time as f64 * scale) as u64;
        *carried = (*time).min(*carried);
    }
    shares.retain(|share| share.time != 0);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(
        wait: u64,
        waiter: (u64, &[(GroupIndex, u64)]),
        late: (u64, &[(GroupIndex, u64)]),
    ) -> Vec<(GroupIndex, u64)> {
        let [waiter, late] = [waiter, late].map(|(work, losses)| {
            let mut progress = Progress { work, losses: None };
            progress.lose(losses.iter().copied());
            progress
        });
        let (from, mut shares) = (&Progress::default(), Vec::new());
        apportion(
            wait,
            Stretch { group: 0, from, to: &waiter },
            Stretch { group: 1, from, to: &late },
            false,
            &mut shares,
        );
        shares.iter().map(|share| (share.cause, share.time)).collect()
    }

    #[test]
    fn a_wait_goes_to_its_root_cause() {
        assert_eq!(shares(30, (100, &[]), (130, &[])), [(1, 30)]);
        assert_eq!(shares(30, (100, &[]), (100, &[(7, 30)])), [(7, 30)]);
        assert_eq!(shares(40, (100, &[(7, 10)]), (120, &[(7, 30)])), [(7, 20), (1, 20)]);
    }

    #[test]
    fn taking_turns_is_nobodys_fault() {
        assert_eq!(shares(100, (100, &[]), (100, &[])), []);
        assert_eq!(shares(100, (130, &[]), (100, &[(0, 30)])), []);
    }

    #[test]
    fn a_steady_cause_outlasts_noise() {
        let mut progress = Progress::default();
        for round in 0..1000 {
            progress.lose([(5, 100)]);
            (0..20).for_each(|other| progress.lose([(10 + (round + other) % 500, 3)]));
        }
        assert_eq!(progress.lost_to(5), 100_000);
        let stretch = Stretch { group: 0, from: &Progress::default(), to: &progress };
        assert!((30_000..=60_000).contains(&stretch.forgotten()), "{}", stretch.forgotten());
    }
}
