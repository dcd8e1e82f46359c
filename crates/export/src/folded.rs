//! Folded stacks, which flame graphs are drawn from: a line for each stack, with its microseconds.

use crate::text::steers_terminal;
use crate::timeline::{Cut, Source};
use rankscope_format::activity::{Activity, ThreadState};
use rankscope_format::definition::Thread;
use rankscope_format::event::FrameId;
use rankscope_format::ledger::Observer;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::ops::Range;

/// Returns how many lines it wrote.
pub fn write(source: &Source, cut: &Cut, file: impl Write) -> io::Result<u64> {
    let (mut out, mut written) = (BufWriter::new(file), 0);
    let ranks = source.world.ranks.iter().zip(source.histories);
    for (rank, history) in ranks.filter(|(rank, _)| cut.includes(rank.rank)) {
        let mut window = Window {
            own: rank.own_time(cut.from)..rank.own_time(cut.to),
            stacks: FxHashMap::default(),
        };
        // The totals also have what was trimmed from the log.
        let stacks = if (cut.from, cut.to) == (0, u64::MAX) {
            &history.ledger.activities.stacks
        } else {
            rank.replay(&mut window);
            &window.stacks
        };
        let mut lines = BTreeMap::<String, u128>::new();
        for (&(innermost, state), &time) in stacks {
            let stack = source.symbols.stack(&history.ledger.definitions, innermost);
            let state = (state != ThreadState::Running).then(|| format!("({})", state.name()));
            let thread = if stack.is_main { "main thread" } else { stack.thread };
            let functions = stack.functions.iter().map(|function| function.name);
            let names = [thread].into_iter().chain(functions).chain(state.as_deref());
            let names =
                names.map(|name| name.replace(|c: char| c == ';' || steers_terminal(c), "?"));
            *lines.entry(Vec::from_iter(names).join(";")).or_default() += u128::from(time);
        }
        for (line, time) in lines {
            writeln!(out, "rank {};{line} {}", rank.rank, time.div_ceil(1000))?;
            written += 1;
        }
    }
    out.flush().map(|()| written)
}

struct Window {
    own: Range<u64>,
    stacks: FxHashMap<(FrameId, ThreadState), u64>,
}

impl Observer for Window {
    const HEARS_CALLS: bool = false;

    fn activity(&mut self, _: &Thread, _: u64, activity: &Activity) {
        let Activity::StackSample(sample) = activity else { return };
        let end = sample.start.saturating_add(sample.duration).min(self.own.end);
        if let inside @ 1.. = end.saturating_sub(sample.start.max(self.own.start)) {
            let time = self.stacks.entry((sample.innermost, sample.state)).or_default();
            *time = time.saturating_add(inside);
        }
    }
}
