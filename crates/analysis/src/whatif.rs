//! How long a job would have taken with a change that the user names.
//!
//! ```no_run
//! use rankscope_analysis::whatif::WhatIf;
//! use rankscope_model::Model;
//!
//! let model = Model::open("job".as_ref())?;
//! let answer = WhatIf { balance: true, ..WhatIf::default() }.answer(&model)?;
//! println!("{} ns instead of {}", answer.predicted_ns, answer.measured_ns);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use crate::causes::{Usage, doubt_of_sockets};
use crate::replay::{Change, Changes, Network, Scenario, Topology};
use crate::waits::{GroupTotals, Options, WRONG_CLOCKS, Waits};
use crate::{annotations, work};
use rankscope_format::event::{FrameId, NameId};
use rankscope_format::functions::{Pattern, Role};
use rankscope_ledger::SiteTotals;
use rankscope_model::stream::{GroupIndex, StreamOptions};
use rankscope_model::work::{Piece, Speedups};
use rankscope_model::{Model, Rank, RankSet};
use rankscope_trace::{kernel_name, short_kernel_name};
use rustc_hash::FxHashSet;
use serde::Serialize;

/// From about this size on, MPIs prefer rings to trees.
const RING_BYTES: u64 = 8 << 10;
/// Of a rank's time.
const MUCH_TRANSFER: f64 = 0.1;

const HIDDEN_TRANSFERS: &str = "large messages were under way while ranks waited for something else, \
    and the recording does not show how long they take, so the run may be longer than predicted";

/// The changes combine.
#[derive(Clone, Default)]
pub struct WhatIf {
    /// These are as fast as all the other ranks, at the same places.
    pub mend: RankSet,
    /// Each instance of a piece of work takes that piece's mean time, over all ranks and steps.
    pub balance: bool,
    /// Regions, functions and kernels by name, each so many times as fast.
    pub faster: Vec<(String, f64)>,
    pub ideal_network: bool,
    /// Added to each message.
    pub latency_ns: u64,
    /// How many times as much there is.
    pub bandwidth: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Answer {
    pub measured_ns: u64,
    pub predicted_ns: u64,
    /// Why the prediction may be far off. It cannot speed up waiting that it takes for work.
    pub undecided: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a dump has no times, so there is nothing to replay")]
    Dump,
    #[error("the recording has neither exchanges nor kernels, so there is nothing to replay")]
    Empty,
    #[error("there is no recording of {}; there is of {}", .0.describe(), .1.describe())]
    NoSuchRanks(RankSet, RankSet),
    #[error("that leaves no rank to compare them with; name fewer ranks, or use --balance")]
    NoPeers,
    #[error(
        "the recording has no region, kernel or function that is named {0:?}. The report lists \
         them; kernels need --gpu, and the program's own functions --sample"
    )]
    NoSuchName(String),
}

impl WhatIf {
    /// Reads the logs once.
    pub fn answer(&self, model: &Model) -> Result<Answer, Error> {
        if model.world.is_dump() {
            return Err(Error::Dump);
        }
        if let Some((name, _)) = self.faster.iter().find(|(name, _)| !is_known(model, name)) {
            return Err(Error::NoSuchName(name.clone()));
        }
        let network = Network {
            is_ideal: self.ideal_network,
            latency_ns: self.latency_ns as f64,
            bandwidth: self.bandwidth,
            faster: self.faster.clone(),
            ..Network::default()
        };
        let mended = if self.mend.is_empty() { Vec::new() } else { self.mended_groups(model)? };
        let scenarios =
            [Scenario { network, ..Scenario::mending(&mended, self.changes(model, &mended)) }];
        let speedups = |rank: &Rank| self.speedups(model, rank);
        let stream =
            model.stream(|_| (), StreamOptions { work: Some(&speedups), on_message: None });
        let (waits, _) =
            Waits::of(model, stream, Options { scenarios: &scenarios, ..Options::default() });
        if waits.measured_ns == 0 {
            return Err(Error::Empty);
        }
        let clocks = waits.blind_spots.has_wrong_clocks.then(|| WRONG_CLOCKS.into());
        let sockets = doubt_of_sockets(model, &Usage::of(model));
        let is_unsure = waits.predictions[0].rests_on_hidden_transfers(waits.measured_ns);
        let hidden = is_unsure.then(|| HIDDEN_TRANSFERS.into());
        let doubts = [
            clocks,
            sockets,
            hidden,
            self.doubt_of_latency(model),
            self.doubt_of_overlap(model, &waits),
        ];
        Ok(Answer {
            measured_ns: waits.measured_ns,
            predicted_ns: waits.predictions[0].run_ns,
            undecided: waits
                .blind_spots
                .undecided
                .into_iter()
                .chain(doubts.into_iter().flatten())
                .collect(),
            warnings: [&model.warnings[..], &waits.blind_spots.warnings].concat(),
        })
    }

