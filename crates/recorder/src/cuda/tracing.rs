//! The thread that takes CUPTI's records, so that the job's threads need not.

use super::Session;
use super::converter::CuptiConverter;
use crate::background;
use crate::gpu::{FLUSH_PERIOD, STOP_TIMEOUT, note_unwritten};
use crate::process::lock;
use rankscope_vendor::nvidia::cupti::{Reader, Tracer};
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, TryRecvError, channel};
use std::thread::{self, Thread};
use std::time::Instant;

pub struct Tracing {
    pub tracer: Tracer,
    thread: Thread,
    stop: Sender<()>,
    /// Nothing is sent: it disconnects when the thread ends.
    ended: Mutex<Receiver<()>>,
}

impl Tracing {
    pub fn start(session: &'static Session) -> Result<Self, Box<dyn Error>> {
        let tracer = Tracer::start(&session.cupti)?;
        let ((stop, stopped), (alive, ended)) = (channel(), channel());
        let its_tracer = tracer.clone();
        let run = move || {
            let _alive = alive;
            let _ = catch_unwind(AssertUnwindSafe(|| run(session, &its_tracer, &stopped)));
        };
        let thread = background::spawn("rankscope-gpu", run).inspect_err(|_| tracer.stop())?;
        Ok(Self { tracer, thread, stop, ended: Mutex::new(ended) })
    }

    pub fn stop(&self) {
        self.tracer.stop();
        let _ = self.stop.send(());
        self.thread.unpark();
        let ended = lock(&self.ended).recv_timeout(STOP_TIMEOUT);
        if ended == Err(RecvTimeoutError::Timeout) {
            self.tracer.abandon();
            note_unwritten();
        }
    }
}

fn run(session: &Session, tracer: &Tracer, stopped: &Receiver<()>) {
    let (mut reader, mut converter) = (Reader::new(tracer), CuptiConverter::new(session, tracer));
    reader.wake_this_thread();
    let mut next_flush = Instant::now() + FLUSH_PERIOD;
    loop {
        thread::park_timeout(next_flush.saturating_duration_since(Instant::now()));
        let mut is_last = stopped.try_recv() != Err(TryRecvError::Empty);
        converter.set_clock();
        if is_last || Instant::now() < next_flush {
            reader.read_returned(&mut |record| converter.write(record));
        } else {
            next_flush = Instant::now() + FLUSH_PERIOD;
            reader.read_finished(&mut |record| converter.write(record));
            is_last = background::are_last_threads();
        }
        converter.declare_losses(reader.dropped());
        if is_last {
            return;
        }
    }
}
