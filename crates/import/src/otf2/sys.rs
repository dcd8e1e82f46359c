//! Reads an archive through libotf2, version 3, which is loaded at run time.
//!
//! That trusts its input, and may crash on a damaged file. So this runs in a process of its own.

use super::record::*;
use anyhow::{Context, Result, ensure};
use rankscope_vendor::{Library, functions, otf2};
use std::ffi::{CStr, CString, c_char, c_int};
use std::io::{self, BufWriter, StdoutLock, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::slice;

const GO_ON: c_int = 0;
const INTERRUPT: c_int = 1;
const UNDEFINED: u32 = u32::MAX;
const ACCELERATOR: u8 = 2;
const MEASUREMENT_ON: u8 = 1;
const GLOBAL_MEMBERS: u32 = 1;
/// A record's text must fit into the buffer at the other end of the pipe.
pub const LONGEST_TEXT: usize = 64 << 10;

functions! {
    struct Api {
        fn OTF2_Error_RegisterCallback(callback: ErrorCallback, data: usize) -> usize;
        fn OTF2_Reader_Open(anchor: *const c_char) -> usize;
        fn OTF2_Reader_SetSerialCollectiveCallbacks(reader: usize) -> c_int;
        fn OTF2_Reader_GetCreator(reader: usize, creator: *mut *const c_char) -> c_int;
        fn OTF2_Reader_GetGlobalDefReader(reader: usize) -> usize;
        fn OTF2_GlobalDefReaderCallbacks_New() -> usize;
        fn OTF2_Reader_RegisterGlobalDefCallbacks(reader: usize, of: usize, callbacks: usize, to: *mut Output) -> c_int;
        fn OTF2_Reader_ReadAllGlobalDefinitions(reader: usize, of: usize, count: *mut u64) -> c_int;
        fn OTF2_Reader_SelectLocation(reader: usize, location: u64) -> c_int;
        fn OTF2_Reader_OpenDefFiles(reader: usize) -> c_int;
        fn OTF2_Reader_OpenEvtFiles(reader: usize) -> c_int;
        fn OTF2_Reader_GetDefReader(reader: usize, location: u64) -> usize;
        fn OTF2_Reader_ReadAllLocalDefinitions(reader: usize, of: usize, count: *mut u64) -> c_int;
        fn OTF2_Reader_CloseDefReader(reader: usize, of: usize) -> c_int;
        fn OTF2_Reader_GetEvtReader(reader: usize, location: u64) -> usize;
        fn OTF2_EvtReaderCallbacks_New() -> usize;
        fn OTF2_Reader_RegisterEvtCallbacks(reader: usize, of: usize, callbacks: usize, to: *mut Output) -> c_int;
        fn OTF2_Reader_ReadLocalEvents(reader: usize, of: usize, most: u64, count: *mut u64) -> c_int;
        fn OTF2_Reader_CloseEvtReader(reader: usize, of: usize) -> c_int;
    }
}

/// It takes its data, a source file, line and function, and the code. A message follows, unread.
type ErrorCallback = extern "C" fn(usize, usize, u64, usize, c_int) -> c_int;
type SetCallback = unsafe extern "C" fn(usize, *const ()) -> c_int;

struct Output {
    pipe: BufWriter<StdoutLock<'static>>,
    /// Each with the number of its events.
    locations: Vec<(u64, u64)>,
}

impl Output {
    fn write(&mut self, record: Record) -> c_int {
        if postcard::to_io(&record, &mut self.pipe).is_ok() { GO_ON } else { INTERRUPT }
    }
}

/// # Safety
/// `text` must be null or terminated.
unsafe fn text(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    let bytes = if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() };
    let text = String::from_utf8_lossy(bytes);
    text[..text.floor_char_boundary(LONGEST_TEXT)].into()
}

/// Gives libotf2 a callback for each kind of definition. Parameters after those that it names are ignored.
macro_rules! on_definitions {
    ($library:ident, $callbacks:ident, $to:ident: $($kind:ident($($name:tt: $type:ty),*) => $definition:expr;)*) => {$({
        extern "C" fn callback($to: &mut Output, $($name: $type),*) -> c_int {
            let definition = $definition;
            $to.write(Record::Define(definition))
        }
        let setter = concat!("OTF2_GlobalDefReaderCallbacks_Set", stringify!($kind), "Callback");
        set($library, setter, $callbacks, callback as *const ())?;
    })*};
}

