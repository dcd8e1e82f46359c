//! libotf2, version 3, loaded at run time.

use crate::text::spelled_out;
use rankscope_vendor::{functions, otf2};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub const UNDEFINED: u32 = u32::MAX;
const MODE_WRITE: u8 = 0;
const SUBSTRATE_POSIX: u8 = 1;
const COMPRESSION_NONE: u8 = 1;
const FLUSH: u8 = 1;
/// Ticks in a second.
const RATE: u64 = 1_000_000_000;
const EVENT_CHUNK: u64 = 256 << 10;
/// A definition must fit into one, and a group has nine bytes or fewer for each rank.
const LEAST_DEFINITION_CHUNK: u64 = 256 << 10;
const MOST_DEFINITION_CHUNK: u64 = 16 << 20;

functions! {
    struct Api {
        fn OTF2_Error_GetDescription(code: c_int) -> *const c_char;
        fn OTF2_Error_RegisterCallback(callback: ErrorCallback, data: *const c_void) -> usize;
        fn OTF2_Archive_Open(
            folder: *const c_char, name: *const c_char, mode: u8, event_chunk: u64,
            definition_chunk: u64, substrate: u8, compression: u8,
        ) -> usize;
        fn OTF2_Archive_Close(archive: usize) -> c_int;
        fn OTF2_Archive_SetCreator(archive: usize, creator: *const c_char) -> c_int;
        fn OTF2_Archive_SetFlushCallbacks(archive: usize, callbacks: *const Flushing, data: usize) -> c_int;
        fn OTF2_Archive_SetSerialCollectiveCallbacks(archive: usize) -> c_int;
        fn OTF2_Archive_OpenEvtFiles(archive: usize) -> c_int;
        fn OTF2_Archive_CloseEvtFiles(archive: usize) -> c_int;
        fn OTF2_Archive_OpenDefFiles(archive: usize) -> c_int;
        fn OTF2_Archive_CloseDefFiles(archive: usize) -> c_int;
        fn OTF2_Archive_GetEvtWriter(archive: usize, location: u64) -> usize;
        fn OTF2_Archive_CloseEvtWriter(archive: usize, writer: usize) -> c_int;
        fn OTF2_Archive_GetDefWriter(archive: usize, location: u64) -> usize;
        fn OTF2_Archive_CloseDefWriter(archive: usize, writer: usize) -> c_int;
        fn OTF2_Archive_GetGlobalDefWriter(archive: usize) -> usize;

        fn OTF2_EvtWriter_Enter(writer: usize, none: usize, time: u64, region: u32) -> c_int;
        fn OTF2_EvtWriter_Leave(writer: usize, none: usize, time: u64, region: u32) -> c_int;
        fn OTF2_EvtWriter_MpiSend(writer: usize, none: usize, time: u64, to: u32, comm: u32, tag: u32, bytes: u64) -> c_int;
        fn OTF2_EvtWriter_MpiRecv(writer: usize, none: usize, time: u64, from: u32, comm: u32, tag: u32, bytes: u64) -> c_int;
        fn OTF2_EvtWriter_MpiIsend(
            writer: usize, none: usize, time: u64, to: u32, comm: u32, tag: u32, bytes: u64, request: u64,
        ) -> c_int;
        fn OTF2_EvtWriter_MpiIrecv(
            writer: usize, none: usize, time: u64, from: u32, comm: u32, tag: u32, bytes: u64, request: u64,
        ) -> c_int;
        fn OTF2_EvtWriter_MpiIsendComplete(writer: usize, none: usize, time: u64, request: u64) -> c_int;
        fn OTF2_EvtWriter_MpiIrecvRequest(writer: usize, none: usize, time: u64, request: u64) -> c_int;
        fn OTF2_EvtWriter_MpiRequestCancelled(writer: usize, none: usize, time: u64, request: u64) -> c_int;
        fn OTF2_EvtWriter_MpiCollectiveBegin(writer: usize, none: usize, time: u64) -> c_int;
        fn OTF2_EvtWriter_MpiCollectiveEnd(
            writer: usize, none: usize, time: u64, operation: u8, comm: u32, root: u32, sent: u64, received: u64,
        ) -> c_int;
        fn OTF2_EvtWriter_NonBlockingCollectiveRequest(writer: usize, none: usize, time: u64, request: u64) -> c_int;
        fn OTF2_EvtWriter_NonBlockingCollectiveComplete(
            writer: usize, none: usize, time: u64, operation: u8, comm: u32, root: u32, sent: u64,
            received: u64, request: u64,
        ) -> c_int;

        fn OTF2_GlobalDefWriter_WriteClockProperties(writer: usize, rate: u64, start: u64, length: u64, date: u64) -> c_int;
        fn OTF2_GlobalDefWriter_WriteString(writer: usize, id: u32, text: *const c_char) -> c_int;
        fn OTF2_GlobalDefWriter_WriteParadigm(writer: usize, paradigm: u8, name: u32, class: u8) -> c_int;
        fn OTF2_GlobalDefWriter_WriteSystemTreeNode(writer: usize, id: u32, name: u32, class: u32, parent: u32) -> c_int;
        fn OTF2_GlobalDefWriter_WriteLocationGroup(
            writer: usize, id: u32, name: u32, kind: u8, node: u32, creator: u32,
        ) -> c_int;
        fn OTF2_GlobalDefWriter_WriteLocation(writer: usize, id: u64, name: u32, kind: u8, events: u64, group: u32) -> c_int;
        fn OTF2_GlobalDefWriter_WriteRegion(
            writer: usize, id: u32, name: u32, canonical: u32, description: u32, role: u8, paradigm: u8,
            flags: u32, file: u32, first_line: u32, last_line: u32,
        ) -> c_int;
        fn OTF2_GlobalDefWriter_WriteGroup(
            writer: usize, id: u32, name: u32, kind: u8, paradigm: u8, flags: u32, count: u32, members: *const u64,
        ) -> c_int;
        fn OTF2_GlobalDefWriter_WriteComm(writer: usize, id: u32, name: u32, group: u32, parent: u32, flags: u32) -> c_int;
        fn OTF2_GlobalDefWriter_WriteInterComm(
            writer: usize, id: u32, name: u32, one: u32, other: u32, common: u32, flags: u32,
        ) -> c_int;
    }
}

