//! Who holds the recording paused. The hooks go on regardless: see the ledger's own `Pauses`.

use crate::log::Log;
use crate::process::lock;
use crate::{lifecycle, thread};
use rankscope_format::activity::{Activity, Paused, Resumed};
use rankscope_format::settings;
use rankscope_format::time::{LocalTime, Ticks};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

#[derive(Default)]
pub struct Pauses {
    holds: Mutex<Holds>,
    is_on: AtomicBool,
}

#[derive(Clone, Copy, Default)]
struct Holds {
    counted: u64,
    /// By [`Switch`].
    switches: [bool; 2],
    window: Window,
}

/// These pause and resume however often they were told to before.
#[derive(Clone, Copy)]
pub enum Switch {
    Pcontrol,
    Roctx,
}

#[derive(Clone, Copy)]
pub enum Change {
    Pause,
    Resume,
    Set(Switch, bool),
}

/// Where the process is in the window of `--delay` and `--duration`.
#[derive(Clone, Copy, PartialEq)]
enum Window {
    Before { opens: LocalTime, closes: LocalTime },
    Within { closes: LocalTime },
    After,
}

impl Default for Window {
    fn default() -> Self {
        Self::Within { closes: LocalTime::MAX }
    }
}

impl Holds {
    fn state(self) -> Activity {
        let is_held = self.counted > 0 || self.switches.contains(&true);
        match self.window {
            Window::Within { .. } if !is_held => Resumed {}.into(),
            window => Paused { is_final: window == Window::After }.into(),
        }
    }
}

impl Pauses {
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Before anything else is written to the log.
    pub fn set_window(&self, log: &Log, started: Ticks) {
        let setting = |name| {
            let duration = humantime::parse_duration(&std::env::var(name).ok()?).ok()?;
            Some(duration.as_nanos().try_into().unwrap_or(u64::MAX))
        };
        let delay = setting(settings::DELAY).unwrap_or(0);
        let opens = lifecycle::started().time + delay;
        let closes = opens + setting(settings::DURATION).unwrap_or(u64::MAX);
        let window =
            if delay > 0 { Window::Before { opens, closes } } else { Window::Within { closes } };
        self.update(log, Some(started), |holds| holds.window = window);
    }

    /// Passes the window's edge if that is due. Returns how long it is until the next.
    pub fn update_window(&self, log: &Log, now: LocalTime) -> Duration {
        self.update(log, None, |holds| {
            if let Window::Before { opens, closes } = holds.window
                && now >= opens
            {
                holds.window = Window::Within { closes };
            }
            if matches!(holds.window, Window::Within { closes } if now >= closes) {
                holds.window = Window::After;
            }
            match holds.window {
                Window::Before { opens: edge, .. } | Window::Within { closes: edge } => {
                    Duration::from_nanos(edge.since(now))
                }
                Window::After => Duration::MAX,
            }
        })
    }

    fn update<T>(
        &self,
        log: &Log,
        ticks: Option<Ticks>,
        change: impl FnOnce(&mut Holds) -> T,
    ) -> T {
        let mut holds = lock(&self.holds);
        let (before, outcome) = (holds.state(), change(&mut holds));
        if holds.state() != before {
            self.is_on.store(matches!(holds.state(), Activity::Paused(_)), Relaxed);
            log.announce(ticks, holds.state());
        }
        outcome
    }
}

pub fn change(state: &mut thread::State, change: Change) -> Option<()> {
    let process = state.process;
    state.lane()?.end_polling();
    let is_balanced = process.pauses.update(process.log()?, None, |holds| {
        match change {
            Change::Resume if holds.counted == 0 => return false,
            Change::Resume => holds.counted -= 1,
            Change::Pause => holds.counted += 1,
            Change::Set(switch, is_on) => holds.switches[switch as usize] = is_on,
        }
        true
    });
    if !is_balanced {
        process.note("it resumed the recording more often than it paused it".into());
    }
    Some(())
}
