//! Steps over one frame of a binding, by a rule that is read once from its unwinding tables.

use crate::arch::{DWARF_FRAME_POINTER, DWARF_STACK_POINTER, Registers};
use crate::loader::Module;
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, RegisterRule, UnwindSection,
};

/// No binding's frame is this large, so a rule that says so is not followed.
const MAX_FRAME: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Rule {
    /// The caller's stack pointer is this far above the frame pointer, or else the stack pointer.
    from_frame_pointer: bool,
    offset: i32,
    /// Where the caller's frame pointer was saved, from the caller's stack pointer.
    saved_frame_pointer: Option<i32>,
}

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
        let tables = EhFrame::new(unsafe { image.bytes_from(tables_at as usize) }?, NativeEndian);
        let (bases, mut context) =
            (bases.set_eh_frame(tables_at), Box::new(gimli::UnwindContext::new()));
        let call = return_address as u64 - 1;
        let row = index.table()?.unwind_info_for_address(
            &tables,
            &bases,
            &mut context,
            call,
            EhFrame::cie_from_offset,
        );
        let row = row.ok()?;

        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
        let saved_frame_pointer = match row.register(gimli::Register(DWARF_FRAME_POINTER)) {
            None | Some(RegisterRule::SameValue) => None,
            Some(RegisterRule::Offset(offset)) => Some(offset.try_into().ok()?),
            Some(_) => return None,
        };
        let from_frame_pointer = match register.0 {
            DWARF_FRAME_POINTER => true,
            DWARF_STACK_POINTER => false,
            _ => return None,
        };
        Some(Self { from_frame_pointer, offset: offset.try_into().ok()?, saved_frame_pointer })
    }

    /// # Safety
    /// `frame` must be live on this thread, and stopped at the address that the rule is for.
    #[inline]
    pub unsafe fn step(self, frame: Registers) -> Option<Registers> {
        let base = if self.from_frame_pointer { frame.fp } else { frame.sp };
        let sp = base.wrapping_add_signed(self.offset as isize);
        let word = |offset: i32| {
            let address = sp.wrapping_add_signed(offset as isize);
            let is_in_frame = (frame.sp..sp).contains(&address) && sp - frame.sp <= MAX_FRAME;
            // SAFETY: it lies within the frame, which the caller says is live.
            is_in_frame.then(|| unsafe { *(address as *const usize) })
        };
        let fp = self.saved_frame_pointer.map_or(Some(frame.fp), word)?;
        Some(Registers { pc: word(-(size_of::<usize>() as i32))?, sp, fp })
    }
}
