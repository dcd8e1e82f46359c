//! Decides, launch by launch, whether to measure.

use super::context::ContextState;
use super::gate::{Exclusive, Gate, Pass};
use super::kernels::{Kernel, Kernels};
use super::missed::{Missed, Reason};
use super::session::{self, CounterSession, Dispatch};
use super::times::Times;
use crate::cuda::Session;
use crate::process::{Process, lock};
use rankscope_format::clock::now;
use rankscope_format::settings;
use rankscope_format::time::LocalTime;
use rankscope_vendor::filter::Dispatches;
use rankscope_vendor::nvidia::counters::{Profiler, Stream, Streams, Work, explain, is_busy};
use rankscope_vendor::nvidia::driver::{Context, Driver};
use rankscope_vendor::{Error, Result};
use rustc_hash::FxHashMap;
use std::env;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// How long a launch waits for its context to fall idle.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long one thread waits for another to prepare the profiler, or to end a measurement.
const GATE_TIMEOUT: Duration = Duration::from_secs(10);
/// Asking for counters that another process holds takes tens of milliseconds.
const MAX_REFUSALS: u32 = 3;

pub struct Collector {
    driver: Driver,
    profiler: Profiler,
    pub streams: Streams,
    list: String,
    range: Dispatches,
    pub kernels: Kernels,
    pub times: Times,
    dispatches: AtomicU64,
    /// How many of those in the range have been started or missed.
    decided: AtomicU64,
    is_closed: AtomicBool,
    contexts: Mutex<FxHashMap<Context, Arc<ContextState>>>,
    /// Shut while the profiler is prepared. That loads libraries, so it cannot be under a lock.
    preparing: Arc<Gate>,
    missed: Missed,
}

/// A call of the driver that adds work to a stream.
pub struct Submission {
    pub context: Context,
    pub stream: Stream,
    pub work: Work,
    pub kernel: Option<Arc<Kernel>>,
    pub correlation: u64,
}

/// What is left to do when that call returns.
pub struct Open {
    state: Arc<ContextState>,
    after_call: AfterCall,
}

enum AfterCall {
    Read { _shut: Exclusive, dispatch: Dispatch, since: LocalTime },
    Mark { _pass: Pass, stream: Stream, communicates: bool },
    CountCapture { _pass: Pass, stream: Stream, was_capturing: bool },
    Nothing { _pass: Pass },
}

pub fn note_failure(error: &Error) {
    let (cause, fix) = explain(error);
    let fix = fix.map(|fix| format!("; try: {fix}")).unwrap_or_default();
    Process::get().note(format!("hardware counters could not be read: {cause}{fix}"));
}

impl Collector {
    pub fn new(cuda: &Session, list: String) -> Result<Self> {
        let setting = |name| env::var(name).unwrap_or_default();
        Ok(Self {
            driver: cuda.driver.clone(),
            profiler: Profiler::bind(&cuda.cupti)?,
            streams: Streams::bind(&cuda.driver)?,
            list,
            range: setting(settings::COUNTER_DISPATCHES).parse().unwrap_or_default(),
            kernels: Kernels::new(&setting(settings::COUNTER_KERNELS)),
            times: Times::default(),
            dispatches: AtomicU64::new(0),
            decided: AtomicU64::new(0),
            is_closed: AtomicBool::new(false),
            contexts: Mutex::default(),
            preparing: Arc::default(),
            missed: Missed::default(),
        })
    }

    pub fn before(&self, call: Submission) -> Open {
        let state = lock(&self.contexts).entry(call.context).or_default().clone();
        let after_call = self.decide(&state, call);
        Open { state, after_call }
    }

    fn decide(&self, state: &ContextState, call: Submission) -> AfterCall {
        let (stream, is_capturing) = (call.stream, self.streams.is_capturing(call.stream));
        if matches!(call.work, Work::BeginCapture | Work::EndCapture) {
            let _pass = state.gate.pass();
            return AfterCall::CountCapture { _pass, stream, was_capturing: is_capturing };
        }
        if is_capturing {
            return AfterCall::Nothing { _pass: state.gate.pass() };
        }
        let is_over = self.is_over();
        let is_in_range = || self.dispatches.load(Relaxed) <= *self.range.0.end();
        match call.kernel.as_deref().filter(|kernel| kernel.is_wanted) {
            _ if is_over && call.work == Work::Kernel && !state.is_retired() => {
                state.give_back(&self.streams, Instant::now());
            }
            _ if is_over => {}
            Some(kernel) if !kernel.communicates => {
                let number = self.dispatches.fetch_add(1, Relaxed);
                let dispatch =
                    Dispatch { kernel: kernel.name, number, correlation: call.correlation };
                if self.range.0.contains(&number) {
                    let started = self.start(state, &call, dispatch);
                    self.decided.fetch_add(1, Relaxed);
                    match started {
                        Ok(after_call) => return after_call,
                        Err(reason) => self.missed.add(reason),
                    }
                }
            }
            Some(_) if is_in_range() => self.missed.add(Reason::Communicates),
            None if call.work == Work::Graph && is_in_range() => self.missed.add(Reason::Graph),
            _ => {}
        }
        let communicates = call.kernel.is_some_and(|kernel| kernel.communicates);
        AfterCall::Mark { _pass: state.gate.pass(), stream, communicates }
    }

