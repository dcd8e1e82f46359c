//! Arrows from calls to the GPU work that they launched. Either end may be drawn first.

use super::canvas::{Cause, Link, Point};
use rustc_hash::FxHashMap;

/// Nothing says that a call has launched its last kernel. So a first reading counts the ends in
/// each batch of this many neighbouring causes, and a batch is forgotten once all have been drawn.
const BATCH: u64 = 256;

#[derive(Default)]
pub struct Launches {
    ends_to_come: FxHashMap<Cause, u64>,
    batches: FxHashMap<Cause, FxHashMap<Cause, Launch>>,
}

enum Launch {
    Drawn(Point),
    AwaitedBy(Vec<Point>),
}

fn batch_of(cause: Cause) -> Cause {
    match cause {
        Cause::Call(number) => Cause::Call(number / BATCH),
        Cause::Correlation(id) => Cause::Correlation(id / BATCH),
    }
}

impl Launches {
    pub fn expect(&mut self, (Link::Is(cause) | Link::Follows(cause)): Link) {
        *self.ends_to_come.entry(batch_of(cause)).or_default() += 1;
    }

    /// Takes an end that has been drawn at `here`, and gives the arrows that it completes.
    pub fn meet(&mut self, link: Link, here: Point, mut arrow: impl FnMut(Point, Point)) {
        let (Link::Is(cause) | Link::Follows(cause)) = link;
        let batch = batch_of(cause);
        // A live log has grown since the first reading.
        let Some(to_come) = self.ends_to_come.get_mut(&batch) else { return };
        let launches = self.batches.entry(batch).or_default();
        let launch = launches.entry(cause).or_insert(Launch::AwaitedBy(Vec::new()));
        match (link, &mut *launch) {
            (Link::Follows(_), Launch::Drawn(call)) => arrow(*call, here),
            (Link::Follows(_), Launch::AwaitedBy(work)) => work.push(here),
            (Link::Is(_), Launch::AwaitedBy(work)) => {
                work.iter().for_each(|&work| arrow(here, work));
                *launch = Launch::Drawn(here);
            }
            // A driver call shares the id of the runtime call around it.
            (Link::Is(_), Launch::Drawn(_)) => {}
        }
        *to_come -= 1;
        if *to_come == 0 {
            self.ends_to_come.remove(&batch);
            self.batches.remove(&batch);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::timeline::Track;

    #[test]
    fn a_late_kernel_keeps_only_its_own_batch() {
        let pair = |id| [Link::Follows(Cause::Correlation(id)), Link::Is(Cause::Correlation(id))];
        let mut links = Vec::from_iter((0..10 * BATCH).flat_map(pair));
        links.push(Link::Follows(Cause::Correlation(3)));
        let (mut launches, mut arrows) = (Launches::default(), Vec::new());
        links.iter().for_each(|&link| launches.expect(link));
        for (time, &link) in (0..).zip(&links) {
            let here = Point { track: Track { process: 1, id: 2 }, time };
            launches.meet(link, here, |from, to| arrows.push((from.time, to.time)));
            assert!(launches.batches.len() <= 2);
        }
        assert_eq!(arrows.pop(), Some((7, 20 * BATCH)));
        assert!(arrows.into_iter().eq((0..10 * BATCH).map(|id| (2 * id + 1, 2 * id))));
        assert!(launches.batches.is_empty());
    }
}
