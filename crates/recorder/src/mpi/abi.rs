//! The three binary interfaces of MPI, and which one a loaded library has.

use crate::loader::Module;
use rankscope_format::event::ANY_TAG;
use rankscope_format::functions::Reduction;
use rankscope_format::rank::CommRank;
use std::ffi::{CStr, c_int};
use std::ops::Range;

pub use rankscope_format::functions::MpiFamily as Family;

pub struct Abi {
    pub family: Family,
    handle_bits: usize,
    pub comm_world: usize,
    pub comm_null: usize,
    pub window_null: usize,
    pub file_null: usize,
    pub request_null: usize,
    pub datatype_null: usize,
    pub byte: usize,
    /// Where the handles of predefined datatypes lie.
    predefined: [Range<usize>; 2],
    /// `MPI_2INT` and Fortran's like, each of which matches two of another predefined type.
    pub pairs: [usize; 4],
    pub no_op: usize,
    /// The handles of [`REDUCTIONS`].
    reductions: [usize; 12],
    pub lock_shared: c_int,
    pub in_place: usize,
    pub status_ignore: usize,
    pub proc_null: c_int,
    pub any_source: c_int,
    pub root: c_int,
    pub any_tag: c_int,
    /// `MPI_CART`, `MPI_GRAPH` and `MPI_DIST_GRAPH`.
    pub topologies: [c_int; 3],
    pub error_truncate: c_int,
    pub error_in_status: c_int,
    pub error_pending: c_int,
    pub error_unsupported: c_int,
    /// The size of `MPI_Status`, in `int`s, and where in it the source is. Tag and error follow.
    pub status_ints: usize,
    pub status_source: usize,
}

/// With their objects in Open MPI.
const REDUCTIONS: [(Reduction, &CStr); 12] = [
    (Reduction::Sum, c"ompi_mpi_op_sum"),
    (Reduction::Max, c"ompi_mpi_op_max"),
    (Reduction::Min, c"ompi_mpi_op_min"),
    (Reduction::Prod, c"ompi_mpi_op_prod"),
    (Reduction::Land, c"ompi_mpi_op_land"),
    (Reduction::Band, c"ompi_mpi_op_band"),
    (Reduction::Lor, c"ompi_mpi_op_lor"),
    (Reduction::Bor, c"ompi_mpi_op_bor"),
    (Reduction::Lxor, c"ompi_mpi_op_lxor"),
    (Reduction::Bxor, c"ompi_mpi_op_bxor"),
    (Reduction::MinLoc, c"ompi_mpi_op_minloc"),
    (Reduction::MaxLoc, c"ompi_mpi_op_maxloc"),
];

pub const STANDARD: Abi = Abi {
    family: Family::Standard,
    handle_bits: usize::MAX,
    comm_world: 0x101,
    comm_null: 0x100,
    window_null: 0x110,
    file_null: 0x118,
    request_null: 0x180,
    datatype_null: 0x200,
    byte: 0x247,
    predefined: [0x200..0x300, 0..0],
    pairs: [0x22b, 0x230, 0x231, 0x232],
    no_op: 0x3d,
    reductions: [0x21, 0x23, 0x22, 0x24, 0x30, 0x28, 0x31, 0x29, 0x32, 0x2a, 0x38, 0x39],
    lock_shared: 302,
    in_place: 1,
    status_ignore: 0,
    proc_null: -3,
    any_source: -1,
    root: -4,
    any_tag: -2,
    topologies: [211, 212, 213],
    error_truncate: 15,
    error_in_status: 19,
    error_pending: 18,
    error_unsupported: 55,
    status_ints: 8,
    status_source: 0,
};

const MPICH: Abi = Abi {
    family: Family::Mpich,
    handle_bits: u32::MAX as usize,
    comm_world: 0x4400_0000,
    comm_null: 0x0400_0000,
    window_null: 0x2000_0000,
    file_null: 0,
    request_null: 0x2c00_0000,
    datatype_null: 0x0c00_0000,
    byte: 0x4c00_010d,
    predefined: [0x4c00_0000..0x4d00_0000, 0..0],
    pairs: [0x4c00_0816, 0x4c00_0821, 0x4c00_1023, 0x4c00_0820],
    no_op: 0x5800_000e,
    reductions: [
        0x5800_0003,
        0x5800_0001,
        0x5800_0002,
        0x5800_0004,
        0x5800_0005,
        0x5800_0006,
        0x5800_0007,
        0x5800_0008,
        0x5800_0009,
        0x5800_000a,
        0x5800_000b,
        0x5800_000c,
    ],
    lock_shared: 235,
    in_place: usize::MAX,
    status_ignore: 1,
    proc_null: -1,
    any_source: -2,
    root: -3,
    any_tag: -1,
    topologies: [2, 1, 3],
    error_truncate: 14,
    error_in_status: 17,
    error_pending: 18,
    error_unsupported: 44,
    status_ints: 5,
    status_source: 2,
};