/// It takes its data, a source file, line and function, and the code. A message follows, unread.
type ErrorCallback = extern "C" fn(*const c_void, usize, u64, usize, c_int) -> c_int;

/// Must end the process. After a failed write libotf2 corrupts the heap, before it has returned the
/// error.
pub type Abort = Box<dyn Fn(io::Error)>;

#[repr(C)]
struct Flushing {
    before: extern "C" fn() -> u8,
    after: usize,
}

/// Who a message is with, as a rank in its communicator.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub peer: u32,
    pub comm: u32,
    pub tag: u32,
    pub bytes: u64,
}

#[derive(Clone, Copy)]
pub struct Collective {
    pub operation: u8,
    pub comm: u32,
    pub root: u32,
    pub sent: u64,
    pub received: u64,
}

/// The numbers that stand alone are regions and requests.
#[derive(Clone, Copy)]
pub enum Event {
    Enter(u32),
    Leave(u32),
    Send(Envelope),
    Recv(Envelope),
    Isend(Envelope, u64),
    IsendComplete(u64),
    IrecvRequest(u64),
    Irecv(Envelope, u64),
    Cancelled(u64),
    CollectiveBegin,
    CollectiveEnd(Collective),
    CollectiveRequest(u64),
    CollectiveComplete(Collective, u64),
}

/// Names are the ids of strings.
pub enum Definition<'a> {
    Clock { length: u64, unix_ns: u64 },
    String { id: u32, text: &'a str },
    Paradigm { paradigm: u8, name: u32 },
    Node { id: u32, name: u32, class: u32, parent: u32 },
    Process { id: u32, name: u32, kind: u8, node: u32, creator: u32 },
    Location { id: u64, name: u32, kind: u8, events: u64, process: u32 },
    Region { id: u32, name: u32, about: u32, role: u8, paradigm: u8, file: u32 },
    Group { id: u32, name: u32, kind: u8, paradigm: u8, members: &'a [u64] },
    Comm { id: u32, name: u32, group: u32, remote: Option<u32> },
}

#[derive(Clone, Copy)]
pub struct Otf2(Api);

pub struct Archive {
    api: Api,
    handle: usize,
}

/// One location's events.
pub struct Writer<'a> {
    api: &'a Api,
    handle: usize,
}

