//! Every MPI function that communicates, waits or does I/O, up to MPI 5.0.

use super::Lineage::*;
use super::Mode::*;
use super::Pattern::*;
use super::Role::*;
use super::{Api, Completes, Function, Mode, Pattern, Role, WindowSync};

type Row = (&'static str, Role, Mode, &'static str);

const SEND: &str = "buf count datatype dest tag comm";
const ISEND: &str = "buf count datatype dest tag comm *newrequest";
const IRECV: &str = "buf count datatype source tag comm *newrequest";
const FILE: &str = "fh buf count datatype *status";
const FILE_AT: &str = "fh offset:long buf count datatype *status";
const IFILE: &str = "fh buf count datatype *newrequest";
const IFILE_AT: &str = "fh offset:long buf count datatype *newrequest";
const FILE_BEGIN: &str = "fh buf count datatype";
const FILE_AT_BEGIN: &str = "fh offset:long buf count datatype";
const FILE_END: &str = "fh buf *status";

/// These also come in a large-count form, `_c`.
#[rustfmt::skip]
const WITH_LARGE_FORM: &[Row] = &[
    ("Send", Send, Blocking, SEND),
    ("Bsend", Send, Blocking, SEND),
    ("Ssend", Send, Blocking, SEND),
    ("Rsend", Send, Blocking, SEND),
    ("Isend", Send, Nonblocking, ISEND),
    ("Ibsend", Send, Nonblocking, ISEND),
    ("Issend", Send, Nonblocking, ISEND),
    ("Irsend", Send, Nonblocking, ISEND),
    ("Send_init", Send, Persistent, ISEND),
    ("Bsend_init", Send, Persistent, ISEND),
    ("Ssend_init", Send, Persistent, ISEND),
    ("Rsend_init", Send, Persistent, ISEND),
    ("Recv", Recv, Blocking, "buf count datatype source tag comm *status"),
    ("Irecv", Recv, Nonblocking, IRECV),
    ("Recv_init", Recv, Persistent, IRECV),
    ("Mrecv", MatchedRecv, Blocking, "buf count datatype *message *status"),
    ("Imrecv", MatchedRecv, Nonblocking, "buf count datatype *message *newrequest"),
    ("Sendrecv", SendRecv, Blocking, "sendbuf sendcount sendtype dest sendtag recvbuf recvcount recvtype source recvtag comm *status"),
    ("Isendrecv", SendRecv, Nonblocking, "sendbuf sendcount sendtype dest sendtag recvbuf recvcount recvtype source recvtag comm *newrequest"),
    ("Sendrecv_replace", SendRecv, Blocking, "buf count datatype dest sendtag source recvtag comm *status"),
    ("Isendrecv_replace", SendRecv, Nonblocking, "buf count datatype dest sendtag source recvtag comm *newrequest"),
    ("Buffer_detach", Other, Blocking, "*buffer_addr *size"),
    ("Comm_detach_buffer", Other, Blocking, "comm *buffer_addr *size"),
    ("Session_detach_buffer", Other, Blocking, "session *buffer_addr *size"),

    ("Win_create", Create(Copy), Blocking, "*base size:long disp_unit:count info comm *win"),
    ("Win_allocate", Create(Copy), Blocking, "size:long disp_unit:count info comm *baseptr *win"),
    ("Win_allocate_shared", Create(Copy), Blocking, "size:long disp_unit:count info comm *baseptr *win"),
    ("Put", Put, Blocking, "origin_addr origin_count origin_datatype target_rank target_disp target_count:count target_datatype:handle win"),
    ("Rput", Put, Nonblocking, "origin_addr origin_count origin_datatype target_rank target_disp target_count:count target_datatype:handle win *newrequest"),
    ("Get", Get, Blocking, "origin_addr origin_count origin_datatype target_rank target_disp target_count:count target_datatype:handle win"),
    ("Rget", Get, Nonblocking, "origin_addr origin_count origin_datatype target_rank target_disp target_count:count target_datatype:handle win *newrequest"),
    ("Accumulate", Put, Blocking, "origin_addr origin_count origin_datatype target_rank target_disp target_count:count target_datatype:handle op win"),
    ("Raccumulate", Put, Nonblocking, "origin_addr origin_count origin_datatype target_rank target_disp target_count:count target_datatype:handle op win *newrequest"),
    ("Get_accumulate", GetAccumulate, Blocking, "origin_addr origin_count origin_datatype result_addr result_count result_datatype target_rank target_disp target_count:count target_datatype:handle op win"),
    ("Rget_accumulate", GetAccumulate, Nonblocking, "origin_addr origin_count origin_datatype result_addr result_count result_datatype target_rank target_disp target_count:count target_datatype:handle op win *newrequest"),

    ("File_read", Read, Blocking, FILE),
    ("File_read_all", Read, Blocking, FILE),
    ("File_read_shared", Read, Blocking, FILE),
    ("File_read_ordered", Read, Blocking, FILE),
    ("File_read_at", Read, Blocking, FILE_AT),
    ("File_read_at_all", Read, Blocking, FILE_AT),
    ("File_iread", Read, Nonblocking, IFILE),
    ("File_iread_all", Read, Nonblocking, IFILE),
    ("File_iread_shared", Read, Nonblocking, IFILE),
    ("File_iread_at", Read, Nonblocking, IFILE_AT),
    ("File_iread_at_all", Read, Nonblocking, IFILE_AT),
    ("File_read_all_begin", Read, Blocking, FILE_BEGIN),
    ("File_read_ordered_begin", Read, Blocking, FILE_BEGIN),
    ("File_read_at_all_begin", Read, Blocking, FILE_AT_BEGIN),
    ("File_write", Write, Blocking, FILE),
    ("File_write_all", Write, Blocking, FILE),
    ("File_write_shared", Write, Blocking, FILE),
    ("File_write_ordered", Write, Blocking, FILE),
    ("File_write_at", Write, Blocking, FILE_AT),
    ("File_write_at_all", Write, Blocking, FILE_AT),
    ("File_iwrite", Write, Nonblocking, IFILE),
    ("File_iwrite_all", Write, Nonblocking, IFILE),
    ("File_iwrite_shared", Write, Nonblocking, IFILE),
    ("File_iwrite_at", Write, Nonblocking, IFILE_AT),
    ("File_iwrite_at_all", Write, Nonblocking, IFILE_AT),
    ("File_write_all_begin", Write, Blocking, FILE_BEGIN),
    ("File_write_ordered_begin", Write, Blocking, FILE_BEGIN),
    ("File_write_at_all_begin", Write, Blocking, FILE_AT_BEGIN),
];

