//! What the kernels that a thread is launching will carry out: one call's work, or a whole group's.

use crate::thread;
use rankscope_format::event::{Enter, UNKNOWN_SIZE};
use rankscope_format::functions::{Api, Pattern, Role};
use rankscope_format::time::Ticks;
use std::fmt;

const KINDS: [(Role, &str); 11] = [
    (Role::Collective(Pattern::AllReduce), "AllReduce"),
    (Role::Collective(Pattern::AllGather), "AllGather"),
    (Role::Collective(Pattern::ReduceScatter), "ReduceScatter"),
    (Role::Collective(Pattern::AllToAll), "AllToAll"),
    (Role::Collective(Pattern::Broadcast), "Broadcast"),
    (Role::Collective(Pattern::Reduce), "Reduce"),
    (Role::Collective(Pattern::Gather), "Gather"),
    (Role::Collective(Pattern::Scatter), "Scatter"),
    (Role::Collective(Pattern::Custom), "MSCCL"),
    (Role::Send, "Send"),
    (Role::Recv, "Recv"),
];

#[derive(Clone, Copy, Default)]
pub struct GroupPayload {
    /// A bit for each of [`KINDS`].
    kinds: u16,
    sent: u64,
    received: u64,
    open_groups: u32,
}

impl GroupPayload {
    /// For each call, before it is made.
    #[inline(always)]
    pub fn add_call(&mut self, role: Role, enter: &Enter<Ticks>) {
        if self.open_groups == 0 {
            *self = Self::default();
        }
        match role {
            Role::GroupStart => self.open_groups += 1,
            Role::GroupEnd => self.open_groups = self.open_groups.saturating_sub(1),
            _ => {
                let Some(kind) = KINDS.iter().position(|&(known, _)| known == role) else { return };
                self.kinds |= 1 << kind;
                if enter.sent != UNKNOWN_SIZE {
                    self.sent = self.sent.saturating_add(enter.sent);
                    self.received = self.received.saturating_add(enter.received);
                }
            }
        }
    }

    /// None outside RCCL's calls.
    pub fn of_this_thread() -> Option<Self> {
        thread::with_state(|state| {
            let call = state.calls[..state.depth].last()?;
            (call.hook?.function.api == Api::Ccl).then_some(state.ccl.payload)
        })?
    }

    /// Whether the call that was added last leaves a group open.
    #[inline(always)]
    pub fn is_in_group(self) -> bool {
        self.open_groups > 0
    }

    pub fn kinds(self) -> u16 {
        self.kinds
    }

    /// The larger of this rank's input and output.
    pub fn bytes(self) -> u64 {
        self.sent.max(self.received)
    }

    pub fn to_word(self) -> u64 {
        self.bytes().min(u64::MAX >> KINDS.len()) << KINDS.len() | u64::from(self.kinds)
    }

    pub fn from_word(word: u64) -> Self {
        let kinds = (word % (1 << KINDS.len())) as u16;
        Self { kinds, sent: word >> KINDS.len(), ..Self::default() }
    }
}

/// As in `Send+Recv`.
impl fmt::Display for GroupPayload {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let present = KINDS.iter().zip(0..).filter(|(_, bit)| self.kinds >> bit & 1 == 1);
        out.write_str(&Vec::from_iter(present.map(|(&(_, name), _)| name)).join("+"))
    }
}
