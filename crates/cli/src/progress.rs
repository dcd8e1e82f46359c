//! Shows on a terminal how far a long piece of reading has got.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError::Timeout};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use rankscope_export::Cut;
use rankscope_model::Model;
use rankscope_trace::{RankLog, bytes_read};

/// Anything quicker than this shows nothing.
const QUIET: Duration = Duration::from_millis(700);
const REFRESH: Duration = Duration::from_millis(200);

pub struct Progress {
    doing: &'static str,
    /// How many bytes are to be read. None if there is no terminal to show it on.
    total: Option<u64>,
}

impl Progress {
    /// For work that reads each of `logs` about `passes` times.
    pub fn new<'a>(
        doing: &'static str,
        logs: impl IntoIterator<Item = &'a RankLog>,
        passes: u64,
    ) -> Self {
        let total = || passes * logs.into_iter().map(RankLog::log_bytes).sum::<u64>();
        Self { doing, total: io::stderr().is_terminal().then(total) }
    }

    /// The same, for the logs of the ranks in `cut`.
    pub fn of(doing: &'static str, model: &Model, cut: &Cut, passes: u64) -> Self {
        Self::new(doing, cut.ranks_of(model).into_iter().map(|rank| &rank.log), passes)
    }

    pub fn during<T>(self, work: impl FnOnce() -> T) -> T {
        let Self { doing, total: Some(total) } = self else { return work() };
        let (before, (working, done)) = (bytes_read(), mpsc::channel::<()>());
        let show = move || {
            if done.recv_timeout(QUIET) != Err(Timeout) {
                return;
            }
            let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}% {elapsed}");
            let bar =
                ProgressBar::new(total).with_style(style.expect("it is valid")).with_message(doing);
            while done.recv_timeout(REFRESH) == Err(Timeout) {
                bar.set_position((bytes_read() - before).min(total - total / 100));
                bar.tick();
            }
            bar.finish_and_clear();
        };
        thread::scope(|scope| {
            let _working = working;
            scope.spawn(show);
            work()
        })
    }
}