#[rustfmt::skip]
const WITH_ONE_FORM: &[Row] = &[
    ("Init", Init, Blocking, "*argc *argv"),
    ("Init_thread", Init, Blocking, "*argc *argv required:int *provided"),
    ("Finalize", Finalize, Blocking, ""),
    ("Session_init", Init, Blocking, "info errhandler *session"),
    ("Session_finalize", Finalize, Blocking, "*session"),
    ("Abort", Other, Blocking, "comm errorcode:int"),

    ("Probe", Probe, Blocking, "source tag comm *status"),
    ("Iprobe", Probe, Poll, "source tag comm *flag *status"),
    ("Mprobe", MatchedProbe, Blocking, "source tag comm *message *status"),
    ("Improbe", MatchedProbe, Poll, "source tag comm *flag *message *status"),
    ("Psend_init", Send, Persistent, "buf partitions count datatype dest tag comm info *newrequest"),
    ("Precv_init", Recv, Persistent, "buf partitions count datatype source tag comm info *newrequest"),
    ("Pready", Inspect, Blocking, "partition:int request"),
    ("Pready_range", Inspect, Blocking, "partition_low:int partition_high:int request"),
    ("Pready_list", Inspect, Blocking, "length:int *array_of_partitions request"),
    ("Parrived", Inspect, Poll, "request partition:int *flag"),
    ("Buffer_flush", Other, Blocking, ""),
    ("Buffer_iflush", Other, Nonblocking, "*newrequest"),
    ("Comm_flush_buffer", Other, Blocking, "comm"),
    ("Comm_iflush_buffer", Other, Nonblocking, "comm *newrequest"),
    ("Session_flush_buffer", Other, Blocking, "session"),
    ("Session_iflush_buffer", Other, Nonblocking, "session *newrequest"),

    ("Wait", Complete(Completes::One), Blocking, "*request *status"),
    ("Waitany", Complete(Completes::Any), Blocking, "incount requests *index *status"),
    ("Waitsome", Complete(Completes::Some), Blocking, "incount requests *outcount indices statuses"),
    ("Waitall", Complete(Completes::All), Blocking, "incount requests statuses"),
    ("Test", Complete(Completes::One), Poll, "*request *flag *status"),
    ("Testany", Complete(Completes::Any), Poll, "incount requests *index *flag *status"),
    ("Testsome", Complete(Completes::Some), Poll, "incount requests *outcount indices statuses"),
    ("Testall", Complete(Completes::All), Poll, "incount requests *flag statuses"),
    ("Request_get_status", Inspect, Poll, "request *flag *status"),
    ("Request_get_status_any", Inspect, Poll, "incount requests *index *flag *status"),
    ("Request_get_status_some", Inspect, Poll, "incount requests *outcount indices statuses"),
    ("Request_get_status_all", Inspect, Poll, "incount requests *flag statuses"),
    ("Start", Start, Blocking, "*request"),
    ("Startall", Start, Blocking, "incount requests"),
    ("Cancel", Cancel, Blocking, "*request"),
    ("Request_free", FreeRequest, Blocking, "*request"),

    ("Comm_dup", Create(Copy), Blocking, "comm *newcomm"),
    ("Comm_dup_with_info", Create(Copy), Blocking, "comm info *newcomm"),
    ("Comm_idup", Create(Copy), Nonblocking, "comm *newcomm *newrequest"),
    ("Comm_idup_with_info", Create(Copy), Nonblocking, "comm info *newcomm *newrequest"),
    ("Comm_create", Create(Child), Blocking, "comm group *newcomm"),
    ("Comm_split", Create(Child), Blocking, "comm color key:int *newcomm"),
    ("Comm_split_type", Create(Child), Blocking, "comm split_type:int key:int info *newcomm"),
    ("Cart_create", Create(Child), Blocking, "comm ndims:int *dims *periods reorder:int *newcomm"),
    ("Cart_sub", Create(Child), Blocking, "comm *remain_dims *newcomm"),
    ("Graph_create", Create(Child), Blocking, "comm nnodes:int index:ptr *edges reorder:int *newcomm"),
    ("Dist_graph_create", Create(Child), Blocking, "comm n:int *sources *degrees *destinations *weights info reorder:int *newcomm"),
    ("Dist_graph_create_adjacent", Create(Child), Blocking, "comm indegree:int *sources *sourceweights outdegree:int *destinations *destweights info reorder:int *newcomm"),
    ("Intercomm_merge", Create(Child), Blocking, "comm high:int *newcomm"),
    ("Comm_create_group", Create(Subgroup), Blocking, "comm group tag *newcomm"),
    ("Comm_create_from_group", Create(Orphan), Blocking, "group stringtag info errhandler *newcomm"),
    ("Intercomm_create", Create(Orphan), Blocking, "comm local_leader:int peer_comm:handle remote_leader:int tag:int *newcomm"),
    ("Intercomm_create_from_groups", Create(Orphan), Blocking, "local_group:handle local_leader:int remote_group:handle remote_leader:int stringtag info errhandler *newcomm"),
    ("Comm_accept", Create(Orphan), Blocking, "*port_name info root comm *newcomm"),
    ("Comm_connect", Create(Orphan), Blocking, "*port_name info root comm *newcomm"),
    ("Comm_join", Create(Orphan), Blocking, "fd:int *newcomm"),
    ("Comm_spawn", Create(Child), Blocking, "*command *argv maxprocs:int info root comm *newcomm *errcodes"),
    ("Comm_spawn_multiple", Create(Child), Blocking, "count:int *commands *argvs *maxprocs *infos root comm *newcomm *errcodes"),
    ("Comm_set_info", Other, Blocking, "comm info"),
    ("Comm_set_name", SetName, Blocking, "comm *name"),
    ("Comm_free", Free, Blocking, "*comm"),
    ("Comm_disconnect", Free, Blocking, "*comm"),
    ("Open_port", Other, Blocking, "info *port_name"),
    ("Close_port", Other, Blocking, "*port_name"),
    ("Publish_name", Other, Blocking, "*service_name info *port_name"),
    ("Unpublish_name", Other, Blocking, "*service_name info *port_name"),
    ("Lookup_name", Other, Blocking, "*service_name info *port_name"),

    ("Win_create_dynamic", Create(Copy), Blocking, "info comm *win"),
    ("Win_free", Free, Blocking, "*win"),
    ("Win_attach", Other, Blocking, "win *base size:long"),
    ("Win_detach", Other, Blocking, "win *base"),
    ("Win_set_info", Other, Blocking, "win info"),
    ("Win_set_name", SetName, Blocking, "win *name"),
    ("Win_fence", Collective(Barrier), Blocking, "assert:int win"),
    ("Win_post", Window(WindowSync::Post), Blocking, "group assert:int win"),
    ("Win_start", Window(WindowSync::Start), Blocking, "group assert:int win"),
    ("Win_complete", Window(WindowSync::Complete), Blocking, "win"),
    ("Win_wait", Window(WindowSync::Wait), Blocking, "win"),
    ("Win_test", Other, Poll, "win *flag"),
    ("Win_lock", Window(WindowSync::Lock), Blocking, "lock_type target_rank assert:int win"),
    ("Win_unlock", Window(WindowSync::Unlock), Blocking, "target_rank win"),
    ("Win_lock_all", Window(WindowSync::LockAll), Blocking, "assert:int win"),
    ("Win_unlock_all", Window(WindowSync::UnlockAll), Blocking, "win"),
    ("Win_flush", Window(WindowSync::Flush), Blocking, "target_rank win"),
    ("Win_flush_local", Window(WindowSync::FlushLocal), Blocking, "target_rank win"),
    ("Win_flush_all", Window(WindowSync::Flush), Blocking, "win"),
    ("Win_flush_local_all", Window(WindowSync::FlushLocal), Blocking, "win"),
    ("Win_sync", Window(WindowSync::Local), Blocking, "win"),
    ("Fetch_and_op", GetAccumulate, Blocking, "origin_addr result_addr datatype target_rank target_disp op win"),
    ("Compare_and_swap", GetAccumulate, Blocking, "origin_addr *compare_addr result_addr datatype target_rank target_disp win"),

    ("File_open", Create(Copy), Blocking, "comm *filename amode:int info *fh"),
    ("File_close", Free, Blocking, "*fh"),
    ("File_delete", Other, Blocking, "*filename info"),
    ("File_sync", Other, Blocking, "fh"),
    ("File_get_size", Other, Blocking, "fh *size"),
    ("File_set_size", Other, Blocking, "fh size:long"),
    ("Pcontrol", Control, Blocking, "level"),
    ("File_preallocate", Other, Blocking, "fh size:long"),
    ("File_set_info", Other, Blocking, "fh info"),
    ("File_set_atomicity", Other, Blocking, "fh flag:int"),
    ("File_set_view", Other, Blocking, "fh disp:long etype:handle filetype:handle *datarep info"),
    ("File_seek", Other, Blocking, "fh offset:long whence:int"),
    ("File_seek_shared", Other, Blocking, "fh offset:long whence:int"),
    ("File_get_position_shared", Other, Blocking, "fh *offset"),
    ("File_read_all_end", Other, Blocking, FILE_END),
    ("File_read_at_all_end", Other, Blocking, FILE_END),
    ("File_read_ordered_end", Other, Blocking, FILE_END),
    ("File_write_all_end", Other, Blocking, FILE_END),
    ("File_write_at_all_end", Other, Blocking, FILE_END),
    ("File_write_ordered_end", Other, Blocking, FILE_END),
];

