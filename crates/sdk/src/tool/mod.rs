//! Tools that observe a job's calls, GPU work and annotations. See `docs/reference/annotations.md`.
//!
//! A tool is a `cdylib` with a type that implements [`Tool`], and names it to [`tool!`](crate::tool!).
//! A panic in its code is caught, and the job goes on.

mod events;
mod setup;

pub use events::{Batch, Call, Phase, Record, Value};
pub use setup::{Buffer, Context, ContextBuilder, Policy, Setup};

use crate::abi;
use std::ffi::{CStr, CString, c_char, c_int};
use std::fmt;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

static API: OnceLock<&'static abi::Api> = OnceLock::new();

pub trait Tool: Send + Sync + Sized + 'static {
    /// Before the process's first call or annotation. An error leaves the tool out.
    fn initialize(setup: &Setup) -> Result<Self>;

    /// At exit, once all buffers have been delivered.
    fn finalize(&self) {}
}

/// Makes this library the [`Tool`] of that type.
#[macro_export]
macro_rules! tool {
    ($tool:ty) => {
        const _: () = {
            static TOOL: ::std::sync::OnceLock<$tool> = ::std::sync::OnceLock::new();

            extern "C" fn initialize(api: &'static $crate::abi::Api) -> ::std::ffi::c_int {
                $crate::tool::initialize(api, &TOOL)
            }

            extern "C" fn finalize() {
                $crate::tool::finalize(&TOOL)
            }

            #[unsafe(export_name = "rankscope_tool")]
            static DESCRIPTION: $crate::abi::Description = $crate::abi::Description {
                size: ::std::mem::size_of::<$crate::abi::Description>(),
                version: $crate::abi::VERSION,
                initialize: Some(initialize),
                finalize: Some(finalize),
            };
        };
    };
}

#[doc(hidden)]
pub fn initialize<T: Tool>(api: &'static abi::Api, place: &OnceLock<T>) -> c_int {
    API.get_or_init(|| api);
    match contained(|| T::initialize(&Setup(PhantomData))) {
        Some(Ok(tool)) => place.set(tool).is_err().into(),
        Some(Err(error)) => {
            eprintln!("{}: {error}", std::any::type_name::<T>());
            1
        }
        None => 1,
    }
}

#[doc(hidden)]
pub fn finalize<T: Tool>(place: &OnceLock<T>) {
    contained(|| place.get().map(T::finalize));
}

fn contained<T>(code: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(code)).ok()
}

fn api() -> &'static abi::Api {
    API.get().expect("the tool has been initialised")
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Error {
    Invalid,
    /// It cannot be done from where it was asked, as a flush from inside a delivery.
    NotNow,
    NoSuchOperation(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl std::error::Error for Error {}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Invalid => out.write_str("an argument is out of range"),
            Self::NotNow => out.write_str("that cannot be done from here"),
            Self::NoSuchOperation(name) => write!(out, "its domain has no operation {name}"),
        }
    }
}

fn checked(status: abi::Status) -> Result<()> {
    match status {
        abi::OK => Ok(()),
        abi::NOT_NOW => Err(Error::NotNow),
        _ => Err(Error::Invalid),
    }
}

/// # Safety
/// `name` must be null, or one of the recorder's, which last for good.
unsafe fn lasting(name: *const c_char) -> Option<&'static CStr> {
    // SAFETY: the caller's promise.
    (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Domain(pub u32);

impl Domain {
    pub const MPI: Self = Self(abi::DOMAIN_MPI);
    /// NCCL and RCCL.
    pub const CCL: Self = Self(abi::DOMAIN_CCL);
    pub const ANNOTATION: Self = Self(abi::DOMAIN_ANNOTATION);
    /// These two need `--gpu`.
    pub const KERNEL: Self = Self(abi::DOMAIN_KERNEL);
    pub const COPY: Self = Self(abi::DOMAIN_COPY);

    pub fn all() -> impl Iterator<Item = Self> {
        (1..).map(Self).take_while(|domain| domain.name().is_some())
    }

    pub fn name(self) -> Option<&'static CStr> {
        // SAFETY: it is the recorder's.
        unsafe { lasting((api().domain_name)(self.0)) }
    }

    /// Each with its id, which is the same in every release.
    pub fn operations(self) -> impl Iterator<Item = (u32, &'static CStr)> {
        (0..).map_while(move |index| {
            let id = (api().operation_at)(self.0, index);
            // SAFETY: it is the recorder's.
            Some((id, unsafe { lasting((api().operation_name)(self.0, id)) }?))
        })
    }

    pub fn operation(self, name: &str) -> Result<u32> {
        // SAFETY: the name is terminated.
        let id = CString::new(name)
            .map(|name| unsafe { (api().operation_named)(self.0, name.as_ptr()) });
        id.ok().filter(|&id| id != 0).ok_or_else(|| Error::NoSuchOperation(name.into()))
    }
}

/// The clock of records: `CLOCK_MONOTONIC`.
pub fn now_ns() -> u64 {
    (api().now_ns)()
}

/// MPI's, else the launcher's, else NCCL's.
pub fn rank() -> Option<u32> {
    (api().rank)().try_into().ok()
}
