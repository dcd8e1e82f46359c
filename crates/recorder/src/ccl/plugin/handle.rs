//! What our handles stand for.
//!
//! They are numbers and not pointers, because NCCL names an event long after it has stopped it,
//! and sometimes to the plugin of another process.

use super::abi::Word;

#[derive(Clone, Copy)]
pub enum Handle {
    None,
    /// The ticket of a call that a hook has seen.
    Call(u64),
    /// The same, where the event is one of the sends and receives that make up a collective.
    Part(u64),
    UnseenCall(u64),
    /// A kernel's launch that an event timer is timing.
    Launch,
    /// The list of that kernel's operations, which comes after the launch.
    Group,
    Operation(u64),
    /// An operation whose channels' times are not to be used.
    MutedOperation(u64),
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
            Handle::Launch => (4, 0),
            Handle::Group => (5, 0),
            Handle::Operation(operation) => (6, operation),
            Handle::MutedOperation(operation) => (7, operation),
            Handle::Channel(operation, channel) => (8, operation << 8 | u64::from(channel)),
            Handle::Proxy(id) => (9, id),
        };
        (id << 4 | tag) as Word
    }
}

impl From<Word> for Handle {
    #[inline(always)]
    fn from(word: Word) -> Self {
        let id = word as u64 >> 4;
        match word & 15 {
            1 => Self::Call(id),
            2 => Self::Part(id),
            3 => Self::UnseenCall(id),
            4 => Self::Launch,
            5 => Self::Group,
            6 => Self::Operation(id),
            7 => Self::MutedOperation(id),
            8 => Self::Channel(id >> 8, id as u8),
            9 => Self::Proxy(id),
            _ => Self::None,
        }
    }
}
