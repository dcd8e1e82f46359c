//! NVTX's ranges and marks. Each library that uses NVTX has a table of functions, and lets the one
//! that `NVTX_INJECTION64_PATH` names fill it in.

mod text;

use super::{NESTED, begin, end, mark, new_range};
use rankscope_format::settings;
use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::c_int;
use text::{Attributes, Narrow, Text, Wide};

const CALLBACKS: u32 = 1;
const CORE: c_int = 1;
const DOMAINS: c_int = 5;

const NOTHING_TO_POP: c_int = -1;
const NOT_TRACKED: c_int = -2;
/// A program that never pops must not use up its memory through us.
const DEEPEST: usize = 1 << 16;

#[repr(C)]
struct Callbacks {
    size: usize,
    table_of: unsafe extern "C" fn(c_int, *mut *const *mut *const (), *mut u32) -> c_int,
}

/// A domain's handle is its name, and the default one has none.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Domain(Narrow);

const DEFAULT: Domain = Domain(Narrow::NONE);

thread_local! {
    static PUSHED: RefCell<Vec<Stack>> = const { RefCell::new(Vec::new()) };
}

/// The ranges that a thread has pushed in one domain. Never empty.
struct Stack {
    domain: Domain,
    ranges: Vec<u64>,
    too_deep: usize,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(
    export_table: unsafe extern "C" fn(u32) -> *const Callbacks,
) -> c_int {
    macro_rules! by_id {
        ($($id:literal => $function:expr,)*) => { &[$(($id, $function as *const ())),*] };
    }
    let core: &[(u32, _)] = by_id! {
        1 => plain_mark::<Attributes>, 2 => plain_mark::<Narrow>, 3 => plain_mark::<Wide>,
        4 => plain_start::<Attributes>, 5 => plain_start::<Narrow>, 6 => plain_start::<Wide>,
        7 => plain_end,
        8 => plain_push::<Attributes>, 9 => plain_push::<Narrow>, 10 => plain_push::<Wide>,
        11 => plain_pop,
    };
    let domains: &[(u32, _)] = by_id! {
        1 => Domain::mark::<Attributes>, 2 => Domain::start::<Attributes>, 3 => Domain::end,
        4 => Domain::push::<Attributes>, 5 => Domain::pop,
        10 => Domain::register::<Narrow>, 11 => Domain::register::<Wide>,
        12 => Domain::create::<Narrow>, 13 => Domain::create::<Wide>,
    };
    // SAFETY: NVTX passes its own function, which gives null or this table.
    let callbacks = unsafe { export_table(CALLBACKS).as_ref() };
    let Some(callbacks) = callbacks.filter(|_| std::env::var_os(settings::OUTPUT).is_some()) else {
        return 0;
    };
    for (module, functions) in [(CORE, core), (DOMAINS, domains)] {
        let (mut table, mut ids) = (std::ptr::null(), 0);
        // SAFETY: the table points to a variable for each of the ids, which is meant for a
        // function of that id's type.
        unsafe {
            if (callbacks.table_of)(module, &mut table, &mut ids) != 0 {
                for &(id, function) in functions.iter().filter(|&&(id, _)| id < ids) {
                    if let Some(variable) = (*table.add(id as usize)).as_mut() {
                        *variable = function;
                    }
                }
            }
        }
    }
    1
}

// NVTX calls these with the job's arguments, which must be what its header says that they are.
impl Domain {
    unsafe extern "C" fn create<T: Text>(name: T) -> Self {
        // SAFETY: the job's argument lasts for this call.
        Self(Narrow::lasting(&unsafe { name.bytes() }))
    }

    unsafe extern "C" fn register<T: Text>(self, text: T) -> Narrow {
        // SAFETY: as above.
        Narrow::lasting(&unsafe { text.bytes() })
    }

    unsafe extern "C" fn mark<T: Text>(self, text: T) {
        if self.is_wanted() {
            // SAFETY: as above.
            mark(&self.qualify(&unsafe { text.bytes() }));
        }
    }

