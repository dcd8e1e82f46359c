//! One call, from its entry to its exit, as the contexts that were started then hear of it.

use super::values::Values;
use super::{Context, Operation};
use crate::thread::Thread;
use rankscope_format::clock::monotonic_ns;
use rankscope_format::event::UNKNOWN_SIZE;
use rankscope_sdk::abi::{self, Data};
use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub struct Watch {
    /// Sent and received.
    pub bytes: [u64; 2],
    pub(super) correlation: u64,
    pub(super) thread: u32,
    pub(super) seats: Vec<Seat>,
    pub(super) name: &'static CStr,
    operation: (u32, u32),
    /// None if it goes to no buffer.
    start: Option<u64>,
}

#[derive(Clone, Copy)]
pub(super) struct Seat {
    pub context: &'static Context,
    pub external: u64,
    slot: u64,
}

impl Watch {
    /// `around` is the call whose ids it shares, for a launch.
    #[inline(always)]
    pub(super) fn begin(
        &mut self,
        operation: &Operation,
        name: &'static CStr,
        values: &Values,
        around: Option<&Self>,
    ) {
        // SAFETY: the reference ends with this function.
        let local = &unsafe { Thread::current() }.tools;
        self.seats.clear();
        (self.name, self.start) = (name, None);
        self.operation = (operation.entry.domain, operation.entry.id);
        self.correlation = around.map_or_else(|| local.new_id(), |call| call.correlation);
        local.inside(|thread| {
            self.thread = thread;
            let (mut call, mut is_buffered) = (self.call(abi::ENTER, values, 0), false);
            for &context in operation.contexts.iter().filter(|it| it.is_started.load(Relaxed)) {
                let data = context.data as Data;
                let mut seats_around = around.iter().flat_map(|call| &call.seats);
                call.external = 0;
                call.external = match (
                    seats_around.find(|seat| seat.context.number == context.number),
                    context.request_external,
                ) {
                    (Some(seat), _) => seat.external,
                    // SAFETY: the tool gave this function with this data.
                    (None, Some(request)) if let id @ 1.. = unsafe { request(&call, data) } => id,
                    _ => local.external(context),
                };
                let mut slot = 0;
                // SAFETY: as above.
                context.callback.inspect(|callback| unsafe { callback(&call, &mut slot, data) });
                self.seats.push(Seat { context, external: call.external, slot });
                is_buffered |= context.buffer.is_some();
            }
            // A launch's record is that of its work, which comes later.
            let is_launch = matches!(call.domain, abi::DOMAIN_KERNEL | abi::DOMAIN_COPY);
            self.start = (is_buffered && !is_launch).then(monotonic_ns);
        });
    }

    #[inline(always)]
    pub(super) fn end(&mut self, values: &Values, result: i64) {
        let times = self.start.map(|start| (start, monotonic_ns()));
        // SAFETY: the reference ends with this function.
        unsafe { Thread::current() }.tools.inside(|_| {
            let mut call = self.call(abi::EXIT, values, result);
            for Seat { context, external, slot } in self.seats.iter_mut().rev() {
                call.external = *external;
                // SAFETY: the tool gave this function with this data.
                context
                    .callback
                    .inspect(|callback| unsafe { callback(&call, slot, context.data as Data) });
                if let Some((buffer, times)) = context.buffer.zip(times) {
                    buffer.add(record(&call, times, self.bytes));
                }
            }
        });
    }

    #[inline(always)]
    fn call(&self, phase: u32, values: &Values, result: i64) -> abi::Call {
        abi::Call {
            size: size_of::<abi::Call>(),
            domain: self.operation.0,
            operation: self.operation.1,
            name: self.name.as_ptr(),
            correlation: self.correlation,
            external: 0,
            result,
            thread: self.thread,
            phase,
            internal: std::ptr::from_ref(values).cast(),
        }
    }
}

fn record(call: &abi::Call, (start_ns, end_ns): (u64, u64), bytes: [u64; 2]) -> abi::Record {
    let &abi::Call { domain, operation, name, correlation, external, result, thread, .. } = call;
    let [bytes_sent, bytes_received] = bytes.map(|it| if it == UNKNOWN_SIZE { 0 } else { it });
    let (size, device, stream) = (size_of::<abi::Record>(), 0, 0);
    abi::Record {
        size,
        domain,
        operation,
        name,
        correlation,
        external,
        result,
        thread,
        device,
        stream,
        start_ns,
        end_ns,
        bytes_sent,
        bytes_received,
    }
}
