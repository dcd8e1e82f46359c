//! What a kernel's name tells of its work. A name may be mangled, demangled, or cut short.
//!
//! The recorder asks from inside the job's launches, on the job's stack, so nothing here recurses
//! as a demangler does.

/// Stands for a run of a graph whose kernels were not traced. The graph's number and `)` follow.
const GRAPH_RUN: &str = "(CUDA graph ";

/// Libraries that have no other kernels than those of communication.
const NAMESPACES: [&[&str]; 8] = [
    &["deep_ep"],
    &["dpsk", "ep"],
    &["c10d", "symmetric_memory"],
    &["c10d", "nvshmem_extension"],
    &["c10d", "nccl_extension"],
    &["c10d", "intra_node_comm"],
    &["quickreduce"],
    &["rocshmem"],
];
/// How the names of NVSHMEM's, rocSHMEM's and Transformer Engine's kernels begin.
const PREFIXES: [&str; 6] =
    ["nvshmem_", "nvshmemi_", "nvshmemx_", "rocshmem_", "userbuffers_", "kuserbuffers_"];
/// Whole words of a kernel's own name. `onstreamkernel` is in those of NVSHMEM's collectives.
const OPERATIONS: [&str; 12] = [
    "allreduce",
    "allgather",
    "allgatherv",
    "reducescatter",
    "alltoall",
    "alltoallv",
    "a2adispatch",
    "a2acombine",
    "crossdevicereduce",
    "multigpubarrier",
    "multimem",
    "onstreamkernel",
];
/// Words that take those back. Inductor names a fused kernel after the operations around it too.
const LOCAL_WORK: [&str; 9] = [
    "pack",
    "unpack",
    "blockallreduce",
    "warpallreduce",
    "tritonpoi",
    "tritonred",
    "tritonper",
    "tritontem",
    "tritonfor",
];
/// These prove nothing, but are reason enough not to run a kernel alone.
const HINTS: [&str; 12] = [
    "nccl",
    "rccl",
    "msccl",
    "nvshmem",
    "rocshmem",
    "deepep",
    "userbuffers",
    "symmetricmemory",
    "crossdevice",
    "multigpu",
    "sendrecv",
    "barrierkernel",
];

pub fn graph_run_name(graph: u64) -> String {
    format!("{GRAPH_RUN}{graph})")
}

pub fn is_graph_run(name: &str) -> bool {
    name.starts_with(GRAPH_RUN)
}

/// Whether it carries out calls of NCCL or RCCL.
pub fn is_ccl_kernel(name: &str) -> bool {
    let path = kernel_path(name);
    let Some((own, namespaces)) = path.split_last() else { return false };
    // Early releases put the collective first, as in `ncclAllReduceRingLLKernel_sum_f32`.
    (own.starts_with("nccl") && own.contains("Kernel"))
        || ["ncclSym", "rccl", "msccl"].iter().any(|prefix| own.starts_with(prefix))
        || own == "oneRankReduce"
        || namespaces.first().is_some_and(|library| library == "mscclpp")
}

/// Whether it moves data between GPUs, or waits for another, in any library.
pub fn is_communication_kernel(name: &str) -> bool {
    let path = kernel_path(name);
    let Some((own, namespaces)) = path.split_last() else { return false };
    let is_in =
        |library: &&[&str]| namespaces.get(..library.len()).is_some_and(|it| it == *library);
    is_ccl_kernel(name)
        || NAMESPACES.iter().any(is_in)
        || PREFIXES.iter().any(|prefix| own.starts_with(prefix))
        || (has_words(own, &OPERATIONS) && !has_words(own, &LOCAL_WORK))
        // A program's own kernel takes one of these to use NCCL's device API.
        || name.contains("ncclDevComm")
}

/// The library of a kernel that all members of a group launch in the same order, unless that is NCCL.
pub fn collective_library(name: &str) -> Option<&'static str> {
    let path = kernel_path(name);
    let (own, namespaces) = path.split_last()?;
    match Vec::from_iter(namespaces.iter().map(String::as_str))[..] {
        ["deep_ep", ..] | ["dpsk", "ep", ..] => {
            let exchanges = has_words(own, &["dispatch", "combine", "notify", "barrier"]);
            (exchanges && !has_words(own, &["layout"])).then_some("DeepEP")
        }
        ["quickreduce", ..] => Some("vLLM"),
        _ if has_words(own, &["crossdevicereduce"]) => Some("vLLM"),
        _ if has_words(own, &["onstreamkernel"]) && !has_words(own, &["wait"]) => Some("NVSHMEM"),
        _ => None,
    }
}

