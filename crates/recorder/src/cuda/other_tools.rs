//! Notices another tool's first call of CUPTI, which serves one client at a time.
//!
//! The functions by which a client can begin are exported here. Each hands CUPTI over, and then
//! jumps to the real one. Our own calls go to the library directly.

use crate::{arch, loader};
use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicUsize;

const NOT_INITIALIZED: c_int = 15;

macro_rules! entry_points {
    ($($name:ident)*) => {
        #[allow(non_camel_case_types)]
        enum Number { $($name,)* }

        const NAMES: &[&str] = &[$(concat!(stringify!($name), "\0")),*];

        $(arch::detour!($name, Number::$name as u32, real_function);)*
    };
}

entry_points! {
    cuptiSubscribe
    cuptiSubscribe_v2
    cuptiActivityRegisterCallbacks
    cuptiActivityRegisterTimestampCallback
    cuptiActivitySetAttribute
    cuptiActivityEnable
    cuptiActivityEnableAndDump
    cuptiActivityEnableContext
    cuptiActivityEnableDriverApi
    cuptiActivityEnableRuntimeApi
    cuptiActivityEnableHWTrace
    cuptiSetThreadIdType
    cuptiProfilerInitialize
    cuptiPCSamplingEnable
    cuptiFinalize
}

static ASKED_FOR: [AtomicUsize; NAMES.len()] = [const { AtomicUsize::new(0) }; NAMES.len()];

/// If `name` is exported here: where to keep the function that `dlsym` was asked for in its place.
pub fn asked_for(name: &CStr) -> Option<&'static AtomicUsize> {
    let number = NAMES.iter().position(|it| it.as_bytes() == name.to_bytes_with_nul())?;
    Some(&ASKED_FOR[number])
}

extern "C" fn real_function(number: u32, caller: usize) -> usize {
    extern "C" fn absent() -> c_int {
        NOT_INITIALIZED
    }
    let real = super::isolated(|| {
        let name = CStr::from_bytes_with_nul(NAMES[number as usize].as_bytes()).ok()?;
        let real = loader::resolve_name(name, &ASKED_FOR[number as usize], caller)?;
        // A panic of ours must not keep the call from the library.
        super::isolated(|| super::hand_over_cupti(name, caller));
        Some(real)
    });
    real.flatten().unwrap_or(absent as *const () as usize)
}
