//! Contexts and buffers. They and their closures last for the process's life.

use super::{Batch, Call, Domain, Result, api, checked, contained};
use crate::abi;
use std::marker::PhantomData;
use std::ptr;

/// Makes contexts and buffers, which only [`Tool::initialize`](super::Tool::initialize) may do.
pub struct Setup(pub(super) PhantomData<*const ()>);

/// What a full buffer does with a further record.
#[derive(Clone, Copy, Debug)]
pub enum Policy {
    /// The thread waits for room.
    Lossless,
    Discard,
}

#[derive(Clone, Copy)]
pub struct Buffer(usize);

#[derive(Clone, Copy)]
pub struct Context(usize);

#[must_use]
pub struct ContextBuilder<'a> {
    selections: Vec<(Domain, &'a [&'a str])>,
    buffer: Option<Buffer>,
    closures: Closures,
}

type OnCall = dyn Fn(Call, &mut u64) + Send + Sync;
type Request = dyn Fn(Call) -> u64 + Send + Sync;

#[derive(Default)]
struct Closures {
    on_call: Option<Box<OnCall>>,
    request: Option<Box<Request>>,
}

impl Setup {
    /// It holds `capacity` records, and `deliver` gets them on a thread of its own once there are
    /// `watermark` of them.
    pub fn buffer<F>(
        &self,
        capacity: usize,
        watermark: usize,
        policy: Policy,
        deliver: F,
    ) -> Result<Buffer>
    where
        F: FnMut(Batch) + Send + 'static,
    {
        unsafe extern "C" fn call<F: FnMut(Batch)>(
            records: *const *const abi::Record,
            count: usize,
            dropped: u64,
            closure: abi::Data,
        ) {
            // SAFETY: the list is never null, and only the buffer's thread uses the closure.
            let (records, closure) = unsafe {
                (std::slice::from_raw_parts(records.cast(), count), &mut *closure.cast::<F>())
            };
            contained(|| closure(Batch { records, dropped }));
        }
        let options = abi::BufferOptions {
            size: size_of::<abi::BufferOptions>(),
            capacity,
            watermark,
            policy: if matches!(policy, Policy::Lossless) { abi::LOSSLESS } else { abi::DISCARD },
            deliver: Some(call::<F>),
            data: Box::into_raw(Box::new(deliver)).cast(),
        };
        let mut buffer = ptr::null();
        // SAFETY: both pointers are valid.
        checked(unsafe { (api().create_buffer)(&options, &mut buffer) })?;
        Ok(Buffer(buffer as usize))
    }

    pub fn context(&self) -> ContextBuilder<'_> {
        ContextBuilder { selections: Vec::new(), buffer: None, closures: Closures::default() }
    }
}

impl<'a> ContextBuilder<'a> {
    /// With no `operations`, the whole domain.
    pub fn select(mut self, domain: Domain, operations: &'a [&'a str]) -> Self {
        self.selections.push((domain, operations));
        self
    }

    /// On the caller's thread, at entry and at exit. The slot starts as 0, and lasts between them.
    pub fn on_call(mut self, callback: impl Fn(Call, &mut u64) + Send + Sync + 'static) -> Self {
        self.closures.on_call = Some(Box::new(callback));
        self
    }

    pub fn buffer(self, buffer: Buffer) -> Self {
        Self { buffer: Some(buffer), ..self }
    }

    /// Asked before each entry. If it gives 0, the thread's last pushed id is used.
    pub fn external_ids(mut self, request: impl Fn(Call) -> u64 + Send + Sync + 'static) -> Self {
        self.closures.request = Some(Box::new(request));
        self
    }

    /// The context gets nothing until it is started.
    pub fn build(self) -> Result<Context> {
        let options = abi::ContextOptions {
            size: size_of::<abi::ContextOptions>(),
            callback: self.closures.on_call.is_some().then_some(on_call),
            buffer: self.buffer.map_or(0, |buffer| buffer.0) as abi::Buffer,
            request_external: self.closures.request.is_some().then_some(request),
            data: Box::into_raw(Box::new(self.closures)).cast(),
        };
        let mut context = ptr::null();
        // SAFETY: both pointers are valid.
        checked(unsafe { (api().create_context)(&options, &mut context) })?;
        for (domain, names) in self.selections {
            let ids: Vec<_> =
                names.iter().map(|name| domain.operation(name)).collect::<Result<_>>()?;
            // SAFETY: the list has that length.
            checked(unsafe { (api().select)(context, domain.0, ids.as_ptr(), ids.len()) })?;
        }
        Ok(Context(context as usize))
    }
}

unsafe extern "C" fn on_call(call: &abi::Call, slot: &mut u64, closures: abi::Data) {
    // SAFETY: `build` leaked them.
    let closure = unsafe { &(*closures.cast::<Closures>()).on_call };
    contained(|| closure.as_ref().map(|closure| closure(Call(call), slot)));
}

unsafe extern "C" fn request(call: &abi::Call, closures: abi::Data) -> u64 {
    // SAFETY: `build` leaked them.
    let closure = unsafe { &(*closures.cast::<Closures>()).request };
    contained(|| closure.as_ref().map(|closure| closure(Call(call)))).flatten().unwrap_or(0)
}

impl Buffer {
    /// Returns once all records so far have been delivered. It fails inside a delivery.
    pub fn flush(self) -> Result<()> {
        // SAFETY: the recorder made the handle.
        checked(unsafe { (api().flush)(self.0 as abi::Buffer) })
    }
}

impl Context {
    pub fn start(self) {
        // SAFETY: the recorder made the handle.
        unsafe { (api().start)(self.0 as abi::Context) };
    }

    /// It still gets the exit of a call whose entry it has had.
    pub fn stop(self) {
        // SAFETY: the recorder made the handle.
        unsafe { (api().stop)(self.0 as abi::Context) };
    }

    /// For this thread's calls from here on, and their GPU work.
    pub fn push_external(self, id: u64) {
        // SAFETY: the recorder made the handle.
        unsafe { (api().push_external)(self.0 as abi::Context, id) };
    }

    pub fn pop_external(self) -> Option<u64> {
        let mut id = 0;
        // SAFETY: the recorder made the handle, and the pointer is valid.
        (unsafe { (api().pop_external)(self.0 as abi::Context, &mut id) } == abi::OK).then_some(id)
    }
}
