//! One call, from its entry to its exit, as it is reported to the contexts that were started then.

use super::values::Values;
use super::{Context, Operation};
use crate::thread::Thread;
use rankscope_format::clock::now;
use rankscope_format::event::known_size;
use rankscope_format::time::LocalTime;
use rankscope_sdk::abi::{self, Data};
use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub struct ToolCall {
    /// Sent and received.
    pub bytes: [u64; 2],
    pub(super) correlation: u64,
    thread: u32,
    subscribers: Vec<Subscriber>,
    pub(super) name: &'static CStr,
    operation: (u32, u32),
    /// None if it goes to no buffer.
    start: Option<LocalTime>,
}

#[derive(Clone, Copy)]
pub(super) struct Subscriber {
    context: &'static Context,
    pub external: u64,
    slot: u64,
}

impl ToolCall {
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
        self.subscribers.clear();
        (self.name, self.start) = (name, None);
        self.operation = (operation.entry.domain, operation.entry.id);
        self.correlation = around.map_or_else(|| local.new_id(), |call| call.correlation);
        local.inside(|thread| {
            self.thread = thread;
            let (mut call, mut is_buffered) = (self.call(abi::ENTER, values, 0), false);
            for &context in operation.contexts.iter().filter(|it| it.is_started.load(Relaxed)) {
                let data = context.data as Data;
                let inherited = around.and_then(|call| call.subscriber(context));
                call.external = 0;
                call.external = match (inherited, context.request_external) {
                    (Some(subscriber), _) => subscriber.external,
                    // SAFETY: the tool gave this function with this data.
                    (None, Some(request)) if let id @ 1.. = unsafe { request(&call, data) } => id,
                    _ => local.external(context),
                };
                let mut slot = 0;
                // SAFETY: as above.
                context.callback.inspect(|callback| unsafe { callback(&call, &mut slot, data) });
                self.subscribers.push(Subscriber { context, external: call.external, slot });
                is_buffered |= context.buffer.is_some();
            }
            // A launch's record is that of its work, which comes later.
            let is_launch = matches!(call.domain, abi::DOMAIN_KERNEL | abi::DOMAIN_COPY);
            self.start = (is_buffered && !is_launch).then(now);
        });
    }

    #[inline(always)]
    pub(super) fn end(&mut self, values: &Values, result: i64) {
        let times = self.start.map(|start| (start, now()));
        // SAFETY: the reference ends with this function.
        unsafe { Thread::current() }.tools.inside(|_| {
            let mut call = self.call(abi::EXIT, values, result);
            for Subscriber { context, external, slot } in self.subscribers.iter_mut().rev() {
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
    pub(super) fn subscriber(&self, context: &Context) -> Option<&Subscriber> {
        self.subscribers.iter().find(|subscriber| subscriber.context.number == context.number)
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

fn record(call: &abi::Call, (start, end): (LocalTime, LocalTime), bytes: [u64; 2]) -> abi::Record {
    abi::Record {
        size: size_of::<abi::Record>(),
        domain: call.domain,
        operation: call.operation,
        name: call.name,
        correlation: call.correlation,
        external: call.external,
        result: call.result,
        thread: call.thread,
        device: 0,
        stream: 0,
        start_ns: start.0,
        end_ns: end.0,
        bytes_sent: known_size(bytes[0]).unwrap_or(0),
        bytes_received: known_size(bytes[1]).unwrap_or(0),
    }
}
