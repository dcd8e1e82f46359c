//! The notation for parameters in the table.
//!
//! A signature is a list of names. A name that the APIs use with one meaning throughout, such as
//! `datatype`, implies its type and its [`Slot`]. Any other is written `name:type`.

use super::Api;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Parameter<'a> {
    pub name: &'a str,
    pub ty: Type,
    pub slot: Option<Slot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// `int`, or an enum.
    Int,
    /// `MPI_Count`, `MPI_Aint`, `MPI_Offset` or `size_t`.
    Long,
    /// An MPI handle, whose width depends on the MPI.
    Handle,
    Pointer,
    /// `ncclUniqueId` by value: 128 bytes.
    UniqueId,
    /// `ncclTeam_t` or NVSHMEM's version, by value: 12 bytes.
    Team,
}

/// What a parameter means to the recorder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    SendBuffer,
    RecvBuffer,
    SendCount,
    RecvCount,
    SendCounts,
    RecvCounts,
    SendType,
    RecvType,
    SendTypes,
    RecvTypes,
    Partitions,
    Reduction,
    /// The destination, root or target.
    Peer,
    Source,
    Tag,
    RecvTag,
    StringTag,
    Name,
    LockType,
    Displacement,
    Comm,
    Window,
    File,
    /// These three point to a handle that the call makes or frees.
    CommVariable,
    WindowVariable,
    FileVariable,
    FileName,
    Session,
    NewRequest,
    /// A request passed by value.
    Request,
    Requests,
    RequestCount,
    Message,
    Flag,
    Indices,
    OutCount,
    Status,
    UniqueId,
    Size,
    Rank,
    Color,
    Stream,
    Level,
    Options,
    Store,
    Keys,
    /// An address in symmetric memory, which a call reads or writes, signals at, or waits on.
    Target,
    Signal,
    Lock,
    Context,
    /// With [`Slot::Size`], an active set.
    FirstMember,
    LogStride,
    /// Ranks to leave out, or devices to use, and how many there are.
    List,
    ListLength,
}

impl Slot {
    pub const COUNT: usize = Self::ListLength as usize + 1;
}

