//! The questions that we ask of MPI. All have local answers, and go past any other tool.

use super::abi::{Abi, core_of_open_mpi};
use crate::loader::Module;
use crate::sizes::CommView;
use rankscope_format::members::{Members, OUTSIDER};
use rankscope_format::rank::CommRank;
use std::ffi::{CStr, c_int};

/// Takes words, as many as it needs of five, and returns an error code.
#[derive(Clone, Copy)]
struct Query(Option<unsafe extern "C" fn(usize, usize, usize, usize, usize) -> c_int>);

impl Query {
    /// # Safety
    /// The words must be valid arguments of the function.
    #[inline(always)]
    unsafe fn call<const N: usize>(self, words: [usize; N]) -> Option<()> {
        let word = |index: usize| words.get(index).copied().unwrap_or(0);
        // SAFETY: the caller's promise. A function ignores surplus registers.
        (unsafe { self.0?(word(0), word(1), word(2), word(3), word(4)) } == 0).then_some(())
    }

    /// For a function of one handle and one result, which may be narrower than `T`.
    ///
    /// # Safety
    /// As for [`Query::call`].
    #[inline(always)]
    unsafe fn ask<T: Default>(self, handle: usize) -> Option<T> {
        let mut answer = T::default();
        // SAFETY: the caller's promise.
        unsafe { self.call([handle, out(&mut answer)]) }.map(|()| answer)
    }
}

fn out<T>(place: &mut T) -> usize {
    place as *mut T as usize
}

macro_rules! queries {
    ($($field:ident: $name:literal,)*) => {
        pub struct Queries { $($field: Query,)* }

        impl Queries {
            pub fn of(library: &Module) -> Self {
                let core = core_of_open_mpi(library);
                let address = |name: &CStr| library.definition(name).or_else(|| core.as_ref()?.definition(name));
                // SAFETY: see `Query`.
                let find = |name| Query(address(name).map(|at| unsafe { std::mem::transmute(at) }));
                Self { $($field: find($name),)* }
            }
        }
    };
}

queries! {
    initialized: c"PMPI_Initialized",
    finalized: c"PMPI_Finalized",
    error_class: c"PMPI_Error_class",
    type_size: c"PMPI_Type_size_x",
    get_count: c"PMPI_Get_count_c",
    test_cancelled: c"PMPI_Test_cancelled",
    comm_rank: c"PMPI_Comm_rank",
    comm_size: c"PMPI_Comm_size",
    comm_test_inter: c"PMPI_Comm_test_inter",
    comm_remote_size: c"PMPI_Comm_remote_size",
    comm_get_parent: c"PMPI_Comm_get_parent",
    comm_group: c"PMPI_Comm_group",
    comm_remote_group: c"PMPI_Comm_remote_group",
    group_rank: c"PMPI_Group_rank",
    group_size: c"PMPI_Group_size",
    group_translate_ranks: c"PMPI_Group_translate_ranks",
    group_from_session_pset: c"PMPI_Group_from_session_pset",
    group_free: c"PMPI_Group_free",
    topo_test: c"PMPI_Topo_test",
    cartdim_get: c"PMPI_Cartdim_get",
    graph_neighbors_count: c"PMPI_Graph_neighbors_count",
    dist_graph_neighbors_count: c"PMPI_Dist_graph_neighbors_count",
}

/// A group of ours, which is freed when it is dropped.
pub struct Group<'a> {
    queries: &'a Queries,
    handle: usize,
}

impl Queries {
    /// Whether `MPI_COMM_WORLD` may be used.
    pub fn has_world(&self) -> bool {
        let is_set = |query: Query| {
            let mut flag: c_int = 0;
            // SAFETY: both take one `int *`, at any time.
            unsafe { query.call([out(&mut flag)]) }.is_some() && flag != 0
        };
        is_set(self.initialized) && !is_set(self.finalized)
    }

    /// The handle that `MPI_Comm_get_parent` gives, which is the null one unless the job was spawned.
    pub fn parent(&self) -> Option<usize> {
        let mut handle = 0;
        // SAFETY: it takes a pointer to a handle, while MPI is running.
        self.has_world().then(|| unsafe { self.comm_get_parent.call([out(&mut handle)]) })??;
        Some(handle)
    }

    /// # Safety
    /// MPI must have returned `code`.
    pub unsafe fn error_class(&self, code: c_int) -> Option<c_int> {
        // SAFETY: the caller's promise.
        unsafe { self.error_class.ask(code as usize) }
    }

