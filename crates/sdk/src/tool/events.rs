//! What callbacks and buffers are given.

use super::{Domain, api, lasting};
use crate::abi;
use std::ffi::{CStr, c_char, c_int, c_void};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Enter,
    Exit,
}

/// A call in progress.
#[derive(Clone, Copy)]
pub struct Call<'a>(pub(super) &'a abi::Call);

/// Something that is over. Times are those of [`now_ns`](super::now_ns).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Record {
    pub domain: Domain,
    pub operation: u32,
    pub name: &'static CStr,
    pub correlation: u64,
    pub external: u64,
    pub result: i64,
    /// For GPU work, the thread that launched it.
    pub thread: u32,
    pub device: u32,
    pub stream: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub(super) records: &'a [&'a abi::Record],
    /// Since the batch before.
    pub dropped: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    Integer(i64),
    /// One of MPI's.
    Handle(u64),
    Pointer(*mut c_void),
    Text(&'a CStr),
    Real(f64),
}

impl<'a> Call<'a> {
    pub fn domain(self) -> Domain {
        Domain(self.0.domain)
    }

    pub fn operation(self) -> u32 {
        self.0.operation
    }

    /// The function's, the annotation's or the kernel's.
    pub fn name(self) -> &'static CStr {
        // SAFETY: it is the recorder's.
        unsafe { lasting(self.0.name) }.unwrap_or_default()
    }

    pub fn phase(self) -> Phase {
        if self.0.phase == abi::ENTER { Phase::Enter } else { Phase::Exit }
    }

    /// No other call of the process has it. The call's GPU work does.
    pub fn correlation(self) -> u64 {
        self.0.correlation
    }

    /// The tool's own, or 0.
    pub fn external(self) -> u64 {
        self.0.external
    }

    pub fn thread(self) -> u32 {
        self.0.thread
    }

    pub fn result(self) -> Option<i64> {
        (self.phase() == Phase::Exit).then_some(self.0.result)
    }

    /// With their names, in the order of the function's declaration.
    pub fn arguments(self) -> impl Iterator<Item = (&'static CStr, Value<'a>)> {
        (0..).map_while(move |index| {
            let (size, name) = (size_of::<abi::Argument>(), std::ptr::null());
            let mut found = abi::Argument { size, name, r#type: 0, value: 0 };
            // SAFETY: the call is in progress, and the recorder says what type the value has.
            unsafe {
                ((api().argument)(self.0, index, &mut found) == abi::OK).then_some(())?;
                let value = match found.r#type {
                    abi::TYPE_INTEGER => Value::Integer(found.value as i64),
                    abi::TYPE_POINTER => Value::Pointer(found.value as *mut c_void),
                    abi::TYPE_TEXT => Value::Text(CStr::from_ptr(found.value as *const c_char)),
                    abi::TYPE_REAL => Value::Real(f64::from_bits(found.value)),
                    _ => Value::Handle(found.value),
                };
                Some((lasting(found.name)?, value))
            }
        })
    }

    /// Each argument's name, and its value as text.
    pub fn texts(self) -> Vec<(String, String)> {
        unsafe extern "C" fn visit(
            name: *const c_char,
            text: *const c_char,
            all: abi::Data,
        ) -> c_int {
            // SAFETY: both are terminated, and `all` is the list below.
            unsafe {
                let pair = [name, text].map(|it| CStr::from_ptr(it).to_string_lossy().into_owned());
                (*all.cast::<Vec<(String, String)>>()).push(pair.into());
            }
            0
        }
        let mut all = Vec::new();
        // SAFETY: the call is in progress.
        unsafe { (api().each_argument)(self.0, Some(visit), (&raw mut all).cast()) };
        all
    }
}

impl Batch<'_> {
    pub fn records(self) -> impl ExactSizeIterator<Item = Record> {
        self.records.iter().map(|record| Record {
            domain: Domain(record.domain),
            operation: record.operation,
            // SAFETY: it is the recorder's.
            name: unsafe { lasting(record.name) }.unwrap_or_default(),
            correlation: record.correlation,
            external: record.external,
            result: record.result,
            thread: record.thread,
            device: record.device,
            stream: record.stream,
            start_ns: record.start_ns,
            end_ns: record.end_ns,
            bytes_sent: record.bytes_sent,
            bytes_received: record.bytes_received,
        })
    }
}
