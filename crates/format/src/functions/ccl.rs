//! The host functions of NCCL up to 2.32 and of RCCL up to 2.31.

use super::Lineage::*;
use super::Pattern::*;
use super::Role::*;
use super::{Api, Function, Mode, Role};

/// `ncclInProgress`: a nonblocking communicator's way of accepting a call.
pub const CCL_IN_PROGRESS: i32 = 7;

/// The name of an `ncclDataType_t`, and its size in bytes.
pub fn ccl_data_type(code: u64) -> Option<(&'static str, u64)> {
    const TYPES: [(&str, u64); 12] = [
        ("ncclInt8", 1),
        ("ncclUint8", 1),
        ("ncclInt32", 4),
        ("ncclUint32", 4),
        ("ncclInt64", 8),
        ("ncclUint64", 8),
        ("ncclFloat16", 2),
        ("ncclFloat32", 4),
        ("ncclFloat64", 8),
        ("ncclBfloat16", 2),
        ("ncclFloat8e4m3", 1),
        ("ncclFloat8e5m2", 1),
    ];
    TYPES.get(code as usize).copied()
}

/// The name of a built-in `ncclRedOp_t`. Higher codes are made by `ncclRedOpCreatePreMulSum`.
pub fn ccl_reduction(code: u64) -> Option<&'static str> {
    ["ncclSum", "ncclProd", "ncclMax", "ncclMin", "ncclAvg"].get(code as usize).copied()
}

/// The table that RCCL's public functions call through. Every release has the first 37 slots, and
/// says how many more.
#[rustfmt::skip]
pub const RCCL_TABLE: [&str; 45] = [
    "ncclAllGather", "ncclAllReduce", "ncclAllToAll", "ncclAllToAllv", "ncclBroadcast", "ncclGather",
    "ncclReduce", "ncclReduceScatter", "ncclScatter", "ncclSend", "ncclRecv",
    "ncclRedOpCreatePreMulSum", "ncclRedOpDestroy", "ncclGroupStart", "ncclGroupEnd",
    "ncclGetVersion", "ncclGetUniqueId", "ncclCommInitRank", "ncclCommInitAll",
    "ncclCommInitRankConfig", "ncclCommFinalize", "ncclCommDestroy", "ncclCommAbort", "ncclCommSplit",
    "ncclGetErrorString", "ncclGetLastError", "ncclCommGetAsyncError", "ncclCommCount",
    "ncclCommCuDevice", "ncclCommUserRank", "ncclMemAlloc", "ncclMemFree",
    "mscclLoadAlgo", "mscclRunAlgo", "mscclUnloadAlgo", "ncclCommRegister", "ncclCommDeregister",
    "ncclAllReduceWithBias", "ncclCommShrink", "ncclCommWindowRegister", "ncclCommWindowDeregister",
    "ncclAlltoAll", "ncclAlltoAllv", "ncclCommGetUniqueId", "ncclCommGrow",
];

type Row = (&'static str, Role, &'static str);

const ROOTED: &str = "sendbuff recvbuff count datatype root comm stream";
const ALL_TO_ALL: &str = "sendbuff recvbuff count datatype comm stream";
const ALL_TO_ALL_V: &str =
    "sendbuff sendcounts sdispls recvbuff recvcounts rdispls datatype comm stream";

/// These also come with `Config` after the name, and a trailing argument.
#[rustfmt::skip]
const WITH_CONFIG_FORM: &[Row] = &[
    ("ncclAllReduce", Collective(AllReduce), "sendbuff recvbuff count datatype op comm stream"),
    ("ncclReduce", Collective(Reduce), "sendbuff recvbuff count datatype op root comm stream"),
    ("ncclReduceScatter", Collective(ReduceScatter), "sendbuff recvbuff recvcount datatype op comm stream"),
    ("ncclAllGather", Collective(AllGather), "sendbuff recvbuff sendcount datatype comm stream"),
    ("ncclAlltoAll", Collective(AllToAll), ALL_TO_ALL),
    ("ncclBroadcast", Collective(Broadcast), ROOTED),
    ("ncclGather", Collective(Gather), ROOTED),
    ("ncclScatter", Collective(Scatter), ROOTED),
    ("ncclCommInitRank", Create(Orphan), "*newcomm nranks commId rank"),
];