    /// # Safety
    /// `datatype` must be valid.
    #[inline(always)]
    pub unsafe fn type_size(&self, datatype: usize) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { self.type_size.ask::<i64>(datatype) }.map_or(0, |size| size.max(0) as u64)
    }

    /// # Safety
    /// `status` must point to a status.
    pub unsafe fn bytes_in(&self, status: usize, abi: &Abi) -> u64 {
        let mut count: i64 = 0;
        // SAFETY: the caller's promise.
        unsafe { self.get_count.call([status, abi.byte, out(&mut count)]) };
        count.max(0) as u64
    }

    /// # Safety
    /// `status` must point to a status.
    pub unsafe fn was_cancelled(&self, status: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.test_cancelled.ask::<c_int>(status) }.is_some_and(|flag| flag != 0)
    }

    /// # Safety
    /// `comm` must be valid.
    pub unsafe fn view(&self, comm: usize, abi: &Abi) -> Option<CommView> {
        // SAFETY: the caller's promise, and each question suits the communicator's kind.
        unsafe {
            let rank = CommRank(self.comm_rank.ask(comm)?);
            let mut view =
                CommView { rank, size: self.comm_size.ask(comm)?, ..CommView::default() };
            if self.comm_test_inter.ask::<c_int>(comm)? != 0 {
                view.remote_size = Some(self.comm_remote_size.ask(comm)?);
                return Some(view);
            }
            let topology = self.topo_test.ask::<c_int>(comm)?;
            match abi.topologies.map(|kind| kind == topology) {
                [true, ..] => view.in_degree = 2 * self.cartdim_get.ask::<u32>(comm)?,
                [_, true, _] => {
                    let words = [comm, view.rank.0 as usize, out(&mut view.in_degree)];
                    self.graph_neighbors_count.call(words)?;
                }
                [.., true] => {
                    let mut weighted: c_int = 0;
                    let (sources, destinations) =
                        (out(&mut view.in_degree), out(&mut view.out_degree));
                    let words = [comm, sources, destinations, out(&mut weighted)];
                    self.dist_graph_neighbors_count.call(words)?;
                    return Some(view);
                }
                _ => {}
            }
            Some(CommView { out_degree: view.in_degree, ..view })
        }
    }

    /// # Safety
    /// `comm` must be valid, and an intercommunicator if `remote` is set.
    pub unsafe fn group_of(&self, comm: usize, remote: bool) -> Option<Group<'_>> {
        let query = if remote { self.comm_remote_group } else { self.comm_group };
        // SAFETY: the caller's promise.
        Some(Group { queries: self, handle: unsafe { query.ask(comm) }? })
    }

    /// # Safety
    /// `session` must be valid.
    pub unsafe fn world_of(&self, session: usize) -> Option<Group<'_>> {
        let (name, mut handle) = (c"mpi://WORLD".as_ptr() as usize, 0);
        // SAFETY: the caller's promise, and every session has this process set.
        unsafe { self.group_from_session_pset.call([session, name, out(&mut handle)]) }?;
        Some(Group { queries: self, handle })
    }
}

impl Group<'_> {
    pub fn rank_and_size(&self) -> Option<(u32, u32)> {
        // SAFETY: the group is ours, and live.
        unsafe {
            self.queries.group_rank.ask(self.handle).zip(self.queries.group_size.ask(self.handle))
        }
    }

    /// The ranks that this group's members have in `world`.
    pub fn ranks_in(&self, world: &Self) -> Option<Members> {
        let own: Vec<c_int> = (0..self.rank_and_size()?.1 as c_int).collect();
        let mut theirs = vec![OUTSIDER; own.len()];
        let (from, to) = (own.as_ptr() as usize, theirs.as_mut_ptr() as usize);
        let words = [self.handle, own.len(), from, world.handle, to];
        // SAFETY: both groups are live, and both arrays are as long as is said.
        unsafe { self.queries.group_translate_ranks.call(words) }?;
        Some(theirs.into_iter().map(|rank| rank.max(OUTSIDER)).collect())
    }
}

impl Drop for Group<'_> {
    fn drop(&mut self) {
        // SAFETY: the group is ours, and is not used again.
        unsafe { self.queries.group_free.call([out(&mut self.handle)]) };
    }
}
