//! The functions that tools call. A handle is the address of a `Context` or a `Buffer` that is
//! never freed. Every pointer may be null, and is otherwise as the header describes it.

use super::Local;
use super::values::Values;
use super::{Buffer, Context, Registrations, catalogue};
use crate::isolated;
use crate::process::Process;
use rankscope_format::clock;
use rankscope_format::launch::Launch;
use rankscope_format::process::RankSource;
use rankscope_format::rank::WorldRank;
use rankscope_sdk::abi::{self, Status};
use std::ffi::{CStr, c_char};
use std::ptr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub static API: abi::Api = abi::Api {
    size: size_of::<abi::Api>(),
    create_buffer,
    create_context,
    select,
    start: set_started::<true>,
    stop: set_started::<false>,
    flush,
    push_external,
    pop_external,
    argument,
    each_argument,
    domain_name,
    operation_at,
    operation_named,
    operation_name,
    now_ns,
    rank,
};

/// None is [`abi::INVALID`].
fn answer(work: impl FnOnce() -> Option<Status>) -> Status {
    isolated(work).flatten().unwrap_or(abi::INVALID)
}

fn registering(work: impl FnOnce(&mut Registrations) -> Option<()>) -> Status {
    answer(|| {
        Local::with(|local| match &mut *local.registered.borrow_mut() {
            Some(registered) => work(registered).map(|()| abi::OK),
            None => Some(abi::NOT_NOW),
        })
    })
}

/// # Safety
/// `options` must be null, or begin with its size.
unsafe fn sized<'a, T>(options: *const T) -> Option<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { (*options.cast::<usize>().as_ref()? >= size_of::<T>()).then(|| &*options) }
}

/// # Safety
/// `handle` must be null, or one that was made for a `T`.
unsafe fn behind<T>(handle: *const std::ffi::c_void) -> Option<&'static T> {
    // SAFETY: the caller's promise.
    unsafe { handle.cast::<T>().as_ref() }
}

unsafe extern "C" fn create_buffer(
    options: *const abi::BufferOptions,
    out: *mut abi::Buffer,
) -> Status {
    registering(|registered| {
        // SAFETY: the tool's promise.
        let (options, out) = unsafe { (sized(options)?, out.as_mut()?) };
        let buffer = Buffer::start(options)?;
        registered.buffers.push(buffer);
        *out = ptr::from_ref(buffer).cast();
        Some(())
    })
}

unsafe extern "C" fn create_context(
    options: *const abi::ContextOptions,
    out: *mut abi::Context,
) -> Status {
    registering(|registered| {
        // SAFETY: the tool's promise.
        let (options, out) = unsafe { (sized(options)?, out.as_mut()?) };
        let context = Context {
            number: registered.contexts,
            callback: options.callback,
            request_external: options.request_external,
            // SAFETY: the tool's promise.
            buffer: unsafe { behind(options.buffer) },
            data: options.data as usize,
            is_started: AtomicBool::new(false),
        };
        registered.contexts += 1;
        *out = Box::into_raw(Box::new(context)).cast();
        Some(())
    })
}

unsafe extern "C" fn select(
    context: abi::Context,
    domain: u32,
    ids: *const u32,
    count: usize,
) -> Status {
    registering(|registered| {
        // SAFETY: the tool's promise.
        let context = unsafe { behind::<Context>(context) }?;
        let entries: Vec<_> = match count {
            0 => catalogue::domain_name(domain).map(|_| catalogue::of_domain(domain).collect())?,
            _ if ids.is_null() => return None,
            _ => {
                // SAFETY: the tool's promise.
                let ids = unsafe { std::slice::from_raw_parts(ids, count) };
                ids.iter().map(|&id| catalogue::find(domain, id)).collect::<Option<_>>()?
            }
        };
        registered.selections.extend(entries.into_iter().map(|entry| (context, entry)));
        Some(())
    })
}

unsafe extern "C" fn set_started<const IS_STARTED: bool>(context: abi::Context) -> Status {
    // SAFETY: the tool's promise.
    let context = unsafe { behind::<Context>(context) };
    context.inspect(|it| it.is_started.store(IS_STARTED, Relaxed)).map_or(abi::INVALID, |_| abi::OK)
}

