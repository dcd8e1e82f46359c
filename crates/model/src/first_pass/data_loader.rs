//! Before which calls a rank waited for its data loader.

use crate::work::Site;
use rankscope_format::DATA_LOADER_REGION;
use rankscope_format::definition::{Definition, Thread};
use rankscope_format::event::{Enter, NameId};
use rankscope_format::functions::{Function, Role};
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Call, CallEnd, Ledger, Observer, Region};
use rustc_hash::FxHashMap;

pub(super) struct DataLoaderWaits {
    /// By the site of the next call.
    pub by_site: FxHashMap<Site, u64>,
    name: Option<NameId>,
    /// A thread of the program's own may fetch batches ahead, and holds up nothing then.
    main_thread: u32,
    since_last_call: u64,
    /// A data set may communicate, and a wait in that is not the loader's.
    last_exit: LocalTime,
}

impl DataLoaderWaits {
    /// `checkpoint` is the one with which the log begins.
    pub fn new(checkpoint: &Ledger, main_thread: u32) -> Self {
        let mut names = checkpoint.definitions.names.iter();
        let name = names.find(|(_, name)| *name == DATA_LOADER_REGION).map(|(&id, _)| id);
        Self {
            by_site: FxHashMap::default(),
            name,
            main_thread,
            since_last_call: 0,
            last_exit: LocalTime::ZERO,
        }
    }

    #[inline(always)]
    fn book(&mut self, function: &Function, enter: &Enter) {
        if self.since_last_call != 0 && !matches!(function.role, Role::Query | Role::GroupStart) {
            let total = self.by_site.entry((enter.site, enter.function)).or_default();
            *total = total.saturating_add(std::mem::take(&mut self.since_last_call));
        }
    }
}

impl Observer for DataLoaderWaits {
    fn wants_calls(&self) -> bool {
        false
    }

    fn defined(&mut self, definition: &Definition) {
        if let Definition::Name(id, name) = definition
            && name == DATA_LOADER_REGION
        {
            self.name = Some(*id);
        }
    }

    #[inline(always)]
    fn entered(&mut self, _: &Thread, call: &Call) {
        self.book(call.function, &call.enter);
    }

    #[inline(always)]
    fn brief_call(&mut self, thread: &Thread, function: &Function, enter: &Enter, end: LocalTime) {
        self.book(function, enter);
        if thread.id == self.main_thread {
            self.last_exit = end;
        }
    }

    #[inline(always)]
    fn call(&mut self, thread: &Thread, _: &Call, ending: CallEnd) {
        if thread.id == self.main_thread {
            self.last_exit = ending.time();
        }
    }

    fn region(&mut self, region: &Region, end: LocalTime) {
        if (Some(region.name), region.thread) == (self.name, self.main_thread) {
            self.since_last_call =
                self.since_last_call.saturating_add(end.since(region.start.max(self.last_exit)));
        }
    }
}
