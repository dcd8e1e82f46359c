//! The thread that has the SDK deliver its records in good time, so that a kill loses few.

use crate::background;
use crate::gpu::{FLUSH_PERIOD, STOP_TIMEOUT, note_unwritten};
use crate::process::lock;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError::Timeout, Sender, channel};

pub struct Flusher {
    flush: fn(),
    stop: Sender<()>,
    /// Nothing is sent: it disconnects when the thread ends.
    ended: Mutex<Receiver<()>>,
}

impl Flusher {
    pub fn start(flush: fn()) -> Self {
        let ((stop, stopped), (alive, ended)) = (channel(), channel::<()>());
        // Without the thread, records still come whenever the SDK's buffer is half full.
        let _ = background::spawn("rankscope-gpu", move || {
            let _alive = alive;
            while stopped.recv_timeout(FLUSH_PERIOD) == Err(Timeout)
                && !background::are_last_threads()
            {
                let _ = catch_unwind(flush);
            }
        });
        Self { flush, stop, ended: Mutex::new(ended) }
    }

    /// The thread must be gone before the SDK is: that aborts on a flush that comes too late.
    pub fn finish(&self) {
        let _ = self.stop.send(());
        match lock(&self.ended).recv_timeout(STOP_TIMEOUT) {
            Err(Timeout) => note_unwritten(),
            _ => (self.flush)(),
        }
    }
}
