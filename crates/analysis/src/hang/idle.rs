//! Which waits are idle by design.

use super::process::{Process, Wait};
use rankscope_model::IdleAt;
use rankscope_trace::Symbols;
use std::path::Path;

/// Sets each process's [`Process::idle_sites`]. `recording` may hold symbols.
pub fn find_idle_sites(processes: &mut [Process], recording: &Path) {
    let has_globs = |process: &&mut Process| !process.ledger.definitions.idle_at.is_empty();
    let processes = Vec::from_iter(processes.iter_mut().filter(has_globs));
    if processes.is_empty() {
        return;
    }
    let excerpt = |process: &&mut Process| {
        let paths = process.waits.iter().filter_map(|wait| process.path_of(wait));
        process.ledger.definitions.excerpt(process.waits.iter().map(|wait| wait.site), paths)
    };
    let symbols = Symbols::resolve(recording, &Vec::from_iter(processes.iter().map(excerpt)));
    processes.into_iter().for_each(|process| mark_idle_sites(process, &symbols));
}

pub fn mark_idle_sites(process: &mut Process, symbols: &Symbols) {
    let idle_at = IdleAt::of(&process.ledger.definitions);
    let is_idle = |wait: &&Wait| {
        idle_at.has_call(symbols, wait.function, wait.site)
            || process.path_of(wait).is_some_and(|path| idle_at.has_path(symbols, path))
    };
    process.idle_sites = process.waits.iter().filter(is_idle).map(|wait| wait.site).collect();
}

impl Process<'_> {
    pub fn is_idle_in(&self, wait: &Wait) -> bool {
        self.idle_sites.contains(&wait.site) || self.is_in_idle_region(wait.thread)
    }

    /// Without a thread, it is asked of the main one.
    pub fn is_in_idle_region(&self, thread: Option<u32>) -> bool {
        let definitions = &self.ledger.definitions;
        let mut regions =
            self.ledger.regions_on(thread.unwrap_or(self.log.identity.pid)).peekable();
        !self.is_finished && regions.peek().is_some() && {
            let idle_at = IdleAt::of(definitions);
            regions.any(|name| idle_at.has_region(definitions.name(name)))
        }
    }

    pub fn is_idle(&self) -> bool {
        self.is_in_idle_region(None) || self.foreground_waits().any(|wait| self.is_idle_in(wait))
    }
}