/// The library that has Open MPI's predefined objects. From version 6 on it is one that `library` needs.
pub fn core_of_open_mpi(library: &Module) -> Option<Module> {
    let world = c"ompi_mpi_comm_world";
    Module::containing(library.definition(world).or_else(|| library.symbol(world))?)
}

/// Its predefined handles are the addresses of objects.
fn open_mpi(library: &Module) -> Option<Abi> {
    let library = core_of_open_mpi(library)?;
    // The linker copies those that a program names into the program.
    let program = Module::matching(|image| image.name.is_empty()).pop()?;
    let object = |name: &CStr| program.definition(name).or_else(|| library.definition(name));
    Some(Abi {
        family: Family::OpenMpi,
        handle_bits: usize::MAX,
        comm_world: object(c"ompi_mpi_comm_world")?,
        comm_null: object(c"ompi_mpi_comm_null")?,
        window_null: object(c"ompi_mpi_win_null")?,
        file_null: object(c"ompi_mpi_file_null")?,
        request_null: object(c"ompi_request_null")?,
        datatype_null: object(c"ompi_mpi_datatype_null")?,
        byte: object(c"ompi_mpi_byte")?,
        predefined: [library.range.clone(), program.range.clone()],
        pairs: [c"ompi_mpi_2int", c"ompi_mpi_2real", c"ompi_mpi_2dblprec", c"ompi_mpi_2integer"]
            .map(|name| object(name).unwrap_or(0)),
        no_op: object(c"ompi_mpi_op_no_op")?,
        reductions: REDUCTIONS.map(|(_, name)| object(name).unwrap_or(0)),
        lock_shared: 2,
        in_place: 1,
        status_ignore: 0,
        proc_null: -2,
        any_source: -1,
        root: -4,
        any_tag: -1,
        topologies: [1, 2, 3],
        error_truncate: 15,
        error_in_status: 18,
        error_pending: 19,
        error_unsupported: 52,
        status_ints: 6,
        status_source: 0,
    })
}

impl Abi {
    pub fn of(library: &Module) -> Option<Self> {
        match Family::of(abi_version(library), |name| {
            library.defines(name) || library.symbol(name).is_some()
        })? {
            Family::Standard => Some(STANDARD),
            Family::OpenMpi => open_mpi(library),
            Family::Mpich => Some(MPICH),
        }
    }

    /// A handle from its argument's word. Files are pointers in every family: they are not for this.
    #[inline(always)]
    pub fn handle(&self, word: usize) -> usize {
        word & self.handle_bits
    }

    #[inline(always)]
    pub fn handle_size(&self) -> usize {
        if self.family == Family::Mpich { size_of::<c_int>() } else { size_of::<usize>() }
    }

    /// # Safety
    /// `variable` must hold a handle.
    #[inline(always)]
    pub unsafe fn read_handle(&self, variable: usize) -> usize {
        // SAFETY: the caller's promise, and the width is this family's.
        unsafe {
            if self.family == Family::Mpich {
                *(variable as *const u32) as usize
            } else {
                *(variable as *const usize)
            }
        }
    }

    /// Whether asking about it is safe. A bad handle would raise an error in the job.
    #[inline(always)]
    pub fn is_datatype(&self, handle: usize) -> bool {
        const MPICH_KIND: usize = 0x3c00_0000;
        const MPICH_DATATYPE: usize = 0x0c00_0000;
        let is_of_its_kind = self.family != Family::Mpich || handle & MPICH_KIND == MPICH_DATATYPE;
        handle != 0 && handle != self.datatype_null && is_of_its_kind
    }

    pub fn is_predefined(&self, datatype: usize) -> bool {
        self.predefined.iter().any(|range| range.contains(&datatype))
    }

    #[inline]
    pub fn reduction(&self, word: usize) -> Reduction {
        let place = self.reductions.iter().position(|&handle| handle == self.handle(word));
        place.map_or(Reduction::UserDefined, |place| REDUCTIONS[place].0)
    }

    #[inline(always)]
    pub fn peer(&self, rank: c_int) -> CommRank {
        match rank {
            0.. => CommRank(rank),
            _ if rank == self.proc_null => CommRank::NONE,
            _ if rank == self.any_source => CommRank::ANY,
            _ if rank == self.root => CommRank::ROOT,
            _ => CommRank::NONE,
        }
    }

    #[inline(always)]
    pub fn tag(&self, tag: c_int) -> i32 {
        if tag == self.any_tag { ANY_TAG } else { tag }
    }
}

fn abi_version(library: &Module) -> Option<c_int> {
    type GetVersion = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
    let (function, mut major, mut minor) = (library.definition(c"PMPI_Abi_get_version")?, 0, 0);
    // SAFETY: this is its type in the standard, which allows it before `MPI_Init`.
    unsafe { std::mem::transmute::<usize, GetVersion>(function)(&mut major, &mut minor) };
    Some(major)
}
