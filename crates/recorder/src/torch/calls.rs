//! What a call of Gloo's or of a store's means.

use super::Local;
use super::objects::{self, Libtorch, SIZE_OF_REDUCE_OP, Strings, word};
use super::symbols::{Kind, Nesting, SYMBOLS};
use crate::arguments::Arguments;
use crate::call::Call;
use crate::lineage::hash;
use crate::loader::Module;
use crate::log::PendingExit;
use crate::process::{Process, lock};
use crate::slow_path;
use rankscope_format::definition::Context;
use rankscope_format::event::{Enter, Outcome, Status, Token};
use rankscope_format::functions::{Mode, Pattern, Role, Slot, StoreKeys};
use rankscope_format::rank::CommRank;
use rankscope_format::time::Ticks;

const UNSEEN_WAITS: &str = "some of Gloo's operations ended without a call of their `wait`. Time in a \
    wait for a future is not seen, and counts as work";

/// One symbol of one loaded library.
pub struct Torch {
    library: Libtorch,
    strings: Strings,
    nesting: [Nesting; 2],
}

impl Torch {
    pub fn of(symbol: usize, library: &Module) -> Option<Self> {
        let (name, Kind::Call(_, nesting)) = SYMBOLS[symbol] else { return None };
        Some(Self { library: Libtorch::of(library)?, strings: Strings::of(name), nesting })
    }

    pub fn before(&self, process: &Process, arguments: Arguments, call: &mut Call) {
        let argument = |slot| arguments.word(slot).unwrap_or(0);
        // SAFETY: the table says which object each argument points to.
        unsafe {
            match arguments.form.role {
                Role::Create(_) => slow_path(|| before_create(process, arguments, call)),
                Role::Complete(_) => {
                    let works = lock(&process.torch.works);
                    call.arguments.extend(works.awaited(argument(Slot::Request)).map(|it| it.0));
                }
                role @ (Role::AwaitKey | Role::SetKey) => {
                    let keys = self.strings.read_all(argument(Slot::Keys), self.nesting[0]);
                    let is_named = role == Role::AwaitKey && keys.len() == 1;
                    let name = if is_named { keys[0] } else { &[] };
                    StoreKeys::encode(keys.iter().map(hash), name, &mut call.arguments);
                }
                // It takes its work as an argument, and moves it away.
                Role::Collective(Pattern::Custom) => {
                    call.freed = word(argument(Slot::NewRequest));
                    self.before_transfer(process, arguments, &mut call.enter);
                }
                _ => self.before_transfer(process, arguments, &mut call.enter),
            }
        }
    }

    /// # Safety
    /// The call must be a collective, a send or a receive.
    unsafe fn before_transfer(&self, process: &Process, call: Arguments, enter: &mut Enter<Ticks>) {
        use Pattern::*;
        let group = call.word(Slot::Comm).and_then(|it| lock(&process.torch.groups).get(it));
        let Some((comm, own)) = group else { return };
        let bytes = |slot, nesting| {
            // SAFETY: the table says which object each argument points to.
            call.word(slot).map_or(0, |it| unsafe { self.library.bytes(it, nesting) })
        };
        let root_at = |offset| {
            // SAFETY: as above. The root comes first in the options, or next after the operator.
            call.word(Slot::Options)
                .map_or(CommRank::NONE, |it| CommRank(unsafe { word(it + offset) } as i32))
        };
        let sent = bytes(Slot::SendBuffer, self.nesting[0]);
        let received = bytes(Slot::RecvBuffer, self.nesting[1]);
        let only_if = |condition| if condition { sent } else { 0 };
        (enter.peer, enter.sent, enter.received) = match call.form.role {
            Role::Collective(Broadcast) => {
                let root = root_at(0);
                (root, only_if(root == own), only_if(root != own))
            }
            Role::Collective(Reduce) => {
                let root = root_at(SIZE_OF_REDUCE_OP);
                (root, sent, only_if(root == own))
            }
            Role::Collective(AllReduce) => (CommRank::NONE, sent, sent),
            Role::Collective(Gather | Scatter) => (root_at(0), sent, received),
            Role::Collective(_) => (CommRank::NONE, sent, received),
            _ => {
                enter.tag = call.int(Slot::Tag).unwrap_or(0);
                let peer = call.int(Slot::Peer).or(call.int(Slot::Source));
                (peer.map_or(CommRank::ANY, CommRank), sent, received)
            }
        };
        enter.comm = comm;
    }