    /// Whether no further measurement will begin.
    fn is_over(&self) -> bool {
        let range = &self.range.0;
        self.is_closed.load(Relaxed) || self.decided.load(Relaxed) > range.end() - range.start()
    }

    fn start(
        &self,
        state: &ContextState,
        call: &Submission,
        dispatch: Dispatch,
    ) -> std::result::Result<AfterCall, Reason> {
        let is_usable = || if state.is_retired() { Err(Reason::Failed) } else { Ok(()) };
        is_usable()?;
        let alone = || {
            let idle = state.when_idle(&self.streams, call.stream, Instant::now() + IDLE_TIMEOUT);
            let shut = idle.map_err(Reason::Behind)?;
            // Since its retirement, its work has not been marked.
            is_usable().map(|()| shut)
        };
        let mut _shut = alone()?;
        if lock(&state.session).is_none() {
            _shut.end_after(Instant::now() + GATE_TIMEOUT, || match self.prepare(call.context) {
                Ok(Some(session)) => *lock(&state.session) = Some(session),
                failed => {
                    failed.err().inspect(note_failure);
                    state.retire();
                }
            });
            _shut = alone()?;
        }

        let mut session = lock(&state.session);
        match session.as_mut().map(|session| session.start(dispatch.kernel)) {
            Some(Ok(())) => {
                self.times.expect(dispatch.correlation);
                return Ok(AfterCall::Read { _shut, dispatch, since: now() });
            }
            Some(Err(error)) => {
                note_failure(&error);
                if !is_busy(&error) || state.refusals.fetch_add(1, Relaxed) + 1 >= MAX_REFUSALS {
                    state.retire();
                }
            }
            None => state.retire(),
        }
        Err(Reason::Failed)
    }

    /// None if this GPU can read none of the counters.
    fn prepare(&self, context: Context) -> Result<Option<CounterSession>> {
        let _alone = self.preparing.shut(Instant::now() + GATE_TIMEOUT);
        self.profiler.initialise()?;
        let device = self.driver.current_device().unwrap_or_default();
        let plan = session::plan(&self.profiler, &self.profiler.chip(device)?, &self.list)?;
        Ok((!plan.groups.is_empty())
            .then(|| CounterSession::new(&self.profiler, context, device, plan)))
    }

    pub fn after(&self, Open { state, after_call }: Open, succeeded: bool) {
        match after_call {
            AfterCall::Read { dispatch, since, .. } => self.read(&state, dispatch, since),
            AfterCall::Mark { stream, communicates, .. } if succeeded && !state.is_retired() => {
                let marked = lock(&state.pending).mark(&self.streams, stream, communicates);
                if let Err(error) = marked {
                    state.retire();
                    note_failure(&error);
                }
            }
            AfterCall::CountCapture { stream, was_capturing, .. } => {
                let change = self.streams.is_capturing(stream) as isize - was_capturing as isize;
                let mut pending = lock(&state.pending);
                pending.captures = pending.captures.saturating_add_signed(change);
            }
            _ => {}
        }
    }

    fn read(&self, state: &ContextState, dispatch: Dispatch, since: LocalTime) {
        let launch = since..now();
        let mut session = lock(&state.session);
        let Some(session) = session.as_mut() else { return };
        let read = session.stop(dispatch).unwrap_or_else(|error| {
            session.release();
            state.retire();
            note_failure(&error);
            None
        });
        if read.is_none() {
            self.missed.add(Reason::Failed);
        }
        self.times.measured(dispatch, launch, read.unwrap_or_default());
        if self.is_over() {
            session.release();
            state.retire();
        }
    }

    /// The driver is about to wait for the context's work itself.
    pub fn context_ending(&self, context: Context) {
        let Some(state) = lock(&self.contexts).remove(&context) else { return };
        state.retire();
        lock(&state.session).as_mut().map(CounterSession::release);
    }

    /// Returns false if a kernel is still being measured.
    pub fn close(&self) -> bool {
        self.is_closed.store(true, Relaxed);
        let contexts = Vec::from_iter(lock(&self.contexts).values().cloned());
        let deadline = Instant::now() + IDLE_TIMEOUT;
        for state in &contexts {
            self.streams.with_relaxed_capture(|| state.close(&self.streams, deadline));
        }
        let deadline = Instant::now() + GATE_TIMEOUT;
        let is_quiet = contexts.iter().all(|state| state.gate.opens_by(deadline));
        self.missed.report();
        let (seen, first) = (self.dispatches.load(Relaxed), *self.range.0.start());
        if seen <= first && !self.kernels.is_empty() {
            Process::get().note(format!(
                "no counters were read: they begin at dispatch {first}, and {seen} passed the \
                 kernel filter"
            ));
        }
        is_quiet
    }
}