impl Otf2 {
    /// Whenever libotf2 fails, as on a full disk, it calls `abort` in place of returning.
    pub fn load(abort: Abort) -> rankscope_vendor::Result<Self> {
        extern "C" fn fail(data: *const c_void, _: usize, _: u64, _: usize, code: c_int) -> c_int {
            use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
            let of_system = io::Error::last_os_error();
            // SAFETY: it is what was registered below, and is never freed.
            let (api, abort) = unsafe { &*data.cast::<(Api, Abort)>() };
            // Warnings have negative codes.
            let Err(error) = api.check(code.max(0)) else { return code };
            let is_full = matches!(of_system.kind(), StorageFull | QuotaExceeded | FileTooLarge);
            abort(if is_full { of_system } else { error });
            std::process::abort()
        }
        let api = Api::bind(&otf2::library()?)?;
        let data = Box::into_raw(Box::new((api, abort)));
        // SAFETY: `fail` has the callback's leading parameters, and expects this data.
        unsafe { api.OTF2_Error_RegisterCallback(fail, data.cast()) };
        Ok(Self(api))
    }

    pub fn create(self, folder: &Path, ranks: u32) -> io::Result<Archive> {
        extern "C" fn always() -> u8 {
            FLUSH
        }
        static FLUSHING: Flushing = Flushing { before: always, after: 0 };
        let (Self(api), folder) = (self, CString::new(folder.as_os_str().as_bytes())?);
        let chunk = (10 * u64::from(ranks)).clamp(LEAST_DEFINITION_CHUNK, MOST_DEFINITION_CHUNK);
        // SAFETY: the strings are terminated, the callbacks are static, and the archive is not null.
        unsafe {
            let handle = exists(api.OTF2_Archive_Open(
                folder.as_ptr(),
                c"traces".as_ptr(),
                MODE_WRITE,
                EVENT_CHUNK,
                chunk,
                SUBSTRATE_POSIX,
                COMPRESSION_NONE,
            ))?;
            api.check(api.OTF2_Archive_SetFlushCallbacks(handle, &FLUSHING, 0))?;
            api.check(api.OTF2_Archive_SetSerialCollectiveCallbacks(handle))?;
            api.check(api.OTF2_Archive_SetCreator(handle, c"rankscope".as_ptr()))?;
            api.check(api.OTF2_Archive_OpenEvtFiles(handle))?;
            api.check(api.OTF2_Archive_OpenDefFiles(handle))?;
            Ok(Archive { api, handle })
        }
    }
}

impl Archive {
    /// At most once for each location.
    pub fn writer(&self, location: u64) -> io::Result<Writer<'_>> {
        let Self { ref api, handle } = *self;
        // SAFETY: the archive is open. Readers want a file of local definitions, even an empty one.
        unsafe {
            let local = exists(api.OTF2_Archive_GetDefWriter(handle, location))?;
            api.check(api.OTF2_Archive_CloseDefWriter(handle, local))?;
            Ok(Writer { api, handle: exists(api.OTF2_Archive_GetEvtWriter(handle, location))? })
        }
    }

    pub fn close_writer(&self, writer: Writer) -> io::Result<()> {
        // SAFETY: both are open, and the writer is used up.
        self.api.check(unsafe { self.api.OTF2_Archive_CloseEvtWriter(self.handle, writer.handle) })
    }

    pub fn define(&self, definition: Definition) -> io::Result<()> {
        let api = &self.api;
        // SAFETY: the archive is open, and each pointer is valid for the call.
        api.check(unsafe {
            let to = exists(api.OTF2_Archive_GetGlobalDefWriter(self.handle))?;
            match definition {
                Definition::Clock { length, unix_ns } => {
                    api.OTF2_GlobalDefWriter_WriteClockProperties(to, RATE, 0, length, unix_ns)
                }
                Definition::String { id, text } => {
                    let text = CString::new(&*spelled_out(text))?;
                    api.OTF2_GlobalDefWriter_WriteString(to, id, text.as_ptr())
                }
                Definition::Paradigm { paradigm, name } => {
                    api.OTF2_GlobalDefWriter_WriteParadigm(to, paradigm, name, 0)
                }
                Definition::Node { id, name, class, parent } => {
                    api.OTF2_GlobalDefWriter_WriteSystemTreeNode(to, id, name, class, parent)
                }
                Definition::Process { id, name, kind, node, creator } => {
                    api.OTF2_GlobalDefWriter_WriteLocationGroup(to, id, name, kind, node, creator)
                }
                Definition::Location { id, name, kind, events, process } => {
                    api.OTF2_GlobalDefWriter_WriteLocation(to, id, name, kind, events, process)
                }
                Definition::Region { id, name, about, role, paradigm, file } => api
                    .OTF2_GlobalDefWriter_WriteRegion(
                        to, id, name, name, about, role, paradigm, 0, file, 0, 0,
                    ),
                Definition::Group { id, name, kind, paradigm, members } => {
                    let (len, list) = (members.len() as u32, members.as_ptr());
                    api.OTF2_GlobalDefWriter_WriteGroup(to, id, name, kind, paradigm, 0, len, list)
                }
                Definition::Comm { id, name, group, remote: None } => {
                    api.OTF2_GlobalDefWriter_WriteComm(to, id, name, group, UNDEFINED, 0)
                }
                Definition::Comm { id, name, group, remote: Some(remote) } => api
                    .OTF2_GlobalDefWriter_WriteInterComm(to, id, name, group, remote, UNDEFINED, 0),
            }
        })
    }

    pub fn close(self) -> io::Result<()> {
        let Self { api, handle } = self;
        // SAFETY: it is open, and no writer can outlive it.
        unsafe {
            api.check(api.OTF2_Archive_CloseEvtFiles(handle))?;
            api.check(api.OTF2_Archive_CloseDefFiles(handle))?;
            api.check(api.OTF2_Archive_Close(handle))
        }
    }
}

