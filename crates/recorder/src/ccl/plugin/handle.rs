//! What our contexts and handles stand for.
//!
//! They are numbers and not pointers, because NCCL names an event long after it has stopped it,
//! and sometimes to the plugin of another process.

use super::abi::Word;
use rankscope_format::event::CommId;

#[derive(Clone, Copy)]
pub struct Context {
    pub comm: CommId,
    pub size: u32,
    /// False where NCCL is linked statically, and no hook sees its calls.
    pub is_hooked: bool,
}

impl From<Context> for Word {
    fn from(Context { comm, size, is_hooked }: Context) -> Self {
        (comm.0 as Word) << 32 | (size as Word) << 1 | Word::from(is_hooked)
    }
}

impl From<Word> for Context {
    fn from(word: Word) -> Self {
        Self { comm: CommId((word >> 32) as u32), size: word as u32 >> 1, is_hooked: word & 1 == 1 }
    }
}

#[derive(Clone, Copy)]
pub enum Handle {
    None,
    /// The ticket of a call that a hook has seen.
    Call(u64),
    /// The same, where the event is one of the sends and receives that make up a collective.
    Part(u64),
    UnseenCall(u64),
    UnseenCapture(u64),
    Operation(u64),
    Channel(u64, u8),
    Proxy(u64),
}

impl From<Handle> for Word {
    #[inline(always)]
    fn from(handle: Handle) -> Self {
        let (tag, id) = match handle {
            Handle::None => (0, 0),
            Handle::Call(ticket) => (1, ticket),
            Handle::Part(ticket) => (2, ticket),
            Handle::UnseenCall(ticket) => (3, ticket),
            Handle::UnseenCapture(ticket) => (4, ticket),
            Handle::Operation(operation) => (5, operation),
            Handle::Channel(operation, channel) => (6, operation << 8 | u64::from(channel)),
            Handle::Proxy(id) => (7, id),
        };
        (id << 3 | tag) as Word
    }
}

impl From<Word> for Handle {
    #[inline(always)]
    fn from(word: Word) -> Self {
        let id = word as u64 >> 3;
        match word & 7 {
            0 => Self::None,
            1 => Self::Call(id),
            2 => Self::Part(id),
            3 => Self::UnseenCall(id),
            4 => Self::UnseenCapture(id),
            5 => Self::Operation(id),
            6 => Self::Channel(id >> 8, id as u8),
            _ => Self::Proxy(id),
        }
    }
}