    /// The replay takes a collective for a tree. Among a few nodes a ring is hardly longer.
    fn doubt_of_latency(&self, model: &Model) -> Option<String> {
        let mut sites = model.ranks.iter().flat_map(|rank| rank.ledger.sites());
        let may_be_a_ring = |site: &SiteTotals| match site.function.role {
            Role::Collective(Pattern::Barrier) => false,
            Role::Collective(_) if site.function.api.runs_on_gpu() => true,
            Role::Collective(_) => site.sent.max(site.received) / site.calls.max(1) >= RING_BYTES,
            _ => false,
        };
        (self.latency_ns > 0 && Topology::of(model).count > 2 && sites.any(may_be_a_ring)).then(
            || {
                "the library may run some collectives as a ring, which pays the latency more often"
                    .into()
            },
        )
    }

    /// Work that a GPU does while an operation moves data shows only in its kernels.
    fn doubt_of_overlap(&self, model: &Model, waits: &Waits) -> Option<String> {
        let is_unseen = |(group, totals): (usize, &GroupTotals)| {
            let rank = &model.ranks[waits.groups[group].rank_index];
            (self.balance || self.mend.contains(rank.id))
                && !rank.gpu_clocks().is_empty()
                && rank.ledger.activities.kernels.is_empty()
                && totals.split.transfer_ns as f64 >= MUCH_TRANSFER * totals.span() as f64
        };
        waits.active().any(is_unseen).then(|| {
            "work that the GPUs did during NCCL's transfers is seen only with --gpu, and stays as it was".into()
        })
    }

    fn changes(&self, model: &Model, mended: &[GroupIndex]) -> Changes {
        let (profile, mut changes) = (model.work(), Changes::default());
        if !mended.is_empty() {
            changes = work::mend(model, mended);
        }
        if self.balance {
            changes = work::balance(profile, changes);
        }
        for (group, rows) in (0..).zip(&profile.groups) {
            for row in rows {
                let Piece::Kernel(kernel) = profile.piece(row) else { continue };
                let named = self.faster.iter().filter(|(name, _)| is_kernel(name, kernel));
                for (_, factor) in named {
                    changes
                        .entry((group, row.piece))
                        .or_default()
                        .push(Change::Scale(1.0 / factor));
                }
            }
        }
        changes
    }

    fn mended_groups(&self, model: &Model) -> Result<Vec<GroupIndex>, Error> {
        let recorded = || model.ranks.iter().map(|rank| rank.id);
        let found = recorded().filter(|&rank| self.mend.contains(rank)).count();
        if (found as u64) < self.mend.len() {
            return Err(Error::NoSuchRanks(self.mend.clone(), recorded().collect()));
        } else if found == model.ranks.len() {
            return Err(Error::NoPeers);
        }
        let groups = (0..).zip(&model.global_defs().groups);
        Ok(groups.filter(|(_, it)| self.mend.contains(it.rank)).map(|(index, _)| index).collect())
    }

    fn speedups(&self, model: &Model, rank: &Rank) -> Speedups {
        let mut speedups = Speedups::default();
        for (index, (name, factor)) in self.faster.iter().enumerate() {
            speedups.factors.push(*factor);
            // A region or a function of a kernel's name is around it, and would speed it up again.
            if has_kernel(rank, name) {
                continue;
            }
            speedups.regions.extend(regions(rank, name).map(|region| (region, index)));
            for frame in frames(model, rank, name) {
                speedups.frames.entry(frame).or_default().push(index);
            }
        }
        speedups
    }
}

fn is_known(model: &Model, name: &str) -> bool {
    let on_rank = |rank: &Rank| {
        regions(rank, name).next().is_some()
            || frames(model, rank, name).next().is_some()
            || has_kernel(rank, name)
    };
    model.global_defs().sites.iter().any(|site| site.name == name)
        || model.ranks.iter().any(on_rank)
}

fn has_kernel(rank: &Rank, name: &str) -> bool {
    let mut kernels = rank.ledger.activities.kernels.keys();
    kernels.any(|&(_, id)| is_kernel(name, &kernel_name(rank.definitions().name(id))))
}

/// A kernel goes by its whole name, by the short one that the report shows, or by that without its
/// template's arguments.
fn is_kernel(name: &str, kernel: &str) -> bool {
    let short = short_kernel_name(kernel, usize::MAX);
    name == kernel || name == short || Some(name) == short.split(['<', '(']).next()
}

fn regions(rank: &Rank, name: &str) -> impl Iterator<Item = NameId> {
    let all = rank.ledger.activities.regions.tree().iter().map(|(node, _)| node.name);
    all.filter(move |&region| annotations::name(rank.definitions(), region) == name)
}

/// The innermost frames of the main thread's samples that have the function on their stack.
fn frames(model: &Model, rank: &Rank, name: &str) -> impl Iterator<Item = FrameId> {
    let innermost = rank.ledger.activities.stacks.keys().map(|&(frame, _)| frame);
    FxHashSet::from_iter(innermost).into_iter().filter(move |&frame| {
        let stack = model.symbols.stack(rank.definitions(), frame);
        stack.is_main && stack.functions.iter().any(|function| function.name == name)
    })
}