/// The calls for fault tolerance, ULFM, which are not in the standard yet.
#[rustfmt::skip]
const EXTENSIONS: &[Row] = &[
    ("Comm_revoke", Other, Blocking, "comm"),
    ("Comm_agree", Collective(Barrier), Blocking, "comm *agreed"),
    ("Comm_iagree", Collective(Barrier), Nonblocking, "comm *agreed *newrequest"),
    ("Comm_shrink", Create(Subgroup), Blocking, "comm *newcomm"),
    // Its result cannot be asked for its members yet, and is defined when it is first used.
    ("Comm_ishrink", Other, Nonblocking, "comm *shrunk *newrequest"),
];

const EVEN: &str = "sendbuf sendcount sendtype recvbuf recvcount recvtype comm";
const ROOTED: &str = "sendbuf sendcount sendtype recvbuf recvcount recvtype root comm";
const GATHER_V: &str = "sendbuf sendcount sendtype recvbuf recvcounts displs recvtype comm";
const ALL_V: &str = "sendbuf sendcounts sdispls sendtype recvbuf recvcounts rdispls recvtype comm";
const ALL_W: &str =
    "sendbuf sendcounts sdispls sendtypes recvbuf recvcounts rdispls recvtypes comm";
const REDUCTION: &str = "sendbuf recvbuf count datatype op comm";

