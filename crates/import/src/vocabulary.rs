//! Other tools' words for collectives, copies and data types.

use rankscope_format::activity::CopyKind;
use rankscope_format::event::UNKNOWN_SIZE;
use rankscope_format::functions::{self, Api, FunctionId};
use rankscope_format::members::Members;

/// Many more than any job has.
pub const MOST_RANKS: u32 = 1 << 20;

/// `_all_gather_base`, `allgather` and `AllGather` are one word to this.
fn find<T: Copy>(name: &str, meanings: &[(&str, T)]) -> Option<T> {
    let letters = name.chars().filter(char::is_ascii_alphanumeric);
    let bare = String::from_iter(letters.map(|letter| letter.to_ascii_lowercase()));
    meanings.iter().find(|(word, _)| bare.contains(word)).map(|&(_, meaning)| meaning)
}

/// For PyTorch's name of an operation, or for NCCL's of its kernel.
pub fn function(name: &str) -> FunctionId {
    const NAMES: [(&str, &str); 13] = [
        ("reducescatter", "ncclReduceScatter"),
        ("allreduce", "ncclAllReduce"),
        ("barrier", "ncclAllReduce"),
        ("allgather", "ncclAllGather"),
        ("alltoallv", "ncclAlltoAllv"),
        ("alltoall", "ncclAlltoAll"),
        ("broadcast", "ncclBroadcast"),
        ("gather", "ncclGather"),
        ("scatter", "ncclScatter"),
        ("reduce", "ncclReduce"),
        ("sendrecv", ""),
        ("send", "ncclSend"),
        ("recv", "ncclRecv"),
    ];
    let found = find(name.split(['(', '<']).next().unwrap_or(name), &NAMES);
    found
        .filter(|name| !name.is_empty())
        .map_or(FunctionId::UNNAMED_COLLECTIVE, |name| FunctionId::of(name.as_bytes()))
}

/// For PyTorch's name of an operation. None unless that is Gloo's.
pub fn gloo_function(name: &str) -> Option<FunctionId> {
    name.starts_with("gloo:").then_some(())?;
    let mut all = functions::all().iter().filter(|it| it.api == Api::Torch);
    let role = function(name).function().role;
    all.clone()
        .find(|it| it.name == name)
        .or_else(|| all.find(|it| it.role == role))
        .map(|it| it.id)
}

/// PyTorch's description of a process group, unless it has none.
pub fn group_name(description: &str) -> Option<String> {
    (!["", "undefined"].contains(&description)).then(|| description.into())
}

pub fn copy_kind(name: &str) -> CopyKind {
    use CopyKind::*;
    const NAMES: [(&str, CopyKind); 11] = [
        ("memset", Memset),
        ("fill", Memset),
        ("htod", HostToDevice),
        ("hosttodevice", HostToDevice),
        ("dtoh", DeviceToHost),
        ("devicetohost", DeviceToHost),
        ("dtod", WithinDevice),
        ("devicetodevice", WithinDevice),
        ("ptop", BetweenDevices),
        ("htoh", HostToHost),
        ("hosttohost", HostToHost),
    ];
    find(name, &NAMES).unwrap_or(Other)
}

/// For one of PyTorch's scalar types.
pub fn bytes(elements: Option<u64>, scalar_type: &str) -> u64 {
    let each = match scalar_type {
        "Bool" | "Byte" | "Char" | "QInt8" | "QUInt8" => Some(1),
        "Short" | "UInt16" | "Half" | "BFloat16" => Some(2),
        "Int" | "UInt32" | "Float" | "ComplexHalf" | "QInt32" => Some(4),
        "Long" | "UInt64" | "Double" | "ComplexFloat" => Some(8),
        "ComplexDouble" => Some(16),
        other => (other.starts_with("Float8") || other.starts_with("Float4")).then_some(1),
    };
    each.and_then(|each| elements?.checked_mul(each)).unwrap_or(UNKNOWN_SIZE)
}

/// From `[0, 1, 2]`. None for a list that is empty or abridged.
pub fn members(list: &str) -> Option<Members> {
    let each = list.trim().strip_prefix('[')?.strip_suffix(']')?.split(',');
    each.map(|rank| rank.trim().parse().ok().filter(|rank| (0..MOST_RANKS as i32).contains(rank)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operations_and_kernels_have_nccls_names() {
        let cases = [
            ("_reduce_scatter_base", "ncclReduceScatter"),
            ("allgather_into_tensor_coalesced", "ncclAllGather"),
            ("all_to_allv", "ncclAlltoAllv"),
            ("recv 0<-3", "ncclRecv"),
            ("ncclKernel_Reduce_RING_LL_Sum_float(ncclWork*)", "ncclReduce"),
            ("ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)", "(NCCL kernel)"),
            ("rcclGenericKernel<1, false>(AllReduceArgs*)", "(NCCL kernel)"),
        ];
        for (theirs, ours) in cases {
            assert_eq!(function(theirs).function().name, ours);
        }
    }
}
