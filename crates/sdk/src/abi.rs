//! `include/rankscope_tool.h`, which describes all of this. A test holds the two together.

use std::ffi::{c_char, c_int, c_void};

pub const VERSION: u64 = 1;
pub const SYMBOL: &str = "rankscope_tool";

pub type Status = u32;
pub const OK: Status = 0;
pub const INVALID: Status = 1;
pub const NOT_NOW: Status = 2;
pub const NONE: Status = 3;

pub const DOMAIN_MPI: u32 = 1;
pub const DOMAIN_CCL: u32 = 2;
pub const DOMAIN_ANNOTATION: u32 = 3;
pub const DOMAIN_KERNEL: u32 = 4;
pub const DOMAIN_COPY: u32 = 5;

pub const ENTER: u32 = 1;
pub const EXIT: u32 = 2;

pub const LOSSLESS: u64 = 1;
pub const DISCARD: u64 = 2;

pub const TYPE_INTEGER: u64 = 1;
pub const TYPE_HANDLE: u64 = 2;
pub const TYPE_POINTER: u64 = 3;
pub const TYPE_TEXT: u64 = 4;
pub const TYPE_REAL: u64 = 5;

pub type Context = *const c_void;
pub type Buffer = *const c_void;
pub type Data = *mut c_void;

pub type Callback = unsafe extern "C" fn(&Call, &mut u64, Data);
pub type RequestExternal = unsafe extern "C" fn(&Call, Data) -> u64;
pub type Deliver = unsafe extern "C" fn(*const *const Record, usize, u64, Data);
pub type Visit = unsafe extern "C" fn(*const c_char, *const c_char, Data) -> c_int;

/// Declares the structs, and [`LAYOUTS`].
macro_rules! structs {
    ($($(#[$meta:meta])* $name:ident = $in_c:literal { $($field:ident: $type:ty,)* })*) => {
        $(
            $(#[$meta])*
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub struct $name {
                $(pub $field: $type,)*
            }
        )*

        /// Each struct's name in C, its size, and its fields' offsets.
        #[doc(hidden)]
        pub const LAYOUTS: &[(&str, usize, &[(&str, usize)])] = &[$(
            ($in_c, size_of::<$name>(), &[$((stringify!($field), std::mem::offset_of!($name, $field))),*])
        ),*];
    };
}

structs! {
    Call = "rankscope_call" {
        size: usize,
        domain: u32,
        operation: u32,
        name: *const c_char,
        correlation: u64,
        external: u64,
        result: i64,
        thread: u32,
        phase: u32,
        internal: *const c_void,
    }

    Argument = "rankscope_argument" {
        size: usize,
        name: *const c_char,
        r#type: u64,
        value: u64,
    }

    Record = "rankscope_record" {
        size: usize,
        domain: u32,
        operation: u32,
        name: *const c_char,
        correlation: u64,
        external: u64,
        result: i64,
        thread: u32,
        device: u32,
        stream: u64,
        start_ns: u64,
        end_ns: u64,
        bytes_sent: u64,
        bytes_received: u64,
    }

    BufferOptions = "rankscope_buffer_options" {
        size: usize,
        capacity: usize,
        watermark: usize,
        policy: u64,
        deliver: Option<Deliver>,
        data: Data,
    }

    ContextOptions = "rankscope_context_options" {
        size: usize,
        callback: Option<Callback>,
        buffer: Buffer,
        request_external: Option<RequestExternal>,
        data: Data,
    }

    Api = "rankscope_api" {
        size: usize,
        create_buffer: unsafe extern "C" fn(*const BufferOptions, *mut Buffer) -> Status,
        create_context: unsafe extern "C" fn(*const ContextOptions, *mut Context) -> Status,
        select: unsafe extern "C" fn(Context, u32, *const u32, usize) -> Status,
        start: unsafe extern "C" fn(Context) -> Status,
        stop: unsafe extern "C" fn(Context) -> Status,
        flush: unsafe extern "C" fn(Buffer) -> Status,
        push_external: unsafe extern "C" fn(Context, u64) -> Status,
        pop_external: unsafe extern "C" fn(Context, *mut u64) -> Status,
        argument: unsafe extern "C" fn(*const Call, u32, *mut Argument) -> Status,
        each_argument: unsafe extern "C" fn(*const Call, Option<Visit>, Data) -> Status,
        domain_name: extern "C" fn(u32) -> *const c_char,
        operation_at: extern "C" fn(u32, u32) -> u32,
        operation_named: unsafe extern "C" fn(u32, *const c_char) -> u32,
        operation_name: extern "C" fn(u32, u32) -> *const c_char,
        now_ns: extern "C" fn() -> u64,
        rank: extern "C" fn() -> i64,
    }

    Description = "rankscope_tool_description" {
        size: usize,
        version: u64,
        initialize: Option<unsafe extern "C" fn(&'static Api) -> c_int>,
        finalize: Option<unsafe extern "C" fn()>,
    }
}

// SAFETY: its one pointer is to a name that is never freed or changed.
unsafe impl Send for Record {}

impl Description {
    /// Checks what a library has under [`SYMBOL`].
    ///
    /// # Safety
    /// `address` must be that symbol's, in a library that stays loaded.
    pub unsafe fn at(address: usize) -> Result<Self, String> {
        // SAFETY: every version begins with these two.
        let [size, version] = unsafe { *(address as *const [u64; 2]) };
        if version != VERSION {
            return Err(format!(
                "it is for version {version} of the tool interface, and this is version {VERSION}"
            ));
        }
        // SAFETY: it says that it is large enough.
        let whole =
            (size >= size_of::<Self>() as u64).then(|| unsafe { *(address as *const Self) });
        whole.filter(|it| it.initialize.is_some()).ok_or("its rankscope_tool is incomplete".into())
    }
}