/// Each comes blocking, nonblocking and persistent, and those with counts in a large form too.
#[rustfmt::skip]
const COLLECTIVES: &[(&str, Pattern, &str)] = &[
    ("Barrier", Barrier, "comm"),
    ("Bcast", Broadcast, "buf count datatype root comm"),
    ("Gather", Gather, ROOTED),
    ("Gatherv", Gather, "sendbuf sendcount sendtype recvbuf recvcounts displs recvtype root comm"),
    ("Scatter", Scatter, ROOTED),
    ("Scatterv", Scatter, "sendbuf sendcounts displs sendtype recvbuf recvcount recvtype root comm"),
    ("Allgather", AllGather, EVEN),
    ("Allgatherv", AllGather, GATHER_V),
    ("Alltoall", AllToAll, EVEN),
    ("Alltoallv", AllToAll, ALL_V),
    ("Alltoallw", AllToAll, ALL_W),
    ("Reduce", Reduce, "sendbuf recvbuf count datatype op root comm"),
    ("Allreduce", AllReduce, REDUCTION),
    ("Reduce_scatter", ReduceScatter, "sendbuf recvbuf recvcounts datatype op comm"),
    ("Reduce_scatter_block", ReduceScatter, "sendbuf recvbuf recvcount datatype op comm"),
    ("Scan", Scan, REDUCTION),
    ("Exscan", ExclusiveScan, REDUCTION),
    ("Neighbor_allgather", NeighborAllGather, EVEN),
    ("Neighbor_allgatherv", NeighborAllGather, GATHER_V),
    ("Neighbor_alltoall", NeighborAllToAll, EVEN),
    ("Neighbor_alltoallv", NeighborAllToAll, ALL_V),
    ("Neighbor_alltoallw", NeighborAllToAll, ALL_W),
];

