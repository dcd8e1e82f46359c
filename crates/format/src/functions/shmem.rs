//! OpenSHMEM up to 1.5, and the host's side of NVSHMEM, which has the same functions under its own prefix.
//!
//! Most come once for each type of data. Those that take or return a floating-point number by value
//! are left out, since a hook passes on only words.

use super::Lineage::Orphan;
use super::Mode::*;
use super::Pattern::*;
use super::Role::*;
use super::{Api, Function, Role};

/// `{}` in a name stands for each of the types.
type Row = (&'static str, &'static [&'static [Element]], Role, &'static str);
/// How a name spells it, and its size.
type Element = (&'static str, u8);

#[rustfmt::skip]
const WIDE: &[Element] = &[
    ("int_", 4), ("long_", 8), ("longlong_", 8), ("uint_", 4), ("ulong_", 8), ("ulonglong_", 8),
    ("int32_", 4), ("int64_", 8), ("uint32_", 4), ("uint64_", 8), ("size_", 8), ("ptrdiff_", 8),
];
const SHORT: &[Element] = &[("short_", 2), ("ushort_", 2)];
#[rustfmt::skip]
const NARROW: &[Element] = &[
    ("char_", 1), ("schar_", 1), ("uchar_", 1), ("int8_", 1), ("uint8_", 1), ("int16_", 2), ("uint16_", 2),
];
const REAL: &[Element] = &[("float_", 4), ("double_", 8)];
const LONG_DOUBLE: &[Element] = &[("longdouble_", 16)];
const HALF: &[Element] = &[("half_", 2), ("bfloat16_", 2)];
const COMPLEX: &[Element] = &[("complexf_", 8), ("complexd_", 16)];
/// Those of the functions from before version 1.4.
const OLD: &[Element] = &[("int_", 4), ("long_", 8), ("longlong_", 8)];
const SIZES: &[Element] = &[("8", 1), ("16", 2), ("32", 4), ("64", 8), ("128", 16), ("mem", 1)];

const INTEGERS: &[&[Element]] = &[WIDE, SHORT, NARROW];
const TYPES: &[&[Element]] = &[WIDE, SHORT, NARROW, REAL, LONG_DOUBLE, HALF];
const NUMBERS: &[&[Element]] = &[WIDE, SHORT, NARROW, REAL, LONG_DOUBLE, HALF, COMPLEX];
const BITS: &[&[Element]] = &[&[("32", 4), ("64", 8)]];
const BYTES: &[&[Element]] = &[&[("mem", 1)]];
const NONE: &[&[Element]] = &[&[("", 8)]];

const PUT: &str = "*target *source nelems pe";
const GET: &str = "*dest *target nelems pe";
const SIGNAL: &str = "*dest *source nelems *sig_addr signal:long sig_op:int pe";
const UPDATE: &str = "*target value:long pe";

/// OpenSHMEM also has these with a context, and NVSHMEM on a stream.
#[rustfmt::skip]
const TRANSFERS: &[Row] = &[
    ("{}put", TYPES, Put, PUT),
    ("put{}", &[SIZES], Put, PUT),
    ("{}put_nbi", TYPES, Put, PUT),
    ("put{}_nbi", &[SIZES], Put, PUT),
    ("{}iput", TYPES, Put, "*target *source dst:long sst:long nelems pe"),
    ("{}put_signal", TYPES, Put, SIGNAL),
    ("put{}_signal", &[SIZES], Put, SIGNAL),
    ("{}put_signal_nbi", TYPES, Put, SIGNAL),
    ("put{}_signal_nbi", &[SIZES], Put, SIGNAL),
    ("{}p", INTEGERS, Put, UPDATE),
    ("{}get", TYPES, Get, GET),
    ("get{}", &[SIZES], Get, GET),
    ("{}get_nbi", TYPES, Get, GET),
    ("get{}_nbi", &[SIZES], Get, GET),
    ("{}iget", TYPES, Get, "*dest *target dst:long sst:long nelems pe"),
    ("{}g", INTEGERS, Get, "*target pe"),
    ("quiet", NONE, Other, ""),
];

/// OpenSHMEM also has these with a context.
#[rustfmt::skip]
const ATOMICS: &[Row] = &[
    ("{}atomic_set", &[WIDE], Put, UPDATE),
    ("{}atomic_inc", &[WIDE], Put, "*target pe"),
    ("{}atomic_add", &[WIDE], Put, UPDATE),
    ("{}atomic_and", &[WIDE], Put, UPDATE),
    ("{}atomic_or", &[WIDE], Put, UPDATE),
    ("{}atomic_xor", &[WIDE], Put, UPDATE),
    ("{}atomic_fetch", &[WIDE], Get, "*target pe"),
    ("{}atomic_swap", &[WIDE], GetAccumulate, UPDATE),
    ("{}atomic_compare_swap", &[WIDE], GetAccumulate, "*target cond:long value:long pe"),
    // A counter is no flag: to take its next value is progress.
    ("{}atomic_fetch_inc", &[WIDE], GetAccumulate, "*counter pe"),
    ("{}atomic_fetch_add", &[WIDE], GetAccumulate, "*counter value:long pe"),
    ("fence", NONE, Other, ""),
];

const ON_TEAM: &str = "team *dest *source nelems";

/// NVSHMEM also has these on a stream.
#[rustfmt::skip]
const COLLECTIVES: &[Row] = &[
    ("barrier_all", NONE, Collective(Barrier), ""),
    ("sync_all", NONE, Collective(Barrier), ""),
    ("team_sync", NONE, Collective(Barrier), "team"),
    ("{}broadcast", TYPES, Collective(Broadcast), "team *dest *source nelems pe_root"),
    ("broadcast{}", BYTES, Collective(Broadcast), "team *dest *source nelems pe_root"),
    ("{}fcollect", TYPES, Collective(AllGather), ON_TEAM),
    ("fcollect{}", BYTES, Collective(AllGather), ON_TEAM),
    ("{}alltoall", TYPES, Collective(AllToAll), ON_TEAM),
    ("alltoall{}", BYTES, Collective(AllToAll), ON_TEAM),
    ("{}and_reduce", INTEGERS, Collective(AllReduce), ON_TEAM),
    ("{}or_reduce", INTEGERS, Collective(AllReduce), ON_TEAM),
    ("{}xor_reduce", INTEGERS, Collective(AllReduce), ON_TEAM),
    ("{}max_reduce", TYPES, Collective(AllReduce), ON_TEAM),
    ("{}min_reduce", TYPES, Collective(AllReduce), ON_TEAM),
    ("{}sum_reduce", NUMBERS, Collective(AllReduce), ON_TEAM),
    ("{}prod_reduce", NUMBERS, Collective(AllReduce), ON_TEAM),
];

/// Each but the last waits for all members.
#[rustfmt::skip]
const OBJECTS: &[Row] = &[
    ("malloc", NONE, Collective(Barrier), "size:long"),
    ("calloc", NONE, Collective(Barrier), "count:long size:long"),
    ("align", NONE, Collective(Barrier), "alignment:long size:long"),
    ("free", NONE, Collective(Barrier), "*ptr"),
    ("team_split_strided", NONE, Collective(Barrier), "team start:int stride:int size:int *config config_mask:long *new_team"),
    ("team_split_2d", NONE, Collective(Barrier), "team xrange:int *xaxis_config xaxis_mask:long *xaxis_team *yaxis_config yaxis_mask:long *yaxis_team"),
    ("team_destroy", NONE, Free, "team"),
    ("global_exit", NONE, Other, "status:int"),
];

const TO_ALL: &str = "*dest *source nreduce pe_start log_stride pe_size *work *sync";
const ON_SET: &str = "*dest *source nelems pe_start log_stride pe_size *sync";
const OLD_INTEGERS: &[&[Element]] = &[OLD, &[("short_", 2)]];
const OLD_NUMBERS: &[&[Element]] = &[OLD, &[("short_", 2)], REAL, LONG_DOUBLE, COMPLEX];
const ONE_FLAG: &str = "*ivars cmp:int value:long";
const FLAGS: &str = "*ivars nelems *status cmp:int value:long";
const SOME_FLAGS: &str = "*ivars nelems *indices *status cmp:int value:long";

#[rustfmt::skip]
const OF_OPENSHMEM: &[Row] = &[
    ("init", NONE, Create(Orphan), ""),
    ("init_thread", NONE, Create(Orphan), "requested:int *provided"),
    ("finalize", NONE, Finalize, ""),
    ("realloc", NONE, Collective(Barrier), "*ptr size:long"),
    ("malloc_with_hints", NONE, Collective(Barrier), "size:long hints:long"),
    ("{}collect", TYPES, Collective(AllGather), ON_TEAM),
    ("collect{}", BYTES, Collective(AllGather), ON_TEAM),
    ("{}alltoalls", TYPES, Collective(AllToAll), "team *dest *source dst:long sst:long nelems"),

    ("barrier", NONE, Collective(Barrier), "pe_start log_stride pe_size *sync"),
    ("sync", NONE, Collective(Barrier), "pe_start log_stride pe_size *sync"),
    ("broadcast{}", BITS, Collective(Broadcast), "*dest *source nelems pe_root pe_start log_stride pe_size *sync"),
    ("collect{}", BITS, Collective(AllGather), ON_SET),
    ("fcollect{}", BITS, Collective(AllGather), ON_SET),
    ("alltoall{}", BITS, Collective(AllToAll), ON_SET),
    ("alltoalls{}", BITS, Collective(AllToAll), "*dest *source dst:long sst:long nelems pe_start log_stride pe_size *sync"),
    ("{}and_to_all", OLD_INTEGERS, Collective(AllReduce), TO_ALL),
    ("{}or_to_all", OLD_INTEGERS, Collective(AllReduce), TO_ALL),
    ("{}xor_to_all", OLD_INTEGERS, Collective(AllReduce), TO_ALL),
    ("{}max_to_all", OLD_NUMBERS, Collective(AllReduce), TO_ALL),
    ("{}min_to_all", OLD_NUMBERS, Collective(AllReduce), TO_ALL),
    ("{}sum_to_all", OLD_NUMBERS, Collective(AllReduce), TO_ALL),
    ("{}prod_to_all", OLD_NUMBERS, Collective(AllReduce), TO_ALL),

    ("{}wait_until", &[WIDE, SHORT], AwaitFlag, ONE_FLAG),
    ("{}wait_until_all", &[WIDE], AwaitFlag, FLAGS),
    ("{}wait_until_any", &[WIDE], AwaitFlag, FLAGS),
    ("{}wait_until_some", &[WIDE], AwaitFlag, SOME_FLAGS),
    ("signal_wait_until", NONE, AwaitFlag, ONE_FLAG),
    ("{}wait", OLD_INTEGERS, AwaitFlag, "*ivars value:long"),
    ("wait", NONE, AwaitFlag, "*ivars value:long"),
    ("{}test", &[WIDE, SHORT], AwaitFlag, ONE_FLAG),
    ("set_lock", NONE, AwaitFlag, "*lock"),
    ("clear_lock", NONE, Unlock, "*lock"),

    ("{}set", &[OLD], Put, UPDATE),
    ("{}inc", &[OLD], Put, "*target pe"),
    ("{}add", &[OLD], Put, UPDATE),
    ("{}fetch", &[OLD], Get, "*target pe"),
    ("{}swap", &[OLD], GetAccumulate, UPDATE),
    ("{}cswap", &[OLD], GetAccumulate, "*target cond:long value:long pe"),
    ("{}finc", &[OLD], GetAccumulate, "*counter pe"),
    ("{}fadd", &[OLD], GetAccumulate, "*counter value:long pe"),
];

/// `nvshmem_init` and its like are linked into the program, and call the first two.
#[rustfmt::skip]
const OF_NVSHMEM: &[Row] = &[
    ("id_hostlib_init_attr", NONE, Create(Orphan), "requested:int *provided flags *attr version:team *callback"),
    ("x_hostlib_init_attr", NONE, Create(Orphan), "flags *attr"),
    ("id_hostlib_finalize", NONE, Free, "*device_ctx *transport_ctx"),
    ("x_hostlib_finalize", NONE, Free, ""),
    ("_barrier", NONE, Collective(Barrier), "team"),
    ("_{}sum_reducescatter", TYPES, Collective(ReduceScatter), ON_TEAM),
    ("x_barrier_on_stream", NONE, Other, "team *stream"),
    ("x_{}sum_reducescatter_on_stream", TYPES, Other, "team *dest *source nelems *stream"),
    ("x_{}wait_until_on_stream", &[WIDE, SHORT], Other, "*ivars cmp:int value:long *stream"),
    ("x_signal_wait_until_on_stream", NONE, Other, "*ivars cmp:int value:long *stream"),
    ("x_signal_op_on_stream", NONE, Put, "*sig_addr signal:long sig_op:int pe *stream"),
];

pub(super) fn functions() -> Vec<Function> {
    let mut all = Vec::new();
    for &row in [TRANSFERS, ATOMICS, COLLECTIVES, OBJECTS, OF_OPENSHMEM].into_iter().flatten() {
        add(&mut all, ["shmem_", ""], row, ["", ""]);
    }
    for &row in [TRANSFERS, ATOMICS].into_iter().flatten() {
        add(&mut all, ["shmem_ctx_", ""], row, ["ctx ", ""]);
    }
    for &row in [TRANSFERS, ATOMICS, COLLECTIVES, OBJECTS].into_iter().flatten() {
        add(&mut all, ["nvshmem_", ""], row, ["", ""]);
    }
    for &(name, types, role, signature) in [TRANSFERS, COLLECTIVES].into_iter().flatten() {
        // The call only enqueues a collective, and so waits for no other member.
        let role = if role.is_collective() { Other } else { role };
        add(
            &mut all,
            ["nvshmemx_", "_on_stream"],
            (name, types, role, signature),
            ["", " *stream"],
        );
    }
    OF_NVSHMEM.iter().for_each(|&row| add(&mut all, ["nvshmem", ""], row, ["", ""]));
    all
}

/// Takes what goes before and after the name, and the same for the signature.
fn add(all: &mut Vec<Function>, [prefix, suffix]: [&str; 2], row: Row, [first, last]: [&str; 2]) {
    let (name, types, role, signature) = row;
    let lacks = if prefix.starts_with("nv") { [LONG_DOUBLE, COMPLEX] } else { [HALF, HALF] };
    let (before, after) = name.split_once("{}").unwrap_or((name, ""));
    let mode = if name == "{}test" { Poll } else { Blocking };
    let has_count_for_each = ["{}collect", "collect{}"].contains(&name);
    let signature = [first, signature, last].concat();
    for &(element, element_size) in types.iter().filter(|it| !lacks.contains(it)).copied().flatten()
    {
        let name = [prefix, before, element, after, suffix].concat();
        all.push(Function {
            large: signature.contains("nelems"),
            returns_code: false,
            has_count_for_each,
            element_size,
            ..Function::new(Api::Shmem, name, &signature, role, mode)
        });
    }
}
