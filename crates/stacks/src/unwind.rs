//! From a thread's registers and a copy of its stack to the addresses of its calls.

use crate::modules::{self, Mapping, Module, read};
use crate::tables::{FrameKind, Function};
use crate::{Registers, Rule, processor};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const MAX_FRAMES: usize = 512;
const PROLOGUE_SIZE: usize = 48;
/// An address that is no code must not have the maps read for each sample.
const MAPS_LIFETIME: Duration = Duration::from_millis(25);

/// The registers from which a thread's stack is unwound.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StartRegisters {
    pub pc: u64,
    pub sp: u64,
    /// The kernel gives neither of these for a thread that is asleep.
    pub fp: Option<u64>,
    /// On Arm, where a function that calls no other keeps its return address.
    pub link: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stack {
    /// Innermost first. Each is just past its instruction's first byte, as a return address is.
    pub addresses: Vec<u64>,
    /// It reaches the thread's first function.
    pub is_complete: bool,
}

/// A process's memory, with the modules and the unwinding rules that have been needed so far.
#[derive(Default)]
pub struct AddressSpace {
    folder: PathBuf,
    memory: Option<File>,
    maps: Option<(Instant, Vec<Mapping>)>,
    /// These two are by the start of their code.
    modules: BTreeMap<u64, Module>,
    functions: BTreeMap<u64, Function>,
}

impl StartRegisters {
    /// Where a thread is blocked, from its folder in `/proc`. None if it is running, or could be.
    pub fn of_sleeping_thread(thread: &Path) -> io::Result<Option<Self>> {
        let text = fs::read_to_string(thread.join("syscall"))?;
        let parse = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        // The line ends with the stack pointer and the program counter.
        let mut words = text.split_whitespace().rev().map_while(parse);
        Ok(words.next().zip(words.next()).map(|(pc, sp)| Self { pc, sp, fp: None, link: None }))
    }

    /// Its address is just past its instruction's first byte, as a return address is.
    fn frame(self) -> Registers {
        Registers { pc: self.pc.wrapping_add(1), sp: self.sp, fp: self.fp.unwrap_or(0) }
    }
}