/// A communication kernel, or one with any sign of it, be it in a parameter's type. Measuring such a
/// kernel could hang the job, and passing over a harmless one costs only its counters.
pub fn may_wait_for_peers(name: &str) -> bool {
    let letters = name.replace('_', "").to_ascii_lowercase();
    is_communication_kernel(name)
        || HINTS.iter().chain(&OPERATIONS).any(|part| letters.contains(part))
}

/// Its namespaces, but for anonymous ones, and then its own name.
pub fn kernel_path(name: &str) -> Vec<String> {
    // With relocatable device code, nvcc puts a prefix before a static kernel's symbol.
    let of_static = || Some(name.strip_prefix("__nv_static_")?.split_once("__Z")?.1);
    match name.strip_prefix("_Z").or_else(of_static) {
        Some(mangled) => mangled_path(mangled),
        None => {
            let bare = outside(name, &['<', '(', '['], &['>', ')', ']']);
            let path = bare.split_whitespace().last().unwrap_or("").split("::");
            path.filter(|part| !part.is_empty()).map(String::from).collect()
        }
    }
}

/// Each part follows its length. `N` says that there are several, and `L` that the next is static.
fn mangled_path(mangled: &str) -> Vec<String> {
    let (mut rest, mut path) = (mangled.trim_start_matches('N'), Vec::new());
    while let Some((part, after)) = split_part(rest.trim_start_matches('L')) {
        if !part.starts_with("_GLOBAL__N") && !part.starts_with("_INTERNAL") {
            path.push(part.into());
        }
        rest = if mangled.starts_with('N') { after } else { "" };
    }
    path
}

fn split_part(mangled: &str) -> Option<(&str, &str)> {
    let (length, rest) = mangled.split_at(mangled.find(|c: char| !c.is_ascii_digit())?);
    rest.split_at_checked(rest.len().min(length.parse().ok()?))
}

/// What lies outside all of the brackets.
pub fn outside(text: &str, opening: &[char], closing: &[char]) -> String {
    let mut depth = 0usize;
    let is_outside = |c: &char| {
        depth += usize::from(opening.contains(c));
        let is_outside = depth == 0;
        depth = depth.saturating_sub(closing.contains(c).into());
        is_outside
    };
    text.chars().filter(is_outside).collect()
}

