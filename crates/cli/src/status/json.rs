//! `status --json`.

use rankscope_analysis::exit::Exit;
use rankscope_analysis::hang::{Explanation, Naming, RankActivity, RankState, Verdict};
use rankscope_format::rank::WorldRank;
use rankscope_trace::{Liveness, PathFrame};
use serde::Serialize;

use super::{Stacks, Status, exceptions};
use crate::text;

/// When half of a large job waits for the other half, whole lists would run to gigabytes. All
/// ranks' lists together hold about this many, which is all of them up to 1,024 ranks.
const MOST_LISTED: usize = 1 << 20;
const FEWEST_LISTED_EACH: usize = 16;

#[derive(Serialize)]
struct Json<'a> {
    schema: u32,
    world: usize,
    worlds: usize,
    verdict: Verdict,
    culprits: Vec<WorldRank>,
    culprits_elsewhere: Vec<ForeignRank>,
    suspects: &'a [WorldRank],
    stuck_ns: Option<u64>,
    text: String,
    warnings: &'a [String],
    ranks: Vec<Row<'a>>,
    #[serde(flatten)]
    stacks: Option<&'a Stacks>,
}

#[derive(Serialize)]
struct ForeignRank {
    world: usize,
    rank: WorldRank,
}

#[derive(Serialize)]
struct Row<'a> {
    rank: WorldRank,
    host: Option<&'a str>,
    pid: Option<u32>,
    process: Option<Liveness>,
    exit_status: Option<i32>,
    signal: Option<String>,
    state: RankActivity,
    call: Option<&'a str>,
    operation: Option<&'a str>,
    seq_num: Option<u64>,
    #[serde(rename = "where")]
    place: String,
    path: Vec<String>,
    kernel: Option<String>,
    exception: Option<String>,
    step: Option<u64>,
    idle: bool,
    for_ns: u64,
    last_call: Option<&'a str>,
    waits_for: Vec<WorldRank>,
    waits_for_more: bool,
}

impl Status {
    pub fn json(&self) -> impl Serialize {
        let Self { diagnosis, warnings, snapshot, .. } = self;
        let most = (MOST_LISTED / diagnosis.ranks.len().max(1)).max(FEWEST_LISTED_EACH);
        let (culprits, elsewhere): (_, Vec<_>) =
            diagnosis.culprits.iter().partition(|&&rank| snapshot.world.is_own(rank));
        let elsewhere = elsewhere.into_iter().map(|rank| snapshot.world.home_of(rank));
        let own = diagnosis.ranks.iter().filter(|state| snapshot.world.is_own(state.rank));
        Json {
            schema: 1,
            world: snapshot.world.number,
            worlds: snapshot.world.worlds,
            verdict: diagnosis.verdict,
            culprits,
            culprits_elsewhere: elsewhere
                .map(|(world, rank)| ForeignRank { world, rank })
                .collect(),
            suspects: match &diagnosis.explanation {
                Explanation::Behind(ranks, _) => ranks,
                _ => &[],
            },
            stuck_ns: diagnosis.standstill.as_ref().and_then(|standstill| standstill.ns),
            text: Vec::from_iter(self.prose().iter().map(|line| text::plain(line))).join("\n"),
            warnings,
            ranks: own.map(|state| self.row(state, most)).collect(),
            stacks: self.stacks.as_ref(),
        }
    }

    fn row(&self, state: &RankState, most: usize) -> Row<'_> {
        let identity = self.snapshot.rank(state.rank).map(|rank| &rank.log.identity);
        let site = state.call.or(state.left).map(|(_, site)| site).unwrap_or_default();
        let mut waits_for = state.waits_for(most + 1);
        let all = waits_for.len();
        waits_for.retain(|&rank| self.snapshot.world.is_own(rank));
        waits_for.truncate(most);
        let waits_for_more = waits_for.len() < all;
        let Exit { exit_status, signal } = Exit::of(state.cause);
        Row {
            rank: state.rank,
            host: identity.map(|identity| identity.host.as_str()),
            pid: identity.and_then(|identity| identity.known_pid()),
            process: state.liveness,
            exit_status,
            signal,
            state: state.activity,
            call: state.call.map(|(function, _)| function.name.as_str()),
            operation: state
                .awaited
                .and_then(|it| it.name)
                .and_then(|(rank, id)| Some(self.definitions(rank)?.name(id))),
            seq_num: state.awaited.and_then(|it| it.seq_num),
            place: format!("{}{}", self.place(state.rank, site), self.region(state)),
            path: PathFrame::names(&self.path(state)),
            kernel: state.saved.as_ref().map(|it| it.kernel.to_string()),
            exception: state.raised.as_deref().map(exceptions::describe),
            step: state.step,
            idle: state.is_idle,
            for_ns: state.quiet_ns,
            last_call: state.left.map(|(function, _)| function.name.as_str()),
            waits_for,
            waits_for_more,
        }
    }
}
