//! The questions that we ask of the library. All have local answers.

use crate::loader::{self, Module};
use std::ffi::{CString, c_int};

/// Takes words, as many as it needs of three.
type Query = Option<unsafe extern "C" fn(usize, usize, usize) -> c_int>;

pub struct Queries {
    pub is_nvshmem: bool,
    my_pe: Query,
    n_pes: Query,
    team_my_pe: Query,
    team_n_pes: Query,
    team_translate_pe: Query,
    ctx_get_team: Query,
    /// The variable that holds OpenSHMEM's `SHMEM_TEAM_WORLD`.
    world_team: Option<usize>,
}

/// # Safety
/// The words must be valid arguments of the function.
unsafe fn ask(query: Query, [a, b, c]: [usize; 3]) -> Option<i32> {
    // SAFETY: the caller's promise. A function ignores surplus registers.
    Some(unsafe { query?(a, b, c) }).filter(|&answer| answer >= 0)
}

impl Queries {
    /// With where the library begins.
    pub fn find(is_nvshmem: bool, home: &Module) -> Option<(usize, Self)> {
        let prefix = if is_nvshmem { "nvshmem" } else { "shmem" };
        let name = |query: &str| CString::new(format!("{prefix}_{query}")).unwrap_or_default();
        let inside =
            home.definition(&name("my_pe")).or_else(|| loader::find_anywhere(&name("my_pe")));
        let library = Module::containing(inside?)?;
        // SAFETY: see `Query`.
        let find =
            |query| library.definition(&name(query)).map(|at| unsafe { std::mem::transmute(at) });
        let queries = Self {
            is_nvshmem,
            my_pe: find("my_pe"),
            n_pes: find("n_pes"),
            team_my_pe: find("team_my_pe"),
            team_n_pes: find("team_n_pes"),
            team_translate_pe: find("team_translate_pe"),
            ctx_get_team: find("ctx_get_team"),
            // The linker copies one that a program names into the program, which comes first.
            world_team: [c"SHMEM_TEAM_WORLD", c"oshmem_team_world"]
                .into_iter()
                .find_map(loader::find_anywhere),
        };
        Some((library.range.start, queries))
    }

    /// This process's PE, and how many there are.
    ///
    /// # Safety
    /// The library must be running.
    pub unsafe fn place_in_world(&self) -> Option<(i32, i32)> {
        // SAFETY: the caller's promise.
        unsafe { ask(self.my_pe, [0; 3]).zip(ask(self.n_pes, [0; 3])) }
    }

    /// # Safety
    /// `team` must be one that the library would accept, or its invalid one.
    pub unsafe fn place_in(&self, team: usize) -> Option<(i32, i32)> {
        // SAFETY: the caller's promise.
        unsafe { ask(self.team_my_pe, [team, 0, 0]).zip(ask(self.team_n_pes, [team, 0, 0])) }
    }

    /// The PE of one of a team's members.
    ///
    /// # Safety
    /// As for [`Self::place_in`].
    pub unsafe fn member(&self, team: usize, number: i32) -> Option<i32> {
        // SAFETY: the caller's promise. The variable holds a handle, which is a pointer.
        unsafe {
            let world = if self.is_nvshmem { 0 } else { *(self.world_team? as *const usize) };
            ask(self.team_translate_pe, [team, number as usize, world])
        }
    }

    /// None before version 1.5, when each context was the world's.
    ///
    /// # Safety
    /// `context` must be one that the library would accept.
    pub unsafe fn team_of(&self, context: usize) -> Option<usize> {
        let mut team = 0;
        // SAFETY: the caller's promise.
        let result = unsafe { ask(self.ctx_get_team, [context, &raw mut team as usize, 0]) };
        (result == Some(0)).then_some(team)
    }
}
