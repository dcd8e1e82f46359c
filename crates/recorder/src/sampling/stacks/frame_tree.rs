//! Unwinds stacks, and defines each of their frames in the log once.

use crate::loader;
use crate::process::Process;
use rankscope_format::definition::{CodeLocation, Definition, Frame, Module};
use rankscope_format::event::FrameId;
use rankscope_stacks::{AddressSpace, StartRegisters};
use rustc_hash::FxHashMap;

/// Every checkpoint holds all frames. Beyond this many, a stack ends at its last known one.
const MAX_FRAMES: usize = 1 << 17;
/// `/proc/self` shows no memory once the first thread has ended.
const OWN_FOLDER: &str = "/proc/thread-self";

pub struct FrameTree {
    process: &'static Process,
    pub space: AddressSpace,
    unloads: u64,
    frames: FxHashMap<Frame, FrameId>,
    /// By caller and address, for as long as no library is unloaded.
    by_address: FxHashMap<(FrameId, u64), FrameId>,
}

impl FrameTree {
    pub fn new(process: &'static Process) -> Self {
        Self {
            process,
            space: AddressSpace::new(OWN_FOLDER),
            unloads: loader::unloads(),
            frames: FxHashMap::default(),
            by_address: FxHashMap::default(),
        }
    }

    /// Returns the innermost frame. None while the recording is paused.
    pub fn add(&mut self, root: FrameId, start: StartRegisters, stack: &[u8]) -> Option<FrameId> {
        if self.process.pauses.is_on() {
            return None;
        }
        if std::mem::replace(&mut self.unloads, loader::unloads()) != self.unloads {
            (self.space, self.by_address) = (AddressSpace::new(OWN_FOLDER), FxHashMap::default());
        }
        let stack = self.space.unwind(start, stack);
        let mut caller =
            if stack.is_complete { root } else { self.define(Frame::Missing { caller: root }) };
        for &address in stack.addresses.iter().rev() {
            caller = match self.by_address.get(&(caller, address)) {
                Some(&known) => known,
                None if self.frames.len() >= MAX_FRAMES => {
                    let note = format!(
                        "its call stacks have more than {MAX_FRAMES} distinct frames, so later ones end early"
                    );
                    self.process.note(note);
                    return Some(self.define(Frame::Missing { caller }));
                }
                None => {
                    let location = self.locate(address);
                    let is_placed = location != CodeLocation::Unknown;
                    let new = self.define(Frame::Code { caller, location });
                    self.by_address.extend(is_placed.then_some(((caller, address), new)));
                    new
                }
            };
        }
        Some(caller)
    }

    fn locate(&mut self, address: u64) -> CodeLocation {
        self.space.module(address - 1).map_or(CodeLocation::Unknown, |found| {
            let module = Module { path: found.path.clone(), build_id: found.build_id.clone() };
            let module = self.process.sites.module(self.process, module);
            CodeLocation::Native { module, address: address.wrapping_sub(found.bias) }
        })
    }

    pub fn define(&mut self, frame: Frame) -> FrameId {
        let next = FrameId(self.frames.len() as u32 + 1);
        *self.frames.entry(frame).or_insert_with_key(|frame| {
            self.process.define(&Definition::Frame(next, frame.clone()));
            next
        })
    }
}
