//! Times Python's garbage collections, by a function of ours in `gc.callbacks`.
//!
//! All that is called here is in Python's stable ABI.

use crate::loader::{self, find_function};
use crate::process::Process;
use crate::thread;
use rankscope_format::activity::Collection;
use rankscope_format::clock;
use rankscope_format::time::LocalTime;
use std::ffi::{c_char, c_int, c_long, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Shorter collections come by the thousand, and only their time is kept.
const SHORTEST_EVENT_NS: u64 = 1_000_000;
const METH_VARARGS: c_int = 1;

type Object = *mut c_void;

struct Api {
    import: unsafe extern "C" fn(*const c_char) -> Object,
    attribute: unsafe extern "C" fn(Object, *const c_char) -> Object,
    new_function: unsafe extern "C" fn(*const Method, Object, Object) -> Object,
    append: unsafe extern "C" fn(Object, Object) -> c_int,
    tuple_item: unsafe extern "C" fn(Object, isize) -> Object,
    dictionary_item: unsafe extern "C" fn(Object, *const c_char) -> Object,
    compare: unsafe extern "C" fn(Object, *const c_char) -> c_int,
    as_long: unsafe extern "C" fn(Object) -> c_long,
    hold: unsafe extern "C" fn(Object),
    release: unsafe extern "C" fn(Object),
    clear_error: unsafe extern "C" fn(),
    none: usize,
}

/// `PyMethodDef`.
#[repr(C)]
struct Method {
    name: *const c_char,
    function: unsafe extern "C" fn(Object, Object) -> Object,
    flags: c_int,
    documentation: *const c_char,
}

static API: OnceLock<Api> = OnceLock::new();
/// The collector never runs twice at once. It is 0 between runs.
static STARTED: AtomicU64 = AtomicU64::new(0);
static TOTAL_NS: AtomicU64 = AtomicU64::new(0);

/// Of all collections so far. Each holds up every thread that runs Python.
pub fn total_ns() -> u64 {
    TOTAL_NS.load(Relaxed)
}

/// Has the interpreter add our callback when it next can. Call it on a thread that runs Python.
pub fn watch() -> Option<()> {
    type AddPendingCall =
        unsafe extern "C" fn(unsafe extern "C" fn(Object) -> c_int, Object) -> c_int;
    API.get().is_none().then_some(())?;
    // SAFETY: these are the types that Python's headers give them. `Py_AddPendingCall` needs no lock.
    unsafe {
        let add_pending_call: AddPendingCall = find_function(c"Py_AddPendingCall")?;
        let api = Api {
            import: find_function(c"PyImport_ImportModule")?,
            attribute: find_function(c"PyObject_GetAttrString")?,
            new_function: find_function(c"PyCFunction_NewEx")?,
            append: find_function(c"PyList_Append")?,
            tuple_item: find_function(c"PyTuple_GetItem")?,
            dictionary_item: find_function(c"PyDict_GetItemString")?,
            compare: find_function(c"PyUnicode_CompareWithASCIIString")?,
            as_long: find_function(c"PyLong_AsLong")?,
            hold: find_function(c"Py_IncRef")?,
            release: find_function(c"Py_DecRef")?,
            clear_error: find_function(c"PyErr_Clear")?,
            none: loader::find_anywhere(c"_Py_NoneStruct")?,
        };
        API.set(api).ok()?;
        add_pending_call(add_callback, null_mut());
    }
    Some(())
}

unsafe extern "C" fn add_callback(_: Object) -> c_int {
    const METHOD: &Method = &Method {
        name: c"rankscope_gc_timer".as_ptr(),
        function: on_collection,
        flags: METH_VARARGS,
        documentation: null(),
    };
    let Some(api) = API.get() else { return 0 };
    // SAFETY: a pending call has the interpreter's lock. Each result is checked before it is used,
    // and `Py_DecRef` takes null.
    unsafe {
        let module = (api.import)(c"gc".as_ptr());
        let list =
            if module.is_null() { module } else { (api.attribute)(module, c"callbacks".as_ptr()) };
        let function =
            if list.is_null() { list } else { (api.new_function)(METHOD, null_mut(), null_mut()) };
        if function.is_null() || (api.append)(list, function) != 0 {
            (api.clear_error)();
        }
        [function, list, module].into_iter().for_each(|object| (api.release)(object));
    }
    0
}

/// Its arguments are the phase, and a dictionary.
unsafe extern "C" fn on_collection(_: Object, arguments: Object) -> Object {
    let Some(api) = API.get() else { return null_mut() };
    // SAFETY: the collector calls it with the interpreter's lock, and with those two.
    unsafe {
        let details = (api.tuple_item)(arguments, 1);
        if details.is_null() {
            return null_mut();
        }
        let now = clock::now();
        if (api.compare)((api.tuple_item)(arguments, 0), c"start".as_ptr()) == 0 {
            STARTED.store(now.0, Relaxed);
        } else if let start @ 1.. = STARTED.swap(0, Relaxed) {
            let (start, duration) = (LocalTime(start), now.since(LocalTime(start)));
            TOTAL_NS.fetch_add(duration, Relaxed);
            // A forked child has the callback too, and must not begin a log for it.
            if duration >= SHORTEST_EVENT_NS && Process::existing().is_some() {
                let generation = (api.dictionary_item)(details, c"generation".as_ptr());
                let generation =
                    if generation.is_null() { 0 } else { (api.as_long)(generation) as u32 };
                thread::record(|_, lane| lane.activity(Collection { start, duration, generation }));
            }
        }
        (api.hold)(api.none as Object);
    }
    api.none as Object
}
