//! From a thread's registers and a copy of its stack to the addresses of its calls.

use crate::modules::{self, Mapping, Module, read};
use crate::tables::{Function, Way};
use crate::{Registers, Rule};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const MOST_FRAMES: usize = 512;
const PROLOGUE: usize = 48;
/// An address that is no code must not have the maps read for each sample.
const MAPS_LAST: Duration = Duration::from_millis(25);
/// Of a `ucontext_t`'s registers.
const SIGNAL_FRAME: Registers = Registers { pc: 168, sp: 160, fp: 120 };

/// Where a thread is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Start {
    pub pc: u64,
    pub sp: u64,
    /// The kernel does not give it for a thread that is asleep.
    pub fp: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stack {
    /// Innermost first. Each is just past its instruction's first byte, as a return address is.
    pub addresses: Vec<u64>,
    /// It reaches the thread's first function.
    pub is_whole: bool,
}

pub struct AddressSpace {
    folder: PathBuf,
    memory: Option<File>,
    maps: Option<(Instant, Vec<Mapping>)>,
    /// These two are by the start of their code.
    modules: BTreeMap<u64, Module>,
    functions: BTreeMap<u64, Function>,
}

impl Start {
    /// Where a thread is blocked, from its folder in `/proc`. None if it is running, or could be.
    pub fn of_sleeper(thread: &Path) -> io::Result<Option<Self>> {
        let text = fs::read_to_string(thread.join("syscall"))?;
        let mut words = text
            .split_whitespace()
            .rev()
            .map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        Ok(words.next().flatten().zip(words.next().flatten()).map(|(pc, sp)| Self {
            pc,
            sp,
            fp: None,
        }))
    }
}

