//! A stretch of the timeline around each finding: its rank, and those that waited most just then.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::rc::Rc;

use rankscope_analysis::findings::Finding;
use rankscope_analysis::waits::Waits;
use rankscope_export::Cut;
use rankscope_export::tables::{self, Cell, Rows, Table};
use rankscope_format::rank::WorldRank;
use rankscope_model::{JobTime, Model, RankSet};
use rankscope_trace::short_kernel_name;
use serde_json::{Value, json};

use super::data::cut;
use crate::progress::Progress;

const MOST_EXCERPTS: usize = 5;
const MOST_RANKS: usize = 6;
/// Of one rank's calls, regions or GPU work, on each side of the moment.
const MOST_SLICES: usize = 150;
const LONGEST_NAME: usize = 100;
const MOST_NAMES: usize = 2000;
const LANES: [(Table, &str); 4] = [
    (Table::Regions, "regions"),
    (Table::Calls, "calls"),
    (Table::Kernels, "kernels"),
    (Table::Collectives, "NCCL"),
];

struct Excerpt {
    moment: JobTime,
    /// The finding's own comes first.
    ranks: Vec<WorldRank>,
    /// By rank, and place in [`LANES`].
    lanes: BTreeMap<(WorldRank, usize), Lane>,
}

/// The slices that began before the moment, and after.
#[derive(Default)]
struct Lane([Side; 2]);

#[derive(Default)]
struct Side {
    /// By their distance from the moment.
    slices: Vec<(u64, Slice)>,
    /// From this distance on, slices have been dropped.
    dropped_from: Option<u64>,
}

#[derive(Clone)]
struct Slice {
    begin: JobTime,
    end: JobTime,
    name: Rc<str>,
    site: Rc<str>,
}

struct Collector(Vec<Excerpt>);

/// One for each of the first findings, or for the job if it has none.
pub fn around_findings(model: &Model, findings: &[Finding], waits: &Waits) -> Value {
    let mut subjects =
        Vec::from_iter(findings.iter().take(MOST_EXCERPTS).map(|finding| finding.rank));
    subjects.extend(model.ranks.first().filter(|_| findings.is_empty()).map(|first| first.id));
    let excerpt = |rank| {
        let ((moment, waiters), mut ranks) = (waits.typical_moment(rank), vec![rank]);
        for other in waiters.into_iter().chain(model.ranks.iter().map(|it| it.id)) {
            ranks.extend((ranks.len() < MOST_RANKS && !ranks.contains(&other)).then_some(other));
        }
        ranks[1..].sort();
        Excerpt { moment, ranks, lanes: BTreeMap::new() }
    };
    let mut collector = Collector(subjects.into_iter().map(excerpt).collect());
    let ranks = RankSet::from_iter(collector.0.iter().flat_map(|it| it.ranks.clone()));
    let cut = Cut { ranks: Some(ranks), ..Cut::ALL };
    let fill = || tables::fill(model, &cut, None, &mut collector);
    Progress::of("drawing", model, &cut, 1).during(fill).expect("it writes nothing");

    let mut names = Names::default();
    let list = Vec::from_iter(collector.0.into_iter().map(|excerpt| excerpt.json(&mut names)));
    json!({ "list": list, "names": names.list })
}

impl Rows for Collector {
    fn wants(&self, table: Table) -> bool {
        LANES.iter().any(|lane| lane.0 == table)
    }