    unsafe extern "C" fn start<T: Text>(self, text: T) -> u64 {
        let range = new_range();
        if self.is_wanted() {
            // SAFETY: as above.
            begin(range, &self.qualify(&unsafe { text.bytes() }));
        }
        range
    }

    extern "C" fn end(self, range: u64) {
        if self.is_wanted() && range != NESTED {
            end(range);
        }
    }

    /// Returns the range's depth in its domain, from 0.
    ///
    /// Each domain has a stack of its own, and a recording has one for each thread. That goes to
    /// one domain at a time, and the others' ranges are free to overlap it.
    unsafe extern "C" fn push<T: Text>(self, text: T) -> c_int {
        self.with_stacks(|stacks, place| {
            let is_free = stacks.iter().all(|stack| stack.ranges[0] != NESTED);
            let nests = place.map_or(is_free, |place| stacks[place].ranges[0] == NESTED);
            let place = place.unwrap_or_else(|| {
                stacks.push(Stack { domain: self, ranges: Vec::new(), too_deep: 0 });
                stacks.len() - 1
            });
            let stack = &mut stacks[place];
            let depth = stack.depth();
            if stack.ranges.len() < DEEPEST {
                let range = if nests { NESTED } else { new_range() };
                stack.ranges.push(range);
                // SAFETY: the job's argument lasts for this call.
                begin(range, &self.qualify(&unsafe { text.bytes() }));
            } else {
                stack.too_deep += 1;
            }
            depth
        })
    }

    extern "C" fn pop(self) -> c_int {
        self.with_stacks(|stacks, place| {
            let Some(place) = place else { return NOTHING_TO_POP };
            let stack = &mut stacks[place];
            if stack.too_deep > 0 {
                stack.too_deep -= 1;
            } else if let Some(range) = stack.ranges.pop() {
                end(range);
            }
            let depth = stack.depth();
            if stack.ranges.is_empty() {
                stacks.swap_remove(place);
            }
            depth
        })
    }

    /// Gives `change` the thread's stacks, and the place of this domain's.
    fn with_stacks(self, change: impl FnOnce(&mut Vec<Stack>, Option<usize>) -> c_int) -> c_int {
        let attempt = |stacks: &RefCell<Vec<Stack>>| {
            let mut stacks = stacks.try_borrow_mut().ok()?;
            let place = stacks.iter().position(|stack| stack.domain.name() == self.name());
            Some(change(&mut stacks, place))
        };
        self.is_wanted().then(|| PUSHED.try_with(attempt).ok()?).flatten().unwrap_or(NOT_TRACKED)
    }

    /// NCCL's ranges repeat its calls, which are recorded already.
    fn is_wanted(self) -> bool {
        *self.name() != *b"NCCL"
    }

    fn name(self) -> Cow<'static, [u8]> {
        // SAFETY: a domain is the default one, or is from `create`, whose copy lasts for good.
        unsafe { self.0.bytes() }
    }

    fn qualify(self, text: &[u8]) -> Cow<'_, [u8]> {
        let text = if text.is_empty() { b"(unnamed)" } else { text };
        match &*self.name() {
            b"" => text.into(),
            domain => [domain, b": ", text].concat().into(),
        }
    }
}

impl Stack {
    fn depth(&self) -> c_int {
        (self.ranges.len() + self.too_deep).try_into().unwrap_or(c_int::MAX)
    }
}

unsafe extern "C" fn plain_mark<T: Text>(text: T) {
    // SAFETY: the job's argument is passed on.
    unsafe { DEFAULT.mark(text) }
}

unsafe extern "C" fn plain_start<T: Text>(text: T) -> u64 {
    // SAFETY: the job's argument is passed on.
    unsafe { DEFAULT.start(text) }
}

extern "C" fn plain_end(range: u64) {
    DEFAULT.end(range);
}

unsafe extern "C" fn plain_push<T: Text>(text: T) -> c_int {
    // SAFETY: the job's argument is passed on.
    unsafe { DEFAULT.push(text) }
}

extern "C" fn plain_pop() -> c_int {
    DEFAULT.pop()
}
