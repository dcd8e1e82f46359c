//! What our handles stand for.
//!
//! They are numbers and not pointers, because NCCL names an event long after it has stopped it,
//! and sometimes to the plugin of another process.

use super::abi::Word;

#[derive(Clone, Copy)]
pub enum Handle {
    None,
    /// A call's ticket.
    Call(u64),
    /// The same, for each further one of the sends and receives that make up a collective.
    Part(u64),
    /// A call or a group that no hook sees.
    UnseenGroup,
    /// A call's ticket, which is its operation's number too.
    Operation(u64),
    /// The same where the operation gets another number.
    DeferredOperation(u64),
    Channel(u64),
    Proxy(u64),
}

impl From<Handle> for Word {
    #[inline(always)]
    fn from(handle: Handle) -> Self {
        let (tag, id) = match handle {
            Handle::None => (0, 0),
            Handle::Call(ticket) => (1, ticket),
            Handle::Part(ticket) => (2, ticket),
            Handle::UnseenGroup => (3, 0),
            Handle::Operation(ticket) => (4, ticket),
            Handle::DeferredOperation(ticket) => (5, ticket),
            Handle::Channel(id) => (6, id),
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
            1 => Self::Call(id),
            2 => Self::Part(id),
            3 => Self::UnseenGroup,
            4 => Self::Operation(id),
            5 => Self::DeferredOperation(id),
            6 => Self::Channel(id),
            7 => Self::Proxy(id),
            _ => Self::None,
        }
    }
}