impl AddressSpace {
    /// `folder` is that of a process or a thread, in `/proc`.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), ..Self::default() }
    }

    /// Closes its one file until that is needed again.
    pub fn close(&mut self) {
        self.memory = None;
    }

    pub fn open(&mut self) -> io::Result<&File> {
        match &mut self.memory {
            Some(memory) => Ok(memory),
            closed => Ok(closed.insert(File::open(self.folder.join("mem"))?)),
        }
    }

    /// As many of these bytes as are mapped.
    pub fn read(&mut self, address: u64, length: usize) -> Vec<u8> {
        self.open().map(|memory| read(memory, address, length)).unwrap_or_default()
    }

    pub fn module(&mut self, address: u64) -> Option<&Module> {
        let known = self.modules.range(..=address).next_back();
        if known.is_none_or(|(_, module)| !module.code.contains(&address)) {
            if self.mapping(address).is_none() {
                self.maps.take_if(|(read, _)| read.elapsed() > MAPS_LIFETIME);
            }
            self.open().ok()?;
            let index = self.mapping(address)?;
            let module = Module::of(&self.maps.as_ref()?.1[index], self.memory.as_ref()?)?;
            self.modules.insert(module.code.start, module);
        }
        self.modules.range(..=address).next_back().map(|(_, module)| module)
    }

    /// The index of its mapping, in the maps as they were last read.
    fn mapping(&mut self, address: u64) -> Option<usize> {
        let (_, mappings) = self.maps.get_or_insert_with(|| {
            let maps = read_in_pieces(&self.folder.join("maps")).unwrap_or_default();
            (Instant::now(), modules::mappings(&String::from_utf8_lossy(&maps)))
        });
        let index = mappings.partition_point(|mapping| mapping.code.end <= address);
        mappings.get(index)?.code.contains(&address).then_some(index)
    }

    fn function(&mut self, address: u64) -> Option<&Function> {
        let known = self.functions.range(..=address).next_back();
        if known.is_none_or(|(_, function)| !function.code.contains(&address)) {
            let header = self.module(address)?.eh_frame_hdr?;
            let function = Function::find(self.open().ok()?, header, address)?;
            self.functions.insert(function.code.start, function);
        }
        self.functions.range(..=address).next_back().map(|(_, function)| function)
    }

    /// The address at which the function around this one begins.
    pub fn function_start(&mut self, address: u64) -> Option<u64> {
        self.function(address).map(|function| function.code.start)
    }

    /// `stack` is a copy of the thread's stack, from `start.sp` up.
    pub fn unwind(&mut self, start: StartRegisters, stack: &[u8]) -> Stack {
        let word = |address: u64| {
            let bytes = stack.get(address.checked_sub(start.sp)? as usize..)?.first_chunk()?;
            Some(u64::from_le_bytes(*bytes))
        };
        let mut found = Stack::default();
        let (mut frame, mut link, mut is_sp_exact) = (start.frame(), start.link, true);
        while found.addresses.len() < MAX_FRAMES && frame.pc > 1 {
            found.addresses.push(frame.pc);
            let address = frame.pc - 1;
            let known = self.function(address).map(|it| (it.code.start, it.kind_at(address)));
            let kind = match known {
                Some((_, FrameKind::Plain(rule))) => {
                    let rule = if is_sp_exact { Some(rule) } else { rule.without_stack_pointer() };
                    // Without the link register, a leaf's caller is passed over.
                    let rule =
                        rule.filter(|it| it.saved_return_address.is_some() || link.is_some());
                    rule.map_or(FrameKind::Linked, FrameKind::Plain)
                }
                Some((_, kind)) => kind,
                None if self.is_signal_return(frame.pc) => FrameKind::SignalFrame,
                None => FrameKind::Linked,
            };
            let needs_fp = matches!(kind, FrameKind::Realigned(_) | FrameKind::Linked)
                || matches!(kind, FrameKind::Plain(rule) if rule.from_frame_pointer);
            if let Some((entry, _)) = known.filter(|_| needs_fp && frame.fp == 0) {
                frame.fp = self.guess_frame_pointer(entry..address, frame.sp, word).unwrap_or(0);
            }
            let own_link = link.take();
            let apply = |rule: Rule| rule.step(frame, own_link, |address, _| word(address));
            let caller = match kind {
                FrameKind::Plain(rule) => apply(rule),
                // Where there is no table, the frame pointer may be any number.
                FrameKind::Linked => {
                    apply(Rule::BY_FRAME_POINTER).filter(|caller| self.is_return_address(caller.pc))
                }
                FrameKind::Realigned(offset) => {
                    let sp = word(frame.fp.wrapping_add_signed(offset.into()));
                    let caller = apply(Rule::BY_FRAME_POINTER);
                    caller.zip(sp).map(|(caller, sp)| Registers { sp, ..caller })
                }
                FrameKind::SignalFrame => {
                    let interrupted =
                        processor::before_signal(|at| word(frame.sp.wrapping_add(at)));
                    link = interrupted.and_then(|it| it.link);
                    interrupted.map(StartRegisters::frame)
                }
                FrameKind::Outermost => return Stack { is_complete: true, ..found },
                FrameKind::Unknown => None,
            };
            // Only a function that has kept its return address in the link register can do without a frame.
            let is_further = |caller: &Registers| {
                caller.sp > frame.sp || caller.sp == frame.sp && own_link.is_some()
            };
            let Some(caller) = caller.filter(is_further) else { break };
            is_sp_exact = kind != FrameKind::Linked || processor::FRAME_RECORD_COMES_FIRST;
            frame = caller;
        }
        found
    }

    /// A frame pointer points just below the function's return address. The search for that begins
    /// above the space that the prologue reserves, which may hold stale return addresses. `so_far` is
    /// the function's code up to where it stands, since a short one is followed by another's prologue.
    fn guess_frame_pointer(
        &mut self,
        so_far: Range<u64>,
        sp: u64,
        word: impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        let prologue =
            self.read(so_far.start, PROLOGUE_SIZE.min((so_far.end - so_far.start) as usize));
        let lowest = sp.checked_add(u64::from(processor::reserved_by(&prologue)) / 8 * 8)?;
        let places = (lowest..u64::MAX - 8).step_by(8);
        let mut candidates =
            places.map_while(|fp| Some((fp, processor::without_signature(word(fp + 8)?))));
        candidates.find(|&(_, address)| self.is_return_address(address)).map(|(fp, _)| fp)
    }

    fn is_return_address(&mut self, address: u64) -> bool {
        let call = address.wrapping_sub(processor::CALL_SIZE as u64);
        self.mapping(address).is_some()
            && processor::ends_in_call(&self.read(call, processor::CALL_SIZE))
    }

    fn is_signal_return(&mut self, address: u64) -> bool {
        processor::SIGNAL_RETURN_WITHOUT_TABLE.is_some_and(|it| self.read(address, it.len()) == it)
    }
}

/// The kernel takes milliseconds to write out a large process's maps, and the sampler may share a
/// pinned rank's core. So the rank gets turns in between.
fn read_in_pieces(path: &Path) -> io::Result<Vec<u8>> {
    const PIECE: u64 = 8 << 10;
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    while (&file).take(PIECE).read_to_end(&mut bytes)? > 0 {
        std::thread::sleep(Duration::from_micros(300));
    }
    Ok(bytes)
}
