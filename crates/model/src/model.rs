//! A job, once each of its logs has been read.

use crate::clocks::Clocks;
use crate::first_pass::{self, FirstPass, LongestSteps};
use crate::steps::Repetition;
use crate::steps::keep_agreed_loops;
use crate::stream::GlobalDefs;
use crate::work::WorkProfile;
use crate::{Communicators, JobSuspensions, Rank, Traffic, kernel_groups, warnings};
use rankscope_format::rank::WorldRank;
use rankscope_trace::{Error, Recording, Symbols, World, WorldInfo};
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

pub struct Model {
    pub world: WorldInfo,
    /// Those that have a recording, in order.
    pub ranks: Vec<Rank>,
    pub clocks: Clocks,
    pub communicators: Communicators,
    pub symbols: Symbols,
    pub traffic: Traffic,
    pub suspensions: JobSuspensions,
    pub longest_steps: LongestSteps,
    /// The gaps in the evidence, in words.
    pub warnings: Vec<String>,
    global_defs: OnceLock<GlobalDefs>,
    work: OnceLock<WorkProfile>,
}

impl Model {
    /// Whether its steps would have to be inferred, and most ranks make calls, but do not repeat them often enough.
    pub fn has_too_short_a_window(&self) -> bool {
        let is_too_short =
            |rank: &&Rank| matches!(rank.notes.repetition, Repetition::WindowTooShort);
        self.ranks.iter().filter(is_too_short).count() * 2 > self.ranks.len()
    }

    /// The last world of the recording in `dir`.
    pub fn open(dir: &Path) -> Result<Self, Error> {
        Recording::open(dir)?.into_world(None).map(Self::of)
    }

    /// Also saves the call sites' names in the recording, since the program may be rebuilt next.
    pub fn of(world: World) -> Self {
        let (passes, longest_steps) = first_pass::read(&world, &world.ranks);
        let all = 0..passes.len();
        let mut model = Self { longest_steps, ..Self::assemble(world, passes, all) };
        // A recording that is read-only does without.
        let _ = model.symbols.save(&model.world.dir);
        model.traffic = Traffic::of(&model.ranks, &model.communicators);
        model.warnings = warnings::of_model(&model);
        model
    }

    /// Takes a pass for each of the world's ranks, and resolves the symbols of those in `named`.
    pub(crate) fn assemble(world: World, passes: Vec<FirstPass>, named: Range<usize>) -> Self {
        let each = world.ranks.into_iter().zip(passes);
        let mut ranks = Vec::from_iter(each.map(|(log, pass)| Rank::new(log, pass)));
        kernel_groups::form(ranks.iter_mut().map(|rank| &mut rank.ledger.definitions));
        let clocks = Clocks::align(&mut ranks);
        keep_agreed_loops(&mut ranks);
        let symbols = Symbols::resolve(&world.info.dir, ranks[named].iter().map(Rank::definitions));
        ranks.iter_mut().for_each(|rank| symbols.name_functions(&mut rank.ledger.definitions));
        let definitions = ranks.iter().map(|rank| (rank.id, &rank.ledger.definitions));
        Self {
            communicators: Communicators::new(definitions),
            symbols,
            suspensions: JobSuspensions::of(&ranks),
            traffic: Traffic::default(),
            longest_steps: LongestSteps::default(),
            warnings: Vec::new(),
            global_defs: OnceLock::new(),
            work: OnceLock::new(),
            world: world.info,
            ranks,
            clocks,
        }
    }

    /// None if it has no recording.
    pub fn rank(&self, id: WorldRank) -> Option<&Rank> {
        self.ranks.binary_search_by_key(&id, |rank| rank.id).ok().map(|index| &self.ranks[index])
    }

    /// Up to `most` ranks, evenly spread.
    pub fn sampled_ranks(&self, most: usize) -> impl Iterator<Item = &Rank> {
        self.ranks.iter().step_by(self.ranks.len().div_ceil(most).max(1))
    }

    /// Whether some member of the job, or of one of its communicators, has no recording.
    pub fn lacks_ranks(&self) -> bool {
        self.world.size.is_some_and(|size| size as usize > self.ranks.len())
            || self.communicators.most_unrecorded().is_some()
    }

    /// What each rank did between its exchanges.
    pub fn work(&self) -> &WorkProfile {
        self.work.get_or_init(|| WorkProfile::of(self))
    }

    /// What the numbers in the [stream](Self::stream)'s events stand for.
    pub fn global_defs(&self) -> &GlobalDefs {
        self.global_defs.get_or_init(|| GlobalDefs::of(self))
    }

    /// Whether the job went on beyond the window.
    pub fn is_cut_short(&self) -> bool {
        self.ranks.iter().any(|rank| rank.log.is_cut_short())
    }
}