impl Writer<'_> {
    /// Times must not go back.
    pub fn write(&mut self, time: u64, event: Event) -> io::Result<()> {
        let Self { api, handle: to } = *self;
        // SAFETY: the writer is open, and a null list of attributes is allowed.
        api.check(unsafe {
            match event {
                Event::Enter(region) => api.OTF2_EvtWriter_Enter(to, 0, time, region),
                Event::Leave(region) => api.OTF2_EvtWriter_Leave(to, 0, time, region),
                Event::Send(it) => {
                    api.OTF2_EvtWriter_MpiSend(to, 0, time, it.peer, it.comm, it.tag, it.bytes)
                }
                Event::Recv(it) => {
                    api.OTF2_EvtWriter_MpiRecv(to, 0, time, it.peer, it.comm, it.tag, it.bytes)
                }
                Event::Isend(it, id) => {
                    api.OTF2_EvtWriter_MpiIsend(to, 0, time, it.peer, it.comm, it.tag, it.bytes, id)
                }
                Event::Irecv(it, id) => {
                    api.OTF2_EvtWriter_MpiIrecv(to, 0, time, it.peer, it.comm, it.tag, it.bytes, id)
                }
                Event::IsendComplete(id) => api.OTF2_EvtWriter_MpiIsendComplete(to, 0, time, id),
                Event::IrecvRequest(id) => api.OTF2_EvtWriter_MpiIrecvRequest(to, 0, time, id),
                Event::Cancelled(id) => api.OTF2_EvtWriter_MpiRequestCancelled(to, 0, time, id),
                Event::CollectiveBegin => api.OTF2_EvtWriter_MpiCollectiveBegin(to, 0, time),
                Event::CollectiveEnd(Collective { operation, comm, root, sent, received }) => api
                    .OTF2_EvtWriter_MpiCollectiveEnd(
                        to, 0, time, operation, comm, root, sent, received,
                    ),
                Event::CollectiveRequest(id) => {
                    api.OTF2_EvtWriter_NonBlockingCollectiveRequest(to, 0, time, id)
                }
                Event::CollectiveComplete(
                    Collective { operation, comm, root, sent, received },
                    id,
                ) => api.OTF2_EvtWriter_NonBlockingCollectiveComplete(
                    to, 0, time, operation, comm, root, sent, received, id,
                ),
            }
        })
    }
}

impl Api {
    fn check(&self, code: c_int) -> io::Result<()> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: it returns a constant string for any code.
        let text = unsafe { CStr::from_ptr(self.OTF2_Error_GetDescription(code)) };
        Err(io::Error::other(format!("libotf2: {}", text.to_string_lossy())))
    }
}

fn exists(handle: usize) -> io::Result<usize> {
    (handle != 0).then_some(handle).ok_or_else(|| io::Error::other("libotf2 could not open a file"))
}
