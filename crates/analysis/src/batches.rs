//! A channel between two threads, for items that are too small and too many to send one by one.

use std::sync::mpsc::{self, Receiver, Sender, SyncSender};

/// Where threads share a core, each should have time to use what it has brought into the cache.
const BATCH: usize = if cfg!(test) { 4 } else { 1 << 14 };
const UNDER_WAY: usize = 4;

/// Dropping it sends the rest.
pub struct BatchSender<T> {
    is_wanted: bool,
    batch: Vec<T>,
    full: SyncSender<Vec<T>>,
    emptied: Receiver<Vec<T>>,
}

pub struct BatchReceiver<T> {
    full: Receiver<Vec<T>>,
    emptied: Sender<Vec<T>>,
}

/// Unless its items are wanted, it drops them.
pub fn channel<T>(is_wanted: bool) -> (BatchSender<T>, BatchReceiver<T>) {
    let ((send, receive), (hand_back, take_back)) =
        (mpsc::sync_channel(UNDER_WAY), mpsc::channel());
    (
        BatchSender { is_wanted, batch: Vec::new(), full: send, emptied: take_back },
        BatchReceiver { full: receive, emptied: hand_back },
    )
}

impl<T> BatchSender<T> {
    #[inline(always)]
    pub fn send(&mut self, item: T) {
        if !self.is_wanted {
            return;
        }
        self.batch.push(item);
        if self.batch.len() == BATCH {
            self.flush();
        }
    }

    #[cold]
    fn flush(&mut self) {
        let next = self.emptied.try_recv().unwrap_or_default();
        // The receiver is gone only if it has panicked, and joining its thread reports that.
        let _ = self.full.send(std::mem::replace(&mut self.batch, next));
    }
}

impl<T> Drop for BatchSender<T> {
    fn drop(&mut self) {
        self.flush();
    }
}

impl<T> BatchReceiver<T> {
    /// Returns once the sender has been dropped.
    #[inline(always)]
    pub fn for_each(self, mut take: impl FnMut(T)) {
        for mut batch in self.full {
            batch.drain(..).for_each(&mut take);
            let _ = self.emptied.send(batch);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_items_arrive_in_order() {
        for count in [0, 1, BATCH, 10 * BATCH * UNDER_WAY + 1] {
            let ((mut sender, receiver), mut received) = (channel(true), Vec::new());
            std::thread::spawn(move || (0..count).for_each(|item| sender.send(item)));
            receiver.for_each(|item| received.push(item));
            assert_eq!(received, Vec::from_iter(0..count));
        }
    }
}
