//! The waits that the user has declared idle by design, with `--idle-at` or in the program.

use rankscope_format::IDLE_REGION;
use rankscope_format::event::{FrameId, SiteId};
use rankscope_format::functions::Function;
use rankscope_ledger::Definitions;
use rankscope_trace::Symbols;
use wildmatch::WildMatch;

/// One rank's declarations.
pub struct IdleAt<'a> {
    globs: Vec<WildMatch>,
    definitions: &'a Definitions,
}

impl<'a> IdleAt<'a> {
    pub fn of(definitions: &'a Definitions) -> Self {
        let globs = definitions.idle_at.split(',').map(str::trim).filter(|glob| !glob.is_empty());
        Self { globs: globs.map(WildMatch::new_case_insensitive).collect(), definitions }
    }

    /// Without any, only a region can be idle.
    pub fn has_globs(&self) -> bool {
        !self.globs.is_empty()
    }

    pub fn has_region(&self, name: &str) -> bool {
        name == IDLE_REGION || self.matches(name)
    }

    /// By the function that is called, the one that calls it, or the line.
    pub fn has_call(&self, symbols: &Symbols, function: &Function, site: SiteId) -> bool {
        let place = symbols.place(self.definitions, site);
        self.matches(&function.name)
            || place.function.is_some_and(|name| self.matches(&name))
            || place.file.zip(place.line).is_some_and(|(file, line)| self.has_line(&file, line))
    }

    /// By any function or line on the way to a call.
    pub fn has_path(&self, symbols: &Symbols, innermost: FrameId) -> bool {
        symbols.path(self.definitions, innermost).frames.iter().any(|frame| {
            self.matches(frame.name)
                || frame.source.is_some_and(|(file, line)| self.has_line(file, line))
        })
    }

    fn has_line(&self, file: &str, line: u32) -> bool {
        let position = format!("{file}:{line}");
        let mut tails = position.match_indices('/').map(|(at, _)| &position[at + 1..]);
        self.matches(&position) || tails.any(|tail| self.matches(tail))
    }

    fn matches(&self, text: &str) -> bool {
        self.globs.iter().any(|glob| glob.matches(text))
    }
}