pub(super) fn functions() -> Vec<Function> {
    let mut all = Vec::new();
    let mut add = |name: String, role, mode, signature: &str, with_large_form: bool| {
        if with_large_form {
            let large = Function::new(Api::Mpi, format!("{name}_c"), signature, role, mode);
            all.push(Function { large: true, ..large });
        }
        // Partitioned communication came after `MPI_Count`, and never had a small form.
        let large = signature.contains(" partitions ");
        all.push(Function { large, ..Function::new(Api::Mpi, name, signature, role, mode) });
    };
    for (rows, with_large_form) in [(WITH_LARGE_FORM, true), (WITH_ONE_FORM, false)] {
        for &(name, role, mode, signature) in rows {
            add(format!("MPI_{name}"), role, mode, signature, with_large_form);
        }
    }
    for &(name, role, mode, signature) in EXTENSIONS {
        add(format!("MPIX_{name}"), role, mode, signature, false);
    }
    for &(name, pattern, blocking) in COLLECTIVES {
        let (role, counted) = (Collective(pattern), pattern != Barrier);
        let nonblocking = format!("{blocking} *newrequest");
        let persistent = format!("{blocking} info *newrequest");
        add(format!("MPI_{name}"), role, Blocking, blocking, counted);
        add(format!("MPI_I{}", name.to_lowercase()), role, Nonblocking, &nonblocking, counted);
        add(format!("MPI_{name}_init"), role, Persistent, &persistent, counted);
        // Open MPI 4's name for it.
        add(format!("MPIX_{name}_init"), role, Persistent, &persistent, false);
    }
    all
}
