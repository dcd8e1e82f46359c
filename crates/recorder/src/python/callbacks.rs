//! Has the interpreter call us: around each garbage collection, and when its main thread ends.
//!
//! All that is called here is in Python's stable ABI.

use super::{exceptions, gc};
use crate::loader::{self, find_function};
use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

const METH_VARARGS: c_int = 1;

pub type Object = *mut c_void;

pub struct Api {
    import: unsafe extern "C" fn(*const c_char) -> Object,
    attribute: unsafe extern "C" fn(Object, *const c_char) -> Object,
    new_function: unsafe extern "C" fn(*const Method, Object, Object) -> Object,
    call_method: unsafe extern "C" fn(Object, *const c_char, *const c_char, ...) -> Object,
    pub from_sys: unsafe extern "C" fn(*const c_char) -> Object,
    pub tuple_item: unsafe extern "C" fn(Object, isize) -> Object,
    pub dictionary_item: unsafe extern "C" fn(Object, *const c_char) -> Object,
    pub compare: unsafe extern "C" fn(Object, *const c_char) -> c_int,
    pub as_long: unsafe extern "C" fn(Object) -> c_long,
    hold: unsafe extern "C" fn(Object),
    release: unsafe extern "C" fn(Object),
    pub clear_error: unsafe extern "C" fn(),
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

/// Has the interpreter add our callbacks when it next can. Call it on a thread that runs Python.
pub fn install() -> Option<()> {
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
            call_method: find_function(c"PyObject_CallMethod")?,
            from_sys: find_function(c"PySys_GetObject")?,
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
        add_pending_call(add_callbacks, null_mut());
    }
    Some(())
}

unsafe extern "C" fn add_callbacks(_: Object) -> c_int {
    const fn method(
        name: &CStr,
        function: unsafe extern "C" fn(Object, Object) -> Object,
    ) -> Method {
        Method { name: name.as_ptr(), function, flags: METH_VARARGS, documentation: null() }
    }
    const ON_COLLECTION: &Method = &method(c"rankscope_gc_timer", on_collection);
    const ON_END: &Method = &method(c"rankscope_exception_reader", on_end);
    let Some(api) = API.get() else { return 0 };
    // SAFETY: a pending call has the interpreter's lock. Each result is checked before it is used,
    // and `Py_DecRef` takes null.
    unsafe {
        let gc = (api.import)(c"gc".as_ptr());
        let callbacks = if gc.is_null() { gc } else { (api.attribute)(gc, c"callbacks".as_ptr()) };
        api.register(callbacks, c"append", ON_COLLECTION);
        (api.release)(gc);
        // `atexit` comes only once the other threads have ended, which they may never do.
        let modules = (api.from_sys)(c"modules".as_ptr());
        match !modules.is_null() && !(api.dictionary_item)(modules, c"threading".as_ptr()).is_null()
        {
            true => api.register((api.import)(c"threading".as_ptr()), c"_register_atexit", ON_END),
            false => api.register((api.import)(c"atexit".as_ptr()), c"register", ON_END),
        }
    }
    0
}

impl Api {
    /// Gives `callback` to a method of `owner`, which may be null, and releases that.
    ///
    /// # Safety
    /// The thread must have the interpreter's lock.
    unsafe fn register(&self, owner: Object, method: &CStr, callback: &'static Method) {
        // SAFETY: the caller's promise. The format `N` takes over a reference, and fails on null.
        unsafe {
            if !owner.is_null() {
                let function = (self.new_function)(callback, null_mut(), null_mut());
                (self.release)((self.call_method)(owner, method.as_ptr(), c"N".as_ptr(), function));
            }
            (self.release)(owner);
            (self.clear_error)();
        }
    }

    /// Does `work`, and returns Python's `None`.
    fn respond(work: impl FnOnce(&Self)) -> Object {
        let Some(api) = API.get() else { return null_mut() };
        crate::isolated(|| work(api));
        // SAFETY: only a callback comes here, and that has the interpreter's lock.
        unsafe { (api.hold)(api.none as Object) };
        api.none as Object
    }
}

unsafe extern "C" fn on_collection(_: Object, arguments: Object) -> Object {
    // SAFETY: the interpreter calls it with its lock, and with a tuple.
    Api::respond(|api| unsafe { gc::on_collection(api, arguments) })
}

unsafe extern "C" fn on_end(_: Object, _: Object) -> Object {
    Api::respond(|api| {
        // SAFETY: the interpreter calls it with its lock.
        let exception = unsafe { (api.from_sys)(c"last_value".as_ptr()) };
        exceptions::record_uncaught(exception as usize)
    })
}
