//! A tool that prints each rank's slowest call, with its arguments and the step that it was in:
//!
//!     cargo build --release --package slowest
//!     rankscope run --tool target/release/libslowest.so -- mpirun -n 2 ./solver

#![forbid(unsafe_code)]

use rankscope_sdk::tool::{self, Domain, Phase, Setup, Tool};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

struct Slowest(Arc<Mutex<(u64, String)>>);

impl Tool for Slowest {
    fn initialize(setup: &Setup) -> tool::Result<Self> {
        static STEPS: AtomicU64 = AtomicU64::new(0);
        let steps = setup.context().select(Domain::ANNOTATION, &["step"]).on_call(|call, _| {
            STEPS.fetch_add((call.phase() == Phase::Enter).into(), Relaxed);
        });
        steps.build()?.start();

        let slowest = Arc::new(Mutex::new((0, String::new())));
        let shared = slowest.clone();
        let calls = setup.context().select(Domain::MPI, &[]).select(Domain::CCL, &[]);
        let calls = calls.external_ids(|_| STEPS.load(Relaxed)).on_call(move |call, start| {
            if call.phase() == Phase::Enter {
                return *start = tool::now_ns();
            }
            let (time, mut slowest) = (tool::now_ns() - *start, shared.lock().unwrap());
            if time > slowest.0 && call.external() > 0 {
                let arguments =
                    call.texts().into_iter().map(|(name, text)| format!("{name}={text}"));
                let (name, step) = (call.name().to_string_lossy(), call.external() - 1);
                *slowest = (
                    time,
                    format!("{name}({}) in step {step}", Vec::from_iter(arguments).join(", ")),
                );
            }
        });
        calls.build()?.start();
        Ok(Self(slowest))
    }

    fn finalize(&self) {
        if let (Some(rank), (time @ 1.., call)) = (tool::rank(), &*self.0.lock().unwrap()) {
            println!("rank {rank}: {call} took {} us", time / 1000);
        }
    }
}

rankscope_sdk::tool!(Slowest);