    fn add(&mut self, table: Table, row: &[Cell]) -> io::Result<()> {
        let cell =
            |name| table.columns().iter().position(|column| column.0 == name).map(|at| row[at]);
        let number = |name| {
            if let Some(Cell::Integer(value)) = cell(name) { Some(value as u64) } else { None }
        };
        let text = |name| if let Some(Cell::Text(text)) = cell(name) { text } else { "" };
        let (Some(rank), Some(begin)) = (number("rank"), number("start_ns")) else { return Ok(()) };
        // Collectives that run on the host are among the calls.
        if table == Table::Collectives && number("device").is_none() {
            return Ok(());
        }
        let (rank, begin) = (WorldRank(rank as u32), JobTime(begin));
        let lane = LANES.iter().position(|lane| lane.0 == table).unwrap_or(0);
        let slice = || {
            let end = number("end_ns").map_or(begin + number("time_ns").unwrap_or(0), JobTime);
            Slice { begin, end, name: text("name").into(), site: text("site").into() }
        };
        for excerpt in self.0.iter_mut().filter(|excerpt| excerpt.ranks.contains(&rank)) {
            let Lane(sides) = excerpt.lanes.entry((rank, lane)).or_default();
            let distance = begin.0.abs_diff(excerpt.moment.0);
            sides[usize::from(begin >= excerpt.moment)].offer(distance, slice);
        }
        Ok(())
    }
}

impl Side {
    fn offer(&mut self, distance: u64, slice: impl FnOnce() -> Slice) {
        if self.dropped_from.is_none_or(|dropped_from| distance < dropped_from) {
            self.slices.push((distance, slice()));
        }
        if self.slices.len() > 2 * MOST_SLICES {
            self.trim();
        }
    }

    fn trim(&mut self) {
        self.slices.sort_by_key(|&(distance, _)| distance);
        self.dropped_from =
            self.slices.get(MOST_SLICES).map(|&(distance, _)| distance).or(self.dropped_from);
        self.slices.truncate(MOST_SLICES);
    }
}

impl Excerpt {
    /// Each slice is its start within the window, its length, and the numbers of its name and site.
    fn json(mut self, names: &mut Names) -> Value {
        self.lanes.values_mut().flat_map(|lane| &mut lane.0).for_each(Side::trim);
        let slices = || self.lanes.values().flat_map(Lane::slices);
        // The window is as wide as it can be with every lane whole.
        let reach = |side: usize| {
            let limits = self.lanes.values().filter_map(|lane| lane.0[side].dropped_from);
            limits.min().unwrap_or(u64::MAX)
        };
        let first = slices().map(|it| it.begin).min().unwrap_or_default();
        let last = slices().map(|it| it.end).max().unwrap_or_default();
        let from = (self.moment - reach(0)).max(first);
        let to = (self.moment + reach(1)).min(last).max(from + 1);
        let mut lanes = Vec::new();
        for &rank in &self.ranks {
            for (&(_, place), lane) in self.lanes.range((rank, 0)..(rank, LANES.len())) {
                let (table, kind) = LANES[place];
                let mut shown =
                    Vec::from_iter(lane.slices().filter(|it| it.end >= from && it.begin <= to));
                shown.sort_by_key(|it| (it.begin, Reverse(it.end)));
                let row = |it: &Slice| {
                    let name = if table == Table::Kernels {
                        short_kernel_name(&it.name, LONGEST_NAME)
                    } else {
                        it.name.to_string()
                    };
                    let (start, length) =
                        (it.begin.0 as i64 - from.0 as i64, it.end.since(it.begin));
                    json!([start, length, names.number(&name), names.number(&it.site)])
                };
                let slices = Vec::from_iter(shown.into_iter().map(row));
                if !slices.is_empty() {
                    lanes.push(json!({ "rank": rank, "kind": kind, "slices": slices }));
                }
            }
        }
        json!({ "rank": self.ranks[0], "start_ns": from, "length_ns": to.since(from), "moment_ns": self.moment.since(from), "lanes": lanes })
    }
}

impl Lane {
    fn slices(&self) -> impl Iterator<Item = &Slice> {
        self.0.iter().flat_map(|side| &side.slices).map(|(_, slice)| slice)
    }
}

#[derive(Default)]
struct Names {
    numbers: HashMap<String, usize>,
    list: Vec<String>,
}

impl Names {
    fn number(&mut self, name: &str) -> usize {
        let name = cut(name, LONGEST_NAME);
        let has_room = self.list.len() < MOST_NAMES || self.numbers.contains_key(&name);
        let name = if has_room { name } else { "(other names)".into() };
        *self.numbers.entry(name).or_insert_with_key(|name| {
            self.list.push(name.clone());
            self.list.len() - 1
        })
    }
}
