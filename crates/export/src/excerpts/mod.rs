//! Short stretches of a few ranks' timelines, for the HTML page: as they ran, and as a fix would make them.
//!
//! One pass of the wait analysis finds the exchanges around each moment, which set the excerpt's
//! window. The ranks' own logs then fill that in.

mod bandwidth;
mod exchanges;
mod lanes;
mod replayed;
mod slices;

pub use bandwidth::{Bandwidth, Transfers};
pub use lanes::{Lane, LaneKind, Slice, SliceKind};

use crate::Cut;
use crate::names::RankNames;
use crate::waiting::CallWaits;
use exchanges::Exchanges;
use lanes::Lanes;
use rankscope_analysis::replay::{ReplayedWait, Scenario};
use rankscope_analysis::waits::{BookedWait, Options};
use rankscope_format::rank::WorldRank;
use rankscope_model::stream::StreamOptions;
use rankscope_model::work::Speedups;
use rankscope_model::{JobTime, Model, Rank, RankSet};
use replayed::ReplayedCalls;
use slices::SliceReader;
use std::io;
use std::ops::Range;

/// Bandwidth is taken from this many ranks, evenly spread, and from those in the excerpts.
const SAMPLED_RANKS: usize = 32;

pub struct Request {
    pub moment: JobTime,
    /// The one that it is about comes first.
    pub ranks: Vec<WorldRank>,
    /// A place in the scenarios.
    pub scenario: Option<usize>,
}

pub struct Excerpt {
    pub window: Range<JobTime>,
    /// The end of the longest wait for the first rank, or else of the longest exchange.
    pub focus: JobTime,
    pub lanes: Vec<Lane>,
    /// The exchanges as they ran, and then as they were replayed. Both begin with the window.
    pub replay: Option<[Vec<Lane>; 2]>,
}

pub fn read(
    model: &Model,
    requests: &[Request],
    scenarios: &[Scenario],
) -> io::Result<(Vec<Excerpt>, Bandwidth)> {
    let sampled = model.sampled_ranks(SAMPLED_RANKS);
    let shown = requests.iter().flat_map(|request| request.ranks.iter().copied());
    let cut = Cut {
        ranks: Some(RankSet::from_iter(sampled.map(|rank| rank.id).chain(shown))),
        ..Cut::ALL
    };

    let mut exchanges = Vec::from_iter(requests.iter().map(|it| Exchanges::new(model, it)));
    let mut on_wait = |booked: BookedWait| exchanges.iter_mut().for_each(|it| it.offer(&booked));
    let mut replayed = Vec::from_iter(requests.iter().map(|it| ReplayedCalls::new(model, it)));
    let mut on_replayed = |call: ReplayedWait| replayed.iter_mut().for_each(|it| it.offer(&call));
    let options = Options {
        scenarios,
        on_wait: Some(&mut on_wait),
        on_replayed: Some(&mut on_replayed),
        ..Options::default()
    };
    let work = |_: &Rank| Speedups::default();
    let stream = model.stream(|_| (), StreamOptions { work: Some(&work), on_message: None });
    let (waits, _) = CallWaits::of(model, &cut, stream, options)?;
    exchanges.iter_mut().zip(&replayed).for_each(|(exchanges, calls)| exchanges.add_replay(calls));

    let mut lanes = Vec::from_iter(
        requests
            .iter()
            .zip(&exchanges)
            .map(|(request, it)| Lanes::new(&request.ranks, it.window())),
    );
    let (ranks, mut bandwidth) = (cut.ranks_of(model), Bandwidth::default());
    let mut waits = waits.read(&ranks)?;
    for rank in ranks {
        let names = RankNames::new(model, rank);
        rank.log.read(&mut SliceReader::new(&names, &mut waits, &mut lanes, &mut bandwidth));
        waits.end_rank()?;
    }
    let excerpt = |(exchanges, lanes): (Exchanges, Lanes)| Excerpt {
        window: exchanges.window(),
        focus: exchanges.focus(),
        replay: exchanges.replay(),
        lanes: lanes.finish(model),
    };
    Ok((exchanges.into_iter().zip(lanes).map(excerpt).collect(), bandwidth))
}
