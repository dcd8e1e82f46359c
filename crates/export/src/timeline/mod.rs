//! A world as processes, tracks, slices, arrows and counters, in no particular format.
//!
//! `survey` pairs the messages, and leaves `notes` on disk. Then, rank by rank, `forecast` finds how
//! far out of order the records are, and `painter` streams the slices onto `shelves`. So memory
//! follows only the GPU work in flight, at the price of reading each rank four times.

mod canvas;
mod caption;
mod critical_path;
mod describe;
mod flames;
mod forecast;
mod gauges;
mod horizon;
mod landing;
mod lanes;
mod launches;
mod nesting;
mod notes;
mod outline;
mod painter;
mod pairing;
mod queue;
mod regions;
mod sheet;
mod shelf;
mod shelves;
mod sorter;
mod survey;
mod total;

pub use canvas::{Arguments, Canvas, Cause, Counter, Link, Point, Process, Slice, Track, Value};

pub(crate) use describe::{CommNumbers, number_comms};

use describe::Describer;
use rankscope_analysis::RankSet;
use rankscope_trace::{History, Membership, Rank, Symbols, World};
use sheet::Sheet;
use std::collections::BTreeSet;
use std::io;
use survey::Survey;

pub struct Source<'a> {
    pub world: &'a World,
    /// One for each of the world's ranks.
    pub histories: &'a [History],
    pub membership: &'a Membership,
    pub symbols: &'a Symbols,
    pub warnings: &'a [String],
}

/// The part of a world to show. A slice that reaches into `from..=to` is shown whole.
pub struct Cut {
    /// None is all of them.
    pub ranks: Option<RankSet>,
    pub from: u64,
    pub to: u64,
}

impl Cut {
    pub const ALL: Self = Self { ranks: None, from: 0, to: u64::MAX };

    pub fn includes(&self, rank: u32) -> bool {
        self.ranks.as_ref().is_none_or(|ranks| ranks.contains(rank))
    }

    pub(crate) fn shows(&self, begin: u64, end: u64) -> bool {
        self.from <= end.max(begin) && begin <= self.to
    }
}

pub struct Summary {
    pub ranks: u64,
    /// Those on the ranks' tracks: warnings and the critical path do not count.
    pub slices: u64,
    pub arrows: u64,
    /// The source's, then the timeline's own.
    pub warnings: Vec<String>,
}

pub fn draw(source: &Source, cut: &Cut, canvas: &mut impl Canvas) -> io::Result<Summary> {
    let ranks: Vec<_> = source.world.ranks.iter().filter(|rank| cut.includes(rank.rank)).collect();
    // Not on rayon's threads: finding the path blocks its own thread until they have read the logs.
    let (survey, path) = std::thread::scope(|scope| {
        let survey = scope.spawn(|| Survey::of(source, cut));
        let path = critical_path::find(source, cut);
        (survey.join().unwrap_or_else(|bug| std::panic::resume_unwind(bug)), path)
    });
    let mut survey = survey?;
    let comm_numbers = number_comms(source);
    // Viewers keep process 0 for the idle task.
    let process_of = |rank: u32| rank + 1;
    let own_process = ranks.last().map_or(0, |last| process_of(last.rank)) + 1;
    let mut sheet = Sheet::new(canvas, own_process + 1);

    let histories = source.world.ranks.iter().zip(source.histories);
    let histories = histories.filter(|(rank, _)| cut.includes(rank.rank));
    for (surveyed, (_, history)) in survey.ranks.into_iter().zip(histories) {
        let (rank, identity) = (surveyed.rank.rank, &surveyed.rank.identity);
        let name = &format!("rank {rank} ({})", identity.host);
        let pid = identity.known_pid().map(|pid| format!(", pid {pid}")).unwrap_or_default();
        let label = &format!("{}{pid}", identity.program);
        sheet.canvas.process(&Process { id: process_of(rank), name, label });
        let describer = Describer::new(source, &surveyed, &comm_numbers);
        painter::paint(
            &mut sheet,
            process_of(rank),
            &surveyed,
            history,
            &describer,
            &mut survey.notes,
            cut,
        );
        survey.notes.end_rank()?;
        sheet.canvas.flush()?;
    }

    let mut warnings = [source.warnings, &survey.warnings].concat();
    warnings.extend(clock_warning(source.world, &ranks));
    warnings.extend(launch_warning(sheet.backward_launches));
    let summary =
        Summary { ranks: ranks.len() as u64, slices: sheet.slices, arrows: sheet.arrows, warnings };
    path.inspect(|path| critical_path::draw(&mut sheet, own_process + 1, path, cut));
    draw_warnings(&mut sheet, own_process, &summary.warnings, cut.from);
    canvas.finish()?;
    Ok(summary)
}

fn clock_warning(world: &World, ranks: &[&Rank]) -> Option<String> {
    let is_bounded = |rank: &&Rank| world.clock_error_ns(ranks[0], rank).is_some();
    let hosts = BTreeSet::from_iter(ranks.iter().map(|rank| &rank.identity.host)).len();
    (hosts > 1 && !ranks.iter().all(is_bounded)).then(|| {
        format!(
            "the ranks are on {hosts} hosts, some of which are aligned only as well as their real-time clocks agree"
        )
    })
}

fn launch_warning(backward: u64) -> Option<String> {
    (backward > 0).then(|| {
        format!(
            "{backward} of the launches have no arrow, because the GPU's tracer timed the work before its call"
        )
    })
}

/// Stacks them over the whole timeline, where nobody can miss them.
fn draw_warnings(sheet: &mut Sheet<impl Canvas>, process: u32, warnings: &[String], from: u64) {
    if !warnings.is_empty() {
        sheet.canvas.process(&Process { id: process, name: "warnings", label: "rankscope" });
    }
    for warning in warnings {
        let slice = Slice {
            name: warning.into(),
            category: "warning",
            begin: from,
            end: sheet.end,
            ..Slice::default()
        };
        sheet.draw_track(process, "warning", vec![slice]);
    }
}