#[rustfmt::skip]
const RETURNING_A_CODE: &[Row] = &[
    ("ncclBcast", Collective(Broadcast), "buff count datatype root comm stream"),
    ("ncclSend", Send, "sendbuff count datatype peer comm stream"),
    ("ncclRecv", Recv, "recvbuff count datatype peer comm stream"),
    ("ncclPutSignal", Put, "buff count datatype peer *peerWin peerWinOffset:long sigIdx:int ctx:int flags:int comm stream"),
    ("ncclSignal", Other, "peer sigIdx:int ctx:int flags:int comm stream"),
    ("ncclWaitSignal", Other, "nDesc:int *signalDescs comm stream"),
    ("ncclGroupStart", GroupStart, ""),
    ("ncclGroupEnd", GroupEnd, ""),
    ("ncclGroupSimulateEnd", GroupEnd, "*simInfo"),

    ("ncclCommInitRankScalable", Create(Orphan), "*newcomm nranks rank nId:int commIds config"),
    ("ncclCommInitAll", Create(Orphan), "*comms ndev devlist"),
    ("ncclCommSplit", Create(Child), "comm color key:int *newcomm config"),
    ("ncclCommShrink", Create(Subgroup), "comm excludeRanksList excludeRanksCount *newcomm config shrinkFlags:int"),
    ("ncclCommGrow", Create(Subgroup), "comm nranks *uniqueId rank *newcomm config"),
    ("ncclCommDestroy", Free, "comm"),
    ("ncclCommAbort", Free, "comm"),
    ("ncclCommFinalize", Other, "comm"),
    ("ncclCommRevoke", Other, "comm revokeFlags:int"),
    ("ncclCommSuspend", Other, "comm flags:int"),
    ("ncclCommResume", Other, "comm"),
    ("ncclGetUniqueId", Other, "*uniqueId"),
    ("ncclCommGetUniqueId", Other, "comm *uniqueId"),
    ("ncclSetEncryption", Other, "config"),

    ("ncclMemAlloc", Other, "*ptr size:long"),
    ("ncclMemFree", Other, "*ptr"),
    ("ncclCommRegister", Other, "comm buff size:long *handle"),
    ("ncclCommDeregister", Other, "comm *handle"),
    ("ncclCommWindowRegister", Other, "comm buff size:long win:ptr winFlags:int"),
    ("ncclCommWindowDeregister", Other, "comm window"),
    ("ncclRedOpCreatePreMulSum", Other, "*op *scalar datatype residence:int comm"),
    ("ncclRedOpDestroy", Other, "op comm"),
    ("ncclDevCommCreate", Other, "comm *reqs *outDevComm"),
    ("ncclDevCommDestroy", Other, "comm *devComm"),

    ("ncclGetVersion", Query, "*version"),
    ("ncclCommGetAsyncError", Query, "comm *asyncError"),
    ("ncclCommCount", Query, "comm *count"),
    ("ncclCommCuDevice", Query, "comm *device"),
    ("ncclCommUserRank", Query, "comm *rank"),
    ("ncclCommMemStats", Query, "comm stat:int *value"),
    ("ncclCommQueryProperties", Query, "comm *props"),
    ("ncclWinGetUserPtr", Query, "comm window *outUserPtr"),
    ("ncclGetPeerDevicePointer", Query, "window offset:long peer:int *outPtr"),
    ("ncclGetLsaDevicePointer", Query, "window offset:long lsaRank:int *outPtr"),
    ("ncclGetMultimemDevicePointer", Query, "window offset:long multimem:ptr *outPtr"),
    ("ncclGetLsaMultimemDevicePointer", Query, "window offset:long *outPtr"),
    ("ncclGetPeerDeviceLeInfo", Query, "window offset:long peerWorld:int *leId *leOffset"),
    ("ncclGetMultimemDeviceLeInfo", Query, "window offset:long *leId *leOffset"),
    ("ncclGetCftDeviceLeInfo", Query, "window offset:long peerCft:int cftTeam:team *leId *leOffset"),
    ("ncclLsaBarrierCreateRequirement", Query, "team:team nBarriers:int *outHandle *outReq"),
    ("ncclGinBarrierCreateRequirement", Query, "comm team:team nBarriers:int *outHandle *outReq"),
    ("ncclGinInboxA2ACreateRequirement", Query, "peers:team nBlocks:int size_log2:int *outHandle *outReq"),
    ("ncclGinOutboxCreateRequirement", Query, "nBlocks:int size_log2:int *outHandle *outReq"),
    ("ncclLLA2ACreateRequirement", Query, "nBlocks:int nSlots:int *outHandle *outReq"),
    ("ncclParamBind", Query, "*out *key"),
    ("ncclParamGet", Query, "*h *out maxLen:int *len"),
    ("ncclParamGetParameter", Query, "*key *value *valueLen"),
    ("ncclParamGetAllParameterKeys", Query, "*table *tableLen"),

    // RCCL's own.
    ("ncclAllToAll", Collective(AllToAll), ALL_TO_ALL),
    ("ncclAllToAllv", Collective(AllToAll), ALL_TO_ALL_V),
    ("ncclAlltoAllv", Collective(AllToAll), ALL_TO_ALL_V),
    ("ncclAllReduceWithBias", Collective(AllReduce), "sendbuff recvbuff count datatype op comm stream *acc"),
    ("mscclLoadAlgo", Other, "*mscclAlgoFilePath *mscclAlgoHandle rank:int"),
    ("mscclRunAlgo", Collective(Custom), "sendbuff sendcounts sdispls recvbuff recvcounts rdispls count datatype root peer:int op mscclAlgoHandle:int comm stream"),
    ("mscclUnloadAlgo", Other, "mscclAlgoHandle:int"),
];