unsafe extern "C" fn flush(buffer: abi::Buffer) -> Status {
    answer(|| {
        // SAFETY: the tool's promise.
        let buffer = unsafe { behind::<Buffer>(buffer) }?;
        // A forked child lacks the buffer's thread.
        let has_thread =
            Process::existing().is_some_and(|it| matches!(it.tools.get(), Some(Some(_))));
        if !has_thread || Local::with(|local| local.is_delivering.get()) {
            return Some(abi::NOT_NOW);
        }
        buffer.flush();
        Some(abi::OK)
    })
}

unsafe extern "C" fn push_external(context: abi::Context, id: u64) -> Status {
    answer(|| {
        // SAFETY: the tool's promise.
        let context = unsafe { behind(context) }?;
        Local::with(|local| local.change_externals(context, |ids| ids.push(id)));
        Some(abi::OK)
    })
}

unsafe extern "C" fn pop_external(context: abi::Context, out: *mut u64) -> Status {
    answer(|| {
        // SAFETY: the tool's promise.
        let (context, out) = unsafe { (behind(context)?, out.as_mut()) };
        let Some(id) = Local::with(|local| local.change_externals(context, Vec::pop)) else {
            return Some(abi::NONE);
        };
        out.into_iter().for_each(|out| *out = id);
        Some(abi::OK)
    })
}

/// # Safety
/// `call` must be null, or the one that a callback in progress was given.
unsafe fn values_of<'a>(call: *const abi::Call) -> Option<&'a Values<'a>> {
    // SAFETY: the caller's promise.
    unsafe { call.as_ref()?.internal.cast::<Values>().as_ref() }
}

unsafe extern "C" fn argument(
    call: *const abi::Call,
    index: u32,
    out: *mut abi::Argument,
) -> Status {
    answer(|| {
        // SAFETY: the tool's promise.
        let (values, out) = unsafe { (values_of(call)?, sized(out).and(Some(out))?.as_mut()?) };
        let Some((name, value)) = values.get(index as usize) else { return Some(abi::NONE) };
        (out.name, (out.r#type, out.value)) = (name.as_ptr(), value.to_abi());
        Some(abi::OK)
    })
}

unsafe extern "C" fn each_argument(
    call: *const abi::Call,
    visit: Option<abi::Visit>,
    data: abi::Data,
) -> Status {
    answer(|| {
        // SAFETY: the tool's promise.
        let (values, visit) = (unsafe { values_of(call) }?, visit?);
        for (name, value) in (0..).map_while(|index| values.get(index)) {
            let mut text = value.to_text();
            text.push(0);
            // SAFETY: both texts are terminated.
            if unsafe { visit(name.as_ptr(), text.as_ptr().cast(), data) } != 0 {
                break;
            }
        }
        Some(abi::OK)
    })
}

extern "C" fn domain_name(domain: u32) -> *const c_char {
    catalogue::domain_name(domain).map_or(ptr::null(), CStr::as_ptr)
}

extern "C" fn operation_at(domain: u32, index: u32) -> u32 {
    catalogue::of_domain(domain).nth(index as usize).map_or(0, |entry| entry.id)
}

unsafe extern "C" fn operation_named(domain: u32, name: *const c_char) -> u32 {
    // SAFETY: the tool's promise.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
    catalogue::of_domain(domain).find(|entry| Some(entry.name) == name).map_or(0, |entry| entry.id)
}

extern "C" fn operation_name(domain: u32, id: u32) -> *const c_char {
    catalogue::find(domain, id).map_or(ptr::null(), |entry| entry.name.as_ptr())
}

extern "C" fn now_ns() -> u64 {
    clock::now().0
}

extern "C" fn rank() -> i64 {
    static LAUNCHERS: LazyLock<Option<WorldRank>> = LazyLock::new(|| Launch::detect().rank);
    let rank_info = Process::get().log().map(|log| log.rank_info()).unwrap_or_default();
    let of = |source| (rank_info.source == source).then_some(rank_info.rank);
    of(RankSource::Mpi).or(*LAUNCHERS).or(of(RankSource::Ccl)).map_or(-1, |rank| rank.0.into())
}
