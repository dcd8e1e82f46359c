//! Folded stacks, which flame graphs are drawn from: a line for each stack, with its microseconds.

use crate::Cut;
use crate::text::steers_terminal;
use rankscope_format::activity::{Activity, ThreadState};
use rankscope_format::definition::Thread;
use rankscope_format::event::FrameId;
use rankscope_format::time::LocalTime;
use rankscope_ledger::Observer;
use rankscope_model::Model;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::ops::Range;

/// Returns how many lines it wrote.
pub fn write(model: &Model, cut: &Cut, file: impl Write) -> io::Result<u64> {
    let (mut out, mut written) = (BufWriter::new(file), 0);
    for rank in cut.ranks_of(model) {
        let own = rank.local_time(cut.from)..rank.local_time(cut.to);
        let mut window = Window { own, stacks: FxHashMap::default() };
        // The totals also have what was trimmed from the log.
        let stacks = if (cut.from, cut.to) == (Cut::ALL.from, Cut::ALL.to) {
            &rank.ledger.activities.stacks
        } else {
            rank.log.read(&mut window);
            &window.stacks
        };
        let mut lines = BTreeMap::<String, u128>::new();
        for (&(innermost, state), &time) in stacks {
            let stack = model.symbols.stack(rank.definitions(), innermost);
            let state = (state != ThreadState::Running).then(|| format!("({})", state.name()));
            let thread = if stack.is_main { "main thread" } else { stack.thread };
            let functions = stack.functions.iter().map(|function| function.name);
            let names = [thread].into_iter().chain(functions).chain(state.as_deref());
            let names =
                names.map(|name| name.replace(|c: char| c == ';' || steers_terminal(c), "?"));
            *lines.entry(Vec::from_iter(names).join(";")).or_default() += u128::from(time);
        }
        for (line, time) in lines {
            writeln!(out, "rank {};{line} {}", rank.id, time.div_ceil(1000))?;
            written += 1;
        }
    }
    out.flush().map(|()| written)
}

struct Window {
    own: Range<LocalTime>,
    stacks: FxHashMap<(FrameId, ThreadState), u64>,
}

impl Observer for Window {
    fn wants_calls(&self) -> bool {
        false
    }

    fn activity(&mut self, _: &Thread, _: LocalTime, activity: &Activity) {
        let Activity::StackSample(sample) = activity else { return };
        let end = (sample.start + sample.duration).min(self.own.end);
        if let inside @ 1.. = end.since(sample.start.max(self.own.start)) {
            let time = self.stacks.entry((sample.innermost, sample.state)).or_default();
            *time = time.saturating_add(inside);
        }
    }
}