#[rustfmt::skip]
const RETURNING_A_VALUE: &[Row] = &[
    ("ncclGetErrorString", Query, "result:int"),
    ("ncclGetLastError", Query, "comm"),
    ("ncclResetDebugInit", Query, ""),
    ("ncclResetDebugInitInternal", Query, ""),
    ("ncclParamDumpAll", Query, ""),
    ("ncclTeamWorld", Query, "comm"),
    ("ncclTeamLsa", Query, "comm"),
    ("ncclTeamRail", Query, "comm"),
    ("ncclTeamCft", Query, "comm mode:int"),
    ("ncclTeamCftMultimem", Query, "comm"),
    ("ncclTeamRankToWorld", Query, "comm team:team rank:int"),
    ("ncclTeamRankToLsa", Query, "comm team:team rank:int"),
    ("ncclLLA2ACalcSlots", Query, "maxElts:int maxEltSize:int"),
];

pub(super) fn functions() -> Vec<Function> {
    let function = |name: &str, role, signature: &str| {
        // PyTorch's watchdog asks this without end.
        let mode = if name == "ncclCommGetAsyncError" { Mode::Poll } else { Mode::Blocking };
        Function { large: true, ..Function::new(Api::Ccl, name.to_owned(), signature, role, mode) }
    };
    let mut all = Vec::new();
    for &(name, role, signature) in WITH_CONFIG_FORM {
        all.push(function(name, role, signature));
        all.push(function(&format!("{name}Config"), role, &format!("{signature} config")));
    }
    for &(name, role, signature) in RETURNING_A_CODE {
        all.push(function(name, role, signature));
    }
    for ty in ["I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "Str"] {
        all.push(function(&format!("ncclParamGet{ty}"), Query, "*h *out"));
    }
    for &(name, role, signature) in RETURNING_A_VALUE {
        all.push(Function { returns_code: false, ..function(name, role, signature) });
    }
    all
}