impl AddressSpace {
    /// `folder` is that of a process or a thread, in `/proc`.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        let (memory, maps, modules, functions) = Default::default();
        Self { folder: folder.into(), memory, maps, modules, functions }
    }

    /// Closes its one file until that is needed again.
    pub fn rest(&mut self) {
        self.memory = None;
    }

    pub fn open(&mut self) -> io::Result<&File> {
        match &mut self.memory {
            Some(memory) => Ok(memory),
            closed => Ok(closed.insert(File::open(self.folder.join("mem"))?)),
        }
    }

    /// As many of these bytes as are mapped.
    pub fn read(&mut self, address: u64, most: usize) -> Vec<u8> {
        self.open().map(|memory| read(memory, address, most)).unwrap_or_default()
    }

    pub fn module(&mut self, address: u64) -> Option<&Module> {
        let known = self.modules.range(..=address).next_back();
        if known.is_none_or(|(_, module)| !module.code.contains(&address)) {
            if self.mapping(address).is_none() {
                self.maps.take_if(|(read, _)| read.elapsed() > MAPS_LAST);
            }
            self.open().ok()?;
            let place = self.mapping(address)?;
            let module = Module::of(&self.maps.as_ref()?.1[place], self.memory.as_ref()?)?;
            self.modules.insert(module.code.start, module);
        }
        self.modules.range(..=address).next_back().map(|(_, module)| module)
    }

    /// Its place in the maps as they were last read.
    fn mapping(&mut self, address: u64) -> Option<usize> {
        let (_, mappings) = self.maps.get_or_insert_with(|| {
            let maps = fs::read(self.folder.join("maps")).unwrap_or_default();
            (Instant::now(), modules::mappings(&String::from_utf8_lossy(&maps)))
        });
        let place = mappings.partition_point(|mapping| mapping.code.end <= address);
        mappings.get(place)?.code.contains(&address).then_some(place)
    }

    fn function(&mut self, address: u64) -> Option<&Function> {
        if self
            .functions
            .range(..=address)
            .next_back()
            .is_none_or(|(_, it)| !it.code.contains(&address))
        {
            let index = self.module(address)?.index?;
            let function = Function::find(self.open().ok()?, index, address)?;
            self.functions.insert(function.code.start, function);
        }
        self.functions.range(..=address).next_back().map(|(_, function)| function)
    }

    /// `stack` is a copy of it, from `start.sp` up.
    pub fn unwind(&mut self, start: Start, stack: &[u8]) -> Stack {
        let word = |address: u64| {
            let bytes = stack.get(address.checked_sub(start.sp)? as usize..)?.first_chunk()?;
            Some(u64::from_le_bytes(*bytes))
        };
        let mut found = Stack::default();
        let mut frame =
            Registers { pc: start.pc.wrapping_add(1), sp: start.sp, fp: start.fp.unwrap_or(0) };
        while found.addresses.len() < MOST_FRAMES && frame.pc > 1 {
            found.addresses.push(frame.pc);
            let address = frame.pc - 1;
            let known = self.function(address).map(|it| (it.code.start, it.way_at(address)));
            let (entry, way) = known.unwrap_or((address, Way::Plain(Rule::BY_FRAME_POINTER)));
            if frame.fp == 0
                && known.is_some()
                && matches!(
                    way,
                    Way::Realigned(_) | Way::Plain(Rule { from_frame_pointer: true, .. })
                )
            {
                frame.fp = self.guess_frame_pointer(entry, frame.sp, word).unwrap_or(0);
            }
            let step = |rule: Rule| rule.step(frame, |address, _| word(address));
            let caller = match way {
                Way::Plain(rule) => step(rule),
                Way::Realigned(offset) => {
                    let sp = word(frame.fp.wrapping_add_signed(offset.into()));
                    step(Rule::BY_FRAME_POINTER)
                        .zip(sp)
                        .map(|(caller, sp)| Registers { sp, ..caller })
                }
                Way::SignalFrame => {
                    let [pc, sp, fp] = [SIGNAL_FRAME.pc, SIGNAL_FRAME.sp, SIGNAL_FRAME.fp]
                        .map(|at| word(frame.sp + at));
                    pc.zip(sp).zip(fp).map(|((pc, sp), fp)| Registers {
                        pc: pc.wrapping_add(1),
                        sp,
                        fp,
                    })
                }
                Way::Outermost => return Stack { is_whole: true, ..found },
                Way::Unknown => None,
            };
            // Where there is no table, the frame pointer may be any number.
            let is_credible = |caller: &Registers| {
                caller.sp > frame.sp && (known.is_some() || self.is_return_address(caller.pc))
            };
            let Some(caller) = caller.filter(is_credible) else { break };
            frame = caller;
        }
        found
    }

    /// It points just below the function's return address, which is the first such address above
    /// the space that its prologue reserves. That space may hold stale ones.
    fn guess_frame_pointer(
        &mut self,
        entry: u64,
        sp: u64,
        word: impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        let prologue = self.read(entry, PROLOGUE);
        let reserved = (0..prologue.len()).find_map(|at| match prologue[at..] {
            // `sub rsp, N`, and `add rsp, -128`.
            [0x48, 0x83, 0xec, bytes @ ..0x80, ..] | [0x48, 0x83, 0xc4, bytes @ 0x80, ..] => {
                Some(bytes.into())
            }
            [0x48, 0x81, 0xec, a, b, c, d, ..] => Some(u32::from_le_bytes([a, b, c, d])),
            _ => None,
        });
        let places = (sp + u64::from(reserved.unwrap_or(0)) / 8 * 8..).step_by(8);
        let mut candidates = places.map_while(|fp| Some((fp, word(fp + 8)?)));
        candidates.find(|&(_, address)| self.is_return_address(address)).map(|(fp, _)| fp)
    }

    fn is_return_address(&mut self, address: u64) -> bool {
        if self.mapping(address).is_none() {
            return false;
        }
        // `call offset`, or `call` through a register or memory, which takes 2 to 7 bytes.
        let before = self.read(address.wrapping_sub(7), 7);
        before.get(2) == Some(&0xe8)
            || before.windows(2).any(|pair| pair[0] == 0xff && pair[1] & 0x38 == 0x10)
    }
}
