//! One function's unwinding rules, from a module's `.eh_frame` in memory.

use crate::modules::read;
use crate::{Rule, processor};
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameOffset, LittleEndian, RegisterRule, UnwindSection,
    UnwindTableRow, Vendor,
};
use std::fs::File;
use std::ops::Range;

/// The version and the three encodings with which every linker begins `.eh_frame_hdr`.
const USUAL_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const MAX_ENTRY_SIZE: i32 = 1 << 20;

pub struct Function {
    pub code: Range<u64>,
    /// Each holds from its address to that of the next.
    rows: Vec<(u64, FrameKind)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameKind {
    Plain(Rule),
    /// Only its frame pointer leads on.
    Linked,
    /// It aligns its stack, and keeps the caller's stack pointer this far from its frame pointer.
    #[cfg_attr(target_arch = "aarch64", allow(dead_code))]
    Realigned(i32),
    SignalFrame,
    Outermost,
    Unknown,
}

impl Function {
    /// `header` is the address of the module's `.eh_frame_hdr`. Of the tables, which can take many
    /// megabytes, it reads only the function's entry (FDE) and the common entry (CIE) of that.
    pub fn find(memory: &File, header: u64, address: u64) -> Option<Self> {
        let word = |at: u64| Some(i32::from_le_bytes(read(memory, at, 4).try_into().ok()?));
        if word(header)?.to_le_bytes() != USUAL_HEADER {
            return None;
        }
        // The header has a sorted table of two columns: a function's address, and its entry's.
        let cell = |row: u64, column: u64| {
            Some(header.wrapping_add_signed(word(header + 12 + 8 * row + 4 * column)?.into()))
        };
        let (mut low, mut high) = (0, u64::try_from(word(header + 8)?).ok()?);
        while high > low + 1 {
            let middle = low.midpoint(high);
            *(if cell(middle, 0)? <= address { &mut low } else { &mut high }) = middle;
        }

        let entry = |at: u64| {
            let length = word(at).filter(|length| (4..MAX_ENTRY_SIZE).contains(length))?;
            Some(read(memory, at, 4 + length as usize)).filter(|bytes| bytes.len() >= 8)
        };
        let fde_address = cell(low, 1)?;
        let cie_pointer = fde_address.wrapping_add(4);
        let cie = entry(cie_pointer.wrapping_sub(word(cie_pointer)? as u64))?;
        // A section of just those two, placed so that the FDE is at its real address.
        let mut section = [&cie[..], &entry(fde_address)?].concat();
        section[cie.len() + 4..][..4].copy_from_slice(&(cie.len() as u32 + 4).to_le_bytes());
        let bases =
            BaseAddresses::default().set_eh_frame(fde_address.wrapping_sub(cie.len() as u64));
        let function = Self::parse(&eh_frame(&section), &bases, cie.len());
        function.ok().filter(|function| function.code.contains(&address))
    }

    fn parse(section: &Section, bases: &BaseAddresses, offset: usize) -> gimli::Result<Self> {
        let entry =
            section.fde_from_offset(bases, EhFrameOffset(offset), EhFrame::cie_from_offset)?;
        let (mut context, mut rows) = (Box::new(gimli::UnwindContext::new()), Vec::new());
        let mut table = entry.rows(section, bases, &mut context)?;
        while let Some(row) = table.next_row()? {
            let is_signal = entry.is_signal_trampoline();
            let kind = if is_signal { FrameKind::SignalFrame } else { FrameKind::of(row, section) };
            rows.push((row.start_address(), kind));
        }
        Ok(Self { code: entry.initial_address()..entry.end_address(), rows })
    }

    pub fn kind_at(&self, address: u64) -> FrameKind {
        self.rows.iter().rfind(|row| row.0 <= address).map_or(FrameKind::Unknown, |row| row.1)
    }
}

type Section<'a> = EhFrame<gimli::EndianSlice<'a, LittleEndian>>;

/// It knows Arm's instruction for signed return addresses, whose code x86-64 does not use.
pub fn eh_frame(bytes: &[u8]) -> Section<'_> {
    let mut section = EhFrame::new(bytes, LittleEndian);
    section.set_vendor(Vendor::AArch64);
    section
}

impl FrameKind {
    fn of(row: &UnwindTableRow<usize>, section: &Section) -> Self {
        match row.cfa() {
            _ if row.register(processor::RETURN_ADDRESS) == Some(RegisterRule::Undefined) => {
                Self::Outermost
            }
            CfaRule::Expression(expression) => expression
                .get(section)
                .map_or(Self::Unknown, |it| processor::frame_with_expression(it.0.slice())),
            _ => Rule::of(row).map_or(Self::Unknown, Self::Plain),
        }
    }
}