/// The same for events, which all begin with a location, a time, a position, our data and attributes.
macro_rules! on_events {
    ($library:ident, $callbacks:ident: $($kind:ident($($name:tt: $type:ty),*) => $event:expr;)*) => {$({
        extern "C" fn callback(_: u64, ticks: u64, _: u64, to: &mut Output, _: usize, $($name: $type),*) -> c_int {
            to.write(Record::Event { ticks, event: $event })
        }
        let setter = concat!("OTF2_EvtReaderCallbacks_Set", stringify!($kind), "Callback");
        set($library, setter, $callbacks, callback as *const ())?;
    })*};
}

/// `callbacks` is libotf2's table of them, and `callback` has the type that the setter takes.
fn set(
    library: &Library,
    setter: &'static str,
    callbacks: usize,
    callback: *const (),
) -> Result<()> {
    // SAFETY: every setter takes its table and a function.
    unsafe {
        std::mem::transmute::<std::ptr::NonNull<_>, SetCallback>(library.function(setter)?)(
            callbacks, callback,
        )
    };
    Ok(())
}

fn set_for_definitions(library: &Library, callbacks: usize) -> Result<()> {
    on_definitions! { library, callbacks, to:
        ClockProperties(ticks_a_second: u64, first_tick: u64, _: u64, unix_ns: u64) =>
            Definition::Clock { ticks_a_second, first_tick, unix_ns };
        // SAFETY: libotf2's strings are terminated.
        String(id: u32, string: *const c_char) => Definition::String(id, unsafe { text(string) });
        SystemTreeNode(id: u32, name: u32) => Definition::Node { id, name };
        LocationGroup(id: u32, _: u32, kind: u8, node: u32, creator: u32) => {
            let creator = Some(creator).filter(|&it| kind == ACCELERATOR && it != UNDEFINED);
            Definition::Process(id, LocationGroup { node, creator })
        };
        Location(id: u64, name: u32, kind: u8, events: u64, group: u32) => {
            to.locations.push((id, events));
            Definition::Location(id, Location { name, is_on_gpu: kind == ACCELERATOR, group })
        };
        Region(id: u32, name: u32, _: u32, _: u32, _: u8, paradigm: u8, _: u32, file: u32, line: u32) =>
            Definition::Region(id, Region { name, paradigm, file, line });
        Group(id: u32, _: u32, kind: u8, paradigm: u8, flags: u32, count: u32, list: *const u64) => {
            // SAFETY: the list has that many.
            let members = (count > 0).then(|| unsafe { slice::from_raw_parts(list, count as usize) }.to_vec());
            let has_world_ranks = flags & GLOBAL_MEMBERS != 0;
            Definition::Group(id, Group { kind, paradigm, has_world_ranks, members: members.unwrap_or_default() })
        };
        Comm(id: u32, name: u32, group: u32) => Definition::Comm(id, Comm { name, group, other_group: None });
        InterComm(id: u32, name: u32, group: u32, other: u32) =>
            Definition::Comm(id, Comm { name, group, other_group: Some(other) });
    }
    Ok(())
}

fn set_for_events(library: &Library, callbacks: usize) -> Result<()> {
    on_events! { library, callbacks:
        Enter(region: u32) => Event::Enter(region);
        Leave(region: u32) => Event::Leave(region);
        MpiSend(peer: u32, comm: u32, tag: u32, bytes: u64) => Event::Send(Message { peer, comm, tag, bytes }, None);
        MpiIsend(peer: u32, comm: u32, tag: u32, bytes: u64, request: u64) =>
            Event::Send(Message { peer, comm, tag, bytes }, Some(request));
        MpiRecv(peer: u32, comm: u32, tag: u32, bytes: u64) => Event::Receive(Message { peer, comm, tag, bytes }, None);
        MpiIrecv(peer: u32, comm: u32, tag: u32, bytes: u64, request: u64) =>
            Event::Receive(Message { peer, comm, tag, bytes }, Some(request));
        MpiIrecvRequest(request: u64) => Event::PostReceive(request);
        MpiIsendComplete(request: u64) => Event::SendComplete(request);
        MpiRequestCancelled(request: u64) => Event::Cancelled(request);
        MpiCollectiveEnd(_: u8, comm: u32, root: u32, sent: u64, received: u64) =>
            Event::Collective(Collective { comm, root, sent, received }, None);
        NonBlockingCollectiveRequest(request: u64) => Event::PostCollective(request);
        NonBlockingCollectiveComplete(_: u8, comm: u32, root: u32, sent: u64, received: u64, request: u64) =>
            Event::Collective(Collective { comm, root, sent, received }, Some(request));
        MeasurementOnOff(mode: u8) => Event::Measuring(mode == MEASUREMENT_ON);
        BufferFlush(until: u64) => Event::Flush { until };
    }
    Ok(())
}