/// Whether one of `wanted` is a run of the name's words. So `allgather` is in `all_gather_2` and in
/// `ringAllGather`, and not in `small_gather`.
fn has_words(name: &str, wanted: &[&str]) -> bool {
    let (name, mut letters, mut bounds) = (name.as_bytes(), Vec::new(), Vec::new());
    for (at, byte) in name.iter().enumerate().filter(|(_, byte)| byte.is_ascii_alphanumeric()) {
        let before = at.checked_sub(1).map_or(b'_', |before| name[before]);
        let is_capitalised = name.get(at + 1).is_some_and(u8::is_ascii_lowercase);
        if !before.is_ascii_alphanumeric()
            || before.is_ascii_digit() != byte.is_ascii_digit()
            || (byte.is_ascii_uppercase() && (before.is_ascii_lowercase() || is_capitalised))
        {
            bounds.push(letters.len());
        }
        letters.push(byte.to_ascii_lowercase());
    }
    bounds.push(letters.len());
    let is_at = |start: usize, words: &str| {
        letters[start..].starts_with(words.as_bytes())
            && bounds.binary_search(&(start + words.len())).is_ok()
    };
    bounds.iter().any(|&start| wanted.iter().any(|words| is_at(start, words)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answers(name: &str) -> [bool; 3] {
        [is_ccl_kernel, is_communication_kernel, may_wait_for_peers].map(|ask| ask(name))
    }

    #[test]
    fn nccls_and_rccls_kernels() {
        for name in [
            "ncclAllReduceRingLLKernel_sum_f32(ncclColl)",
            "_Z42ncclKernel_AllReduce_RING_LL_Sum_int8_t_v2P11ncclDevCommmP8ncclWork",
            "_Z21ncclDevKernel_Generic24ncclDevKernelArgsStorageILm4096EE",
            "_Z21ncclDevKernel_Generic24ncclDevKernelArgsSto",
            "_Z21ncclDevKernel_Gen",
            "ncclDevKernel_Generic_4(ncclDevKernelArgsStorage<4096ul>) [clone .kd]",
            "_Z42ncclSymkDevKernel_ReduceScatter_LD_sum_f1621ncclSymkDevWorkArgs4K",
            "_ZN43_GLOBAL__N__d7e99391_10_onerank_cu_24390e2c13oneRankReduceI13FuncPreMulSumIfEEEvPvS3_mmb",
            "void (anonymous namespace)::oneRankReduce<FuncPreMulSum<float> >(void*)",
            "void rccl_main_kernel<2, false>(ncclDevComm*)",
            "mscclKernel_Sum_half_Simple_false",
            "void mscclpp::allreduce7<float>(float*)",
        ] {
            assert_eq!(answers(name), [true; 3], "{name}");
        }
    }

    #[test]
    fn other_libraries_kernels_communicate_and_are_not_nccls() {
        for name in [
            "void deep_ep::intranode::dispatch<8, 768, 8192>(int4*, float*)",
            "_ZN7deep_ep9intranode8dispatchILi8EEEvPv",
            "void deep_ep::elastic::combine_impl<true>(ncclDevComm, ncclWindow_vidmem*)",
            "void dpsk::ep::internode::combine_ll<3, 10, 7168, 9>(void*)",
            "_ZN4dpsk2ep9internode13cached_notifyILb0EEEviii",
            "_ZN4vllm26cross_device_reduce_1stageIfLi2EEEvPNS_8RankDataE",
            "void sglang::cross_device_reduce_2stage<__half, 8>(sglang::RankData*)",
            "cross_device_reduce_1stage",
            "void quickreduce::allreduce_prototype_twoshot<AllReduceTwoshot<__half>, __half>(int)",
            "_Z36barrier_on_stream_kernel_threadgroupIL13threadgroup_t1EEvii",
            "void fcollect_on_stream_kernel<float>(int, float*)",
            "nvshmemi_proxy_rma_entrypoint(void*, void*)",
            "__nv_static_36__5e0a1c2d_9_sync_cu_2f6c1e0b__Z25nvshmemi_signal_op_kernelPmmii",
            "c10d::symmetric_memory::barrier_kernel(unsigned int**, int, int, int, unsigned long)",
            "_ZN4c10d16symmetric_memoryL17put_signal_kernelEPPjiiiim",
            "c10d::nvshmem_extension::exchangeSplitAndOffset(long*, long*, int)",
            "void (anonymous namespace)::multimem_all_gather_kernel<16>(char*)",
            "void <unnamed>::two_shot_all_reduce_kernel<float, (int)16>(T1 **)",
            "void flashinfer::trtllm_mnnvl_allreduce::twoshotAllreduceKernel<float>(float*)",
            "tensorrt_llm::kernels::moe_alltoall::moeA2ADispatchKernel(int)",
            "void userbuffers_fp16_sum_inplace_gpu_rr_rs_oop<8>(int)",
            "_Z8exchange11ncclDevCommPf",
        ] {
            assert_eq!(answers(name), [false, true, true], "{name}");
        }
    }

    #[test]
    fn only_kernels_that_every_member_launches_are_collectives() {
        for (name, library) in [
            ("_ZN7deep_ep9intranode8dispatchILi8EEEvPv", Some("DeepEP")),
            ("_ZN4dpsk2ep9internode13cached_notifyILb0EEEviii", Some("DeepEP")),
            ("void deep_ep::layout::get_dispatch_layout<256, 32, 8>(long const*)", None),
            ("_ZN4vllm26cross_device_reduce_1stageIfLi2EEEvPNS_8RankDataE", Some("vLLM")),
            ("_Z36barrier_on_stream_kernel_threadgroupIL13threadgroup_t1EEvii", Some("NVSHMEM")),
            ("nvshmemi_signal_wait_until_on_stream_kernel(unsigned long*)", None),
            ("nvshmemi_proxy_rma_entrypoint(void*, void*)", None),
            ("_Z21ncclDevKernel_Generic24ncclDevKernelArgsStorageILm4096EE", None),
        ] {
            assert_eq!(collective_library(name), library, "{name}");
        }
    }

    #[test]
    fn a_mere_mention_is_compute_that_is_never_run_alone() {
        for name in [
            "_Z4packI21ncclDevKernel_GenericEvPT_",
            "void pack<ncclDevKernel_Generic, 4>(ncclKernelArgs)",
            "void rccl_bench::fill(float*)",
            "nccl_test_fill",
            "my_ncclKernel",
            "void scale<deep_ep::Config>(float*)",
            "triton_poi_fused_add_all_reduce_mul_0",
            "small_gather_kernel",
            "pack_alltoall_buffer",
            "block_all_reduce_sum_f32",
        ] {
            assert_eq!(answers(name), [false, false, true], "{name}");
        }
    }

    #[test]
    fn those_libraries_neighbours_compute() {
        for name in [
            "void vllm::rms_norm_kernel<c10::Half>(c10::Half*)",
            "void dpsk::grouped_gemm::cuda::utils::transpose<float>(float*)",
            "_ZN2at6native13reduce_kernelILi512EEEvv",
            "_Z8dispatch2ep",
            "load_shmem_tile",
            "_Z99999999999999999999999f",
            "_ZN1é",
            "",
        ] {
            assert_eq!(answers(name), [false; 3], "{name}");
        }
    }
}