impl<'a> Parameter<'a> {
    /// Panics on a word that the notation lacks. Only the table's own rows come here.
    pub(super) fn parse(word: &'a str, api: Api, large: bool) -> Self {
        use Type::*;
        let count = if large { Long } else { Int };
        if let Some((name, ty)) = word.split_once(':') {
            let ty = match ty {
                "int" => Int,
                "long" => Long,
                "count" => count,
                "handle" => Handle,
                "ptr" => Pointer,
                "team" => Team,
                _ => panic!("no such type: {word}"),
            };
            return Self { name, ty, slot: None };
        }
        let (object, constant) = match api {
            Api::Shmem => return Self::of_shmem(word),
            Api::Mpi => (Handle, Handle),
            Api::Ccl | Api::Torch => (Pointer, Int),
        };
        let (ty, slot) = match word {
            "buf" | "sendbuf" | "sendbuff" | "buff" | "origin_addr" => (Pointer, Slot::SendBuffer),
            "recvbuf" | "recvbuff" | "result_addr" => (Pointer, Slot::RecvBuffer),
            "count" | "sendcount" | "origin_count" => (count, Slot::SendCount),
            "recvcount" | "result_count" => (count, Slot::RecvCount),
            "sendcounts" => (Pointer, Slot::SendCounts),
            "recvcounts" => (Pointer, Slot::RecvCounts),
            "datatype" | "sendtype" | "origin_datatype" => (constant, Slot::SendType),
            "recvtype" | "result_datatype" => (constant, Slot::RecvType),
            "sendtypes" => (Pointer, Slot::SendTypes),
            "recvtypes" => (Pointer, Slot::RecvTypes),
            "partitions" => (Int, Slot::Partitions),
            "op" => (constant, Slot::Reduction),
            "dest" | "root" | "peer" | "target_rank" => (Int, Slot::Peer),
            "source" => (Int, Slot::Source),
            "tag" | "sendtag" => (Int, Slot::Tag),
            "recvtag" => (Int, Slot::RecvTag),
            "stringtag" => (Pointer, Slot::StringTag),
            "*name" if api == Api::Mpi => (Pointer, Slot::Name),
            "lock_type" => (Int, Slot::LockType),
            "target_disp" => (Long, Slot::Displacement),
            "comm" => (object, Slot::Comm),
            "win" => (Handle, Slot::Window),
            "fh" => (Handle, Slot::File),
            "*comm" | "*newcomm" | "*comms" => (Pointer, Slot::CommVariable),
            "*win" => (Pointer, Slot::WindowVariable),
            "*fh" => (Pointer, Slot::FileVariable),
            "*filename" => (Pointer, Slot::FileName),
            "*session" => (Pointer, Slot::Session),
            "*newrequest" => (Pointer, Slot::NewRequest),
            "request" => (Handle, Slot::Request),
            "*request" | "requests" => (Pointer, Slot::Requests),
            "incount" => (Int, Slot::RequestCount),
            "*message" => (Pointer, Slot::Message),
            "*flag" | "*asyncError" => (Pointer, Slot::Flag),
            "*index" | "indices" => (Pointer, Slot::Indices),
            "*outcount" => (Pointer, Slot::OutCount),
            "*status" | "statuses" => (Pointer, Slot::Status),
            "commId" => (UniqueId, Slot::UniqueId),
            "*uniqueId" | "commIds" => (Pointer, Slot::UniqueId),
            "nranks" => (Int, Slot::Size),
            "rank" => (Int, Slot::Rank),
            "color" => (Int, Slot::Color),
            "level" => (Int, Slot::Level),
            "*options" => (Pointer, Slot::Options),
            "*store" => (Pointer, Slot::Store),
            "*keys" => (Pointer, Slot::Keys),
            "stream" => (Pointer, Slot::Stream),
            "devlist" | "excludeRanksList" => (Pointer, Slot::List),
            "ndev" | "excludeRanksCount" => (Int, Slot::ListLength),
            "info" | "group" | "session" | "errhandler" => return Self::plain(word, Handle),
            "config" | "displs" | "sdispls" | "rdispls" | "window" => {
                return Self::plain(word, Pointer);
            }
            _ if word.starts_with('*') => return Self::plain(word, Pointer),
            _ => panic!("no such parameter: {word}"),
        };
        Self { slot: Some(slot), ..Self::plain(word, ty) }
    }

    /// It has the same words as MPI for other things.
    fn of_shmem(word: &'a str) -> Self {
        use Type::*;
        let (ty, slot) = match word {
            "*target" | "*ivars" => (Pointer, Slot::Target),
            "*sig_addr" => (Pointer, Slot::Signal),
            "*lock" => (Pointer, Slot::Lock),
            "nelems" => (Long, Slot::SendCount),
            "nreduce" => (Int, Slot::SendCount),
            "pe" | "pe_root" => (Int, Slot::Peer),
            "team" => (Handle, Slot::Comm),
            "ctx" => (Handle, Slot::Context),
            "pe_start" => (Int, Slot::FirstMember),
            "log_stride" => (Int, Slot::LogStride),
            "pe_size" => (Int, Slot::Size),
            "flags" => (Int, Slot::Flag),
            "*attr" => (Pointer, Slot::Options),
            "*stream" => (Pointer, Slot::Stream),
            _ if word.starts_with('*') => return Self::plain(word, Pointer),
            _ => panic!("no such parameter: {word}"),
        };
        Self { slot: Some(slot), ..Self::plain(word, ty) }
    }

    fn plain(word: &'a str, ty: Type) -> Self {
        Self { name: word.trim_start_matches('*'), ty, slot: None }
    }
}
