//! Shows on a terminal how far a long piece of reading has got.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError::Timeout};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use rankscope_trace::{Rank, bytes_played};

/// Anything quicker than this shows nothing.
const QUIET: Duration = Duration::from_millis(700);
const REFRESH: Duration = Duration::from_millis(200);

/// `work` reads each of `ranks` about `passes` times.
pub fn during<'a, T>(
    doing: &'static str,
    ranks: impl IntoIterator<Item = &'a Rank> + Send,
    passes: u64,
    work: impl FnOnce() -> T,
) -> T {
    if !io::stderr().is_terminal() {
        return work();
    }
    let (before, (working, done)) = (bytes_played(), mpsc::channel::<()>());
    let show = move || {
        if done.recv_timeout(QUIET) != Err(Timeout) {
            return;
        }
        let total = passes * ranks.into_iter().map(Rank::log_bytes).sum::<u64>();
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}% {elapsed}");
        let bar =
            ProgressBar::new(total).with_style(style.expect("it is valid")).with_message(doing);
        while done.recv_timeout(REFRESH) == Err(Timeout) {
            bar.set_position((bytes_played() - before).min(total - total / 100));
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