/// Writes the archive's [`Record`]s to the standard output.
pub fn dump(anchor: &Path) -> Result<()> {
    extern "C" fn quiet(_: usize, _: usize, _: u64, _: usize, code: c_int) -> c_int {
        code
    }
    const DAMAGED: &str =
        "its definitions are missing, cut off or damaged; copy the whole archive again";
    let library = otf2::library()
        .context("it needs libotf2 3; load Score-P's module, or install the package libotf2")?;
    let (api, anchor) = (Api::bind(&library)?, CString::new(anchor.as_os_str().as_bytes())?);
    let mut output = Output { pipe: BufWriter::new(io::stdout().lock()), locations: Vec::new() };
    // SAFETY: each handle is checked before its use, and `output` is used by nothing else while libotf2 reads.
    unsafe {
        api.OTF2_Error_RegisterCallback(quiet, 0);
        let reader = api.OTF2_Reader_Open(anchor.as_ptr());
        ensure!(
            reader != 0,
            "libotf2 cannot open it. It is damaged, or its name does not end in .otf2"
        );
        api.OTF2_Reader_SetSerialCollectiveCallbacks(reader);
        let mut creator = std::ptr::null();
        api.OTF2_Reader_GetCreator(reader, &mut creator);
        output.write(Record::Define(Definition::Creator(text(creator))));

        let (definitions, callbacks) =
            (api.OTF2_Reader_GetGlobalDefReader(reader), api.OTF2_GlobalDefReaderCallbacks_New());
        ensure!(definitions != 0, DAMAGED);
        set_for_definitions(&library, callbacks)?;
        api.OTF2_Reader_RegisterGlobalDefCallbacks(reader, definitions, callbacks, &mut output);
        ensure!(
            api.OTF2_Reader_ReadAllGlobalDefinitions(reader, definitions, &mut 0) == 0,
            DAMAGED
        );

        let (locations, callbacks) =
            (std::mem::take(&mut output.locations), api.OTF2_EvtReaderCallbacks_New());
        set_for_events(&library, callbacks)?;
        locations
            .iter()
            .for_each(|&(location, _)| _ = api.OTF2_Reader_SelectLocation(reader, location));
        api.OTF2_Reader_OpenDefFiles(reader);
        api.OTF2_Reader_OpenEvtFiles(reader);
        for (location, events) in locations {
            output.write(Record::Begin { location });
            let count = api.read_location(reader, location, callbacks, &mut output);
            output.write(Record::End { is_whole: count.is_some_and(|count| count >= events) });
            output.pipe.flush()?;
        }
    }
    Ok(output.pipe.flush()?)
}

impl Api {
    /// Returns how many events it has, unless there is an error.
    ///
    /// # Safety
    /// `reader` and `callbacks` must be libotf2's.
    unsafe fn read_location(
        &self,
        reader: usize,
        location: u64,
        callbacks: usize,
        to: &mut Output,
    ) -> Option<u64> {
        // SAFETY: the caller's promise, and each further handle is checked.
        unsafe {
            let events =
                Some(self.OTF2_Reader_GetEvtReader(reader, location)).filter(|&it| it != 0)?;
            // They map its ids to the archive's, and correct its clock. Not every tool writes them.
            let mut status = 0;
            if let definitions @ 1.. = self.OTF2_Reader_GetDefReader(reader, location) {
                status = self.OTF2_Reader_ReadAllLocalDefinitions(reader, definitions, &mut 0);
                self.OTF2_Reader_CloseDefReader(reader, definitions);
            }
            let mut count = 0;
            if status == 0 {
                self.OTF2_Reader_RegisterEvtCallbacks(reader, events, callbacks, to);
                status = self.OTF2_Reader_ReadLocalEvents(reader, events, u64::MAX, &mut count);
            }
            self.OTF2_Reader_CloseEvtReader(reader, events);
            (status == 0).then_some(count)
        }
    }
}
