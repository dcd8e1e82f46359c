//! What `torch.distributed` does without NCCL: Gloo's operations, and the waits on its store.
//!
//! These are methods of C++ classes, so a signature begins with the place for the result, if that is an
//! object, and then has the object that is called. The names are those of PyTorch's profiler.

use super::Completes::{All, One};
use super::Lineage::Orphan;
use super::Mode::*;
use super::Pattern::*;
use super::Role::*;
use super::{Api, Function, Mode, Role};

const IN_PLACE: &str = "*newrequest comm sendbuf *options";
const TWO_BUFFERS: &str = "*newrequest comm recvbuf sendbuf *options";

#[rustfmt::skip]
const ROWS: &[(&str, Role, Mode, &str)] = &[
    ("gloo:new_group", Create(Orphan), Blocking, "comm *store rank nranks"),
    ("gloo:barrier", Collective(Barrier), Nonblocking, "*newrequest comm *options"),
    ("gloo:broadcast", Collective(Broadcast), Nonblocking, IN_PLACE),
    ("gloo:reduce", Collective(Reduce), Nonblocking, IN_PLACE),
    ("gloo:all_reduce", Collective(AllReduce), Nonblocking, IN_PLACE),
    ("gloo:gather", Collective(Gather), Nonblocking, TWO_BUFFERS),
    ("gloo:scatter", Collective(Scatter), Nonblocking, TWO_BUFFERS),
    ("gloo:all_gather", Collective(AllGather), Nonblocking, TWO_BUFFERS),
    ("gloo:all_to_all", Collective(AllToAll), Nonblocking, "*newrequest comm recvbuf sendbuf *outputSplits *inputSplits *options"),
    // It stands for any other, and is known only by the work that it queues.
    ("gloo:collective", Collective(Custom), Nonblocking, "comm *newrequest"),
    ("gloo:send", Send, Nonblocking, "*newrequest comm sendbuf dest tag"),
    ("gloo:recv", Recv, Nonblocking, "*newrequest comm recvbuf source tag"),
    ("gloo:recvAnySource", Recv, Nonblocking, "*newrequest comm recvbuf tag"),
    ("gloo:wait", Complete(One), Blocking, "request timeout:long"),
    ("gloo:is_completed", Complete(One), Poll, "request"),
    // The end of DDP's backward pass, which waits for all its buckets of gradients.
    ("gloo:wait_buckets", Complete(All), Blocking, "request"),

    ("store:get", AwaitKey, Blocking, "*result *store *keys"),
    ("store:wait", AwaitKey, Blocking, "*store *keys"),
    ("store:set", SetKey, Blocking, "*store *keys"),
    ("store:compare_set", SetKey, Blocking, "*result *store *keys"),
];

pub(super) fn functions() -> Vec<Function> {
    let function = |&(name, role, mode, signature): &(&str, _, _, _)| Function {
        returns_code: false,
        // PyTorch has one name for even and uneven ones.
        has_count_for_each: role == Collective(AllToAll),
        ..Function::new(Api::Torch, name.into(), signature, role, mode)
    };
    ROWS.iter().map(function).collect()
}

/// The arguments of a call on a store: how many keys there are, their hashes, and for a wait for one
/// key the end of its name.
#[derive(Clone, Copy)]
pub struct StoreKeys<'a>(pub &'a [u64]);

impl<'a> StoreKeys<'a> {
    const MOST: usize = 64;
    const LONGEST_NAME: usize = 64;

    pub fn encode(hashes: impl Iterator<Item = u64>, name: &[u8], arguments: &mut Vec<u64>) {
        arguments.push(0);
        arguments.extend(hashes.take(Self::MOST));
        arguments[0] = arguments.len() as u64 - 1;
        let tail = &name[name.len().saturating_sub(Self::LONGEST_NAME)..];
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        arguments.extend(tail.chunks(8).map(word));
    }

    fn parts(self) -> Option<(&'a [u64], &'a [u64])> {
        let (&count, rest) = self.0.split_first()?;
        rest.split_at_checked(count as usize)
    }

    pub fn hashes(self) -> &'a [u64] {
        self.parts().map_or(&[], |(hashes, _)| hashes)
    }

    pub fn name(self) -> Option<String> {
        let words = self.parts()?.1.iter();
        let bytes = Vec::from_iter(words.flat_map(|it| it.to_le_bytes()).take_while(|&it| it != 0));
        (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into())
    }
}