    /// `is_true` is the result of a function that returns a `bool`.
    pub fn after(
        &self,
        process: &Process,
        local: &Local,
        arguments: Arguments,
        call: &mut Call,
        exit: &mut PendingExit,
        is_true: bool,
    ) {
        let (role, mode) = (arguments.form.role, arguments.form.mode);
        if exit.event.result == 0 && mode == Mode::Poll && !is_true {
            return exit.found_nothing(call);
        }
        exit.begin(call);
        if exit.event.result != 0 {
            return exit.finish(call);
        }
        let mut works = lock(&process.torch.works);
        let mut ended = Vec::from_iter(works.take_dropped().into_iter().map(dropped));
        if mode == Mode::Nonblocking {
            let object = match (role, arguments.word(Slot::NewRequest)) {
                // SAFETY: the call has just put an `intrusive_ptr` to its work there.
                (_, Some(result)) if role != Role::Collective(Pattern::Custom) => unsafe {
                    word(result)
                },
                _ => call.freed,
            };
            let is_from_any = role == Role::Recv && call.enter.peer == CommRank::ANY;
            let token = works.add(object, is_from_any.then_some(call.enter.tag), local.reducer);
            exit.event.made = token;
        } else if let Some(object) = arguments.word(Slot::Request) {
            let open_tag = works.complete(object).and_then(|work| work.open_tag);
            // SAFETY: only a receive has an open tag, and its wait has just returned.
            let source = open_tag
                .map_or(CommRank::NONE, |_| CommRank(unsafe { self.library.source_of(object) }));
            let status =
                Status { source, tag: open_tag.unwrap_or(0), bytes: u64::MAX, ..Status::default() };
            ended.extend(
                call.arguments.iter().map(|&token| Status { request: Token(token), ..status }),
            );
        }
        drop(works);
        let has_unseen_waits = ended.iter().any(|status| status.outcome == Outcome::Freed);
        ended.into_iter().for_each(|status| exit.status(call, status));
        exit.finish(call);
        if has_unseen_waits {
            slow_path(|| process.note(UNSEEN_WAITS.into()));
        }
    }
}

fn dropped(request: Token) -> Status<Ticks> {
    Status { request, outcome: Outcome::Freed, ..Status::default() }
}

/// # Safety
/// The call must be that of a group's constructor.
unsafe fn before_create(process: &Process, arguments: Arguments, call: &mut Call) {
    let [object, store] = [Slot::Comm, Slot::Store].map(|slot| arguments.word(slot).unwrap_or(0));
    let [rank, size] = [Slot::Rank, Slot::Size].map(|slot| arguments.int(slot).unwrap_or(0).max(0));
    let mut groups = lock(&process.torch.groups);
    // SAFETY: the argument is an `intrusive_ptr` to a store.
    let prefixes = unsafe { groups.prefixes_of(word(store)) };
    let member = (CommRank(rank), size as u32);
    call.enter.comm = groups.add(process, object, prefixes, member, call.as_origin());
}

/// A collective's, but for its path.
pub fn context(arguments: Arguments) -> Context {
    let reduces =
        matches!(arguments.form.role, Role::Collective(Pattern::Reduce | Pattern::AllReduce));
    // SAFETY: the options of both begin with their operator.
    let reduction = arguments
        .word(Slot::Options)
        .filter(|_| reduces)
        .map(|it| unsafe { objects::reduction(it) });
    Context { reduction, ..Context::default() }
}
