//! The thread that takes CUPTI's records, so that the job's threads need not.

use super::Session;
use super::converter::CuptiConverter;
use crate::background;
use crate::gpu::{FLUSH_PERIOD, Flusher, note_unwritten};
use rankscope_vendor::nvidia::cupti::{Reader, Scope, Tracer};
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, TryRecvError};
use std::thread;
use std::time::Instant;

pub struct Tracing {
    pub tracer: Tracer,
    flusher: Flusher,
}

impl Tracing {
    pub fn start(session: &'static Session, scope: Scope) -> Result<Self, Box<dyn Error>> {
        let tracer = Tracer::start(&session.cupti, scope)?;
        let its_tracer = tracer.clone();
        let flusher = Flusher::start(move |stopped| {
            let _ = catch_unwind(AssertUnwindSafe(|| run(session, &its_tracer, stopped)));
        });
        Ok(Self { flusher: flusher.inspect_err(|_| tracer.stop())?, tracer })
    }

    pub fn stop(&self) {
        self.tracer.stop();
        if !self.flusher.stop() {
            self.tracer.abandon();
            note_unwritten();
        }
    }
}

fn run(session: &Session, tracer: &Tracer, stopped: &Receiver<()>) {
    let (mut reader, mut converter) = (Reader::new(tracer), CuptiConverter::new(session, tracer));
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
