//! Steps over one of the calling thread's frames, by a rule that is read once from its unwinding tables.

use crate::arch::Registers;
use crate::loader::Module;
use gimli::{BaseAddresses, EhFrame, EhFrameHdr, NativeEndian, UnwindSection};

/// Hardly any frame is this large, so a rule that says so is not followed.
const MAX_FRAME: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Rule(rankscope_stacks::Rule);

impl Rule {
    /// None where the tables are missing, or need more than the two registers that we have.
    ///
    /// # Safety
    /// `module` must stay loaded.
    pub unsafe fn at(module: &Module, return_address: usize) -> Option<Self> {
        let image = module.image();
        let index_at = image.spans(libc::PT_GNU_EH_FRAME).next()?.start;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_at as u64);
        // SAFETY: the caller's promise.
        let index = EhFrameHdr::new(unsafe { image.bytes_from(index_at) }?, NativeEndian);
        let index = index.parse(&bases, size_of::<usize>() as u8).ok()?;
        let tables_at = index.eh_frame_ptr().direct().ok()?;
        // SAFETY: the caller's promise.
        let tables = rankscope_stacks::eh_frame(unsafe { image.bytes_from(tables_at as usize) }?);
        let (bases, mut context) =
            (bases.set_eh_frame(tables_at), Box::new(gimli::UnwindContext::new()));
        let call = return_address as u64 - 1;
        let (table, read_cie) = (index.table()?, EhFrame::cie_from_offset);
        let row = table.unwind_info_for_address(&tables, &bases, &mut context, call, read_cie);
        rankscope_stacks::Rule::of(row.ok()?).map(Self)
    }

    /// # Safety
    /// `frame` must be live on this thread, and stopped at the address that the rule is for.
    #[inline]
    pub unsafe fn step(self, frame: Registers) -> Option<Registers> {
        let [pc, sp, fp] = [frame.pc, frame.sp, frame.fp].map(|word| word as u64);
        let word = |address, end| {
            let is_in_frame = (sp..end).contains(&address) && end - sp <= MAX_FRAME;
            // SAFETY: it lies within the frame, which the caller says is live.
            is_in_frame.then(|| unsafe { *(address as *const u64) })
        };
        let caller = self.0.step(rankscope_stacks::Registers { pc, sp, fp }, None, word)?;
        Some(Registers { pc: caller.pc as usize, sp: caller.sp as usize, fp: caller.fp as usize })
    }
}
