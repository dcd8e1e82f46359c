//! A world as processes, tracks, slices, arrows and counters, in no particular format.
//!
//! The model's stream pairs the messages, and their arrows wait as `notes` on disk. Then, rank by
//! rank, a `prepass` finds how far out of order the records are, and `painter` streams the slices
//! through a `reorder` buffer. So memory follows only the GPU work in flight, at the price of reading
//! each rank three more times.

mod arrow_ends;
mod canvas;
mod caption;
mod critical_path;
mod describe;
mod drawing;
mod extent;
mod flames;
mod gauges;
mod lanes;
mod launches;
mod nesting;
mod notes;
mod painter;
mod prepass;
mod queue;
mod regions;
mod reorder;
mod total;
mod track_group;
mod watermark;

pub use canvas::{Canvas, Counter, Point, Slice, Track, Value};

use crate::Cut;
use crate::names::RankNames;
use crate::waiting::CallWaits;
use drawing::Drawing;
use notes::{Arrival, Notebook};
use rankscope_analysis::waits::{self, PathSegment};
use rankscope_model::matching::MatchedMessage;
use rankscope_model::stream::StreamOptions;
use rankscope_model::{JobTime, Model, Rank, RankSet};
use std::collections::{BTreeMap, BTreeSet};
use std::io;

pub struct Summary {
    pub ranks: u64,
    /// Those on the ranks' tracks: warnings and the critical path do not count.
    pub slices: u64,
    pub arrows: u64,
    /// The model's, then the timeline's own.
    pub warnings: Vec<String>,
}

pub fn draw(model: &Model, cut: &Cut, canvas: impl Canvas) -> io::Result<Summary> {
    let (ranks, (mut arrows, call_waits, path)) =
        (cut.ranks_of(model), arrows_and_waits(model, cut)?);
    let mut call_waits = (!model.world.is_dump()).then(|| call_waits.read(&ranks)).transpose()?;
    // Viewers keep process 0 for the idle task.
    let process_of = |rank: &Rank| rank.id.0 + 1;
    let own_process = ranks.last().map_or(0, |last| process_of(last)) + 1;
    let mut drawing = Drawing::new(canvas, own_process + 1);
    let mut shortfalls = BTreeMap::<_, Vec<_>>::new();

    for &rank in &ranks {
        let identity = &rank.log.identity;
        let name = &format!("rank {} ({})", rank.id, identity.host);
        let pid = identity.known_pid().map(|pid| format!(", pid {pid}")).unwrap_or_default();
        drawing.begin_process(process_of(rank), name, &format!("{}{pid}", identity.program));
        let names = RankNames::new(model, rank);
        for shortfall in
            painter::paint(&mut drawing, &names, &mut arrows, call_waits.as_mut(), cut)?
        {
            shortfalls.entry(shortfall).or_default().push(rank.id);
        }
        drawing.canvas.flush()?;
    }

    let mut warnings = model.warnings.clone();
    warnings.extend(shortfalls.into_iter().map(|(shortfall, ranks)| {
        format!("messages of {} {}", RankSet::from_iter(ranks).describe(), shortfall.text())
    }));
    warnings.extend(clock_warning(model, &ranks));
    if let backward @ 1.. = drawing.backward_launches {
        warnings.push(format!(
            "{backward} of the launches have no arrow, because the GPU's tracer timed the work before its call"
        ));
    }
    let Drawing { slices, arrows, .. } = drawing;
    if model.ranks.len() > 1 {
        critical_path::draw(&mut drawing, own_process + 1, model, &path, cut);
    }
    draw_warnings(&mut drawing, own_process, &warnings, cut.from.0);
    drawing.canvas.finish()?;
    Ok(Summary { ranks: ranks.len() as u64, slices, arrows, warnings })
}

/// One run of the stream gives the messages' arrows, the calls' waits and the critical path.
fn arrows_and_waits<'a>(
    model: &'a Model,
    cut: &Cut,
) -> io::Result<(notes::Reader, CallWaits<'a>, Vec<PathSegment<JobTime>>)> {
    let (mut notebook, mut arrow) = (Notebook::default(), 0);
    let mut note = |MatchedMessage { send, receive }| {
        let groups = &model.global_defs().groups;
        let [sender, receiver] = [send, receive].map(|end| groups[end.group as usize].rank);
        let [sent, completed] = [send, receive].map(|end| model.suspensions.job_time(end.time));
        if cut.includes(sender)
            && cut.includes(receiver)
            && cut.from <= sent
            && sent.max(completed) <= cut.to
        {
            arrow += 1;
            notebook.departure(sender, send.call, arrow);
            let arrival = Arrival { arrow, sent: sent.0, completed: completed.0 };
            notebook.arrival(receiver, receive.call, arrival);
        }
    };
    let stream = model.stream(|_| (), StreamOptions { work: None, on_message: Some(&mut note) });
    let options = waits::Options { path_from: Some(cut.from), ..Default::default() };
    let (call_waits, path) = CallWaits::of(model, cut, stream, options)?;
    Ok((notebook.read()?, call_waits, path))
}

fn clock_warning(model: &Model, ranks: &[&Rank]) -> Option<String> {
    let is_bounded = |rank: &&Rank| model.clocks.error_ns(ranks[0], rank).is_some();
    let hosts = BTreeSet::from_iter(ranks.iter().map(|rank| &rank.log.identity.host)).len();
    (hosts > 1 && !ranks.iter().all(is_bounded)).then(|| {
        format!(
            "the ranks are on {hosts} hosts, some of which are aligned only as well as their real-time clocks agree"
        )
    })
}

/// Stacks them over the whole timeline, where nobody can miss them.
fn draw_warnings(drawing: &mut Drawing<impl Canvas>, process: u32, warnings: &[String], from: u64) {
    if !warnings.is_empty() {
        drawing.begin_process(process, "warnings", "rankscope");
    }
    for warning in warnings {
        let slice = Slice::new(warning, "warning", Vec::new()).during(from, drawing.end);
        drawing.draw_track("warning", [slice]);
    }
}
