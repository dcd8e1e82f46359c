// The little that differs between NVIDIA's GPUs and AMD's.

#include "rankscope_probes.h"

using rankscope::u64;

enum { MOST_GROUPS = 8 };

// Whole warps of one block that work together, or a single thread.
struct Group {
    unsigned number, thread, threads;
#ifdef __HIP__
    // AMD has one barrier for a block, so groups count their warps in shared memory.
    struct Count {
        unsigned arrived, failed_at;
    };
    Count *count;
    unsigned awaited;
#endif
};

#ifdef __HIP__

// All threads of the block call this.
__device__ inline Group join_group(unsigned number, unsigned thread, unsigned threads) {
    __shared__ Group::Count counts[MOST_GROUPS];
    if (threadIdx.x < MOST_GROUPS)
        counts[threadIdx.x] = Group::Count{0, ~0u};
    __syncthreads();
    return Group{number, thread, threads, counts + number, 0};
}

// Whether it holds for all of a warp's threads that are in the group.
__device__ inline bool whole_warp(const Group &, bool holds) { return __all(holds); }

// A barrier. Returns whether all in the group are well.
__device__ inline bool agree(Group &group, bool is_well) {
    group.awaited += group.threads / warpSize;
    if (!is_well)
        atomicMin(&group.count->failed_at, group.awaited);
    __threadfence();
    if (group.thread % warpSize == 0)
        atomicAdd(&group.count->arrived, 1u);
    // Every warp comes, since none waits for anything else without a time-out.
    while (*(volatile unsigned *)&group.count->arrived < group.awaited) {
    }
    __threadfence();
    return *(volatile unsigned *)&group.count->failed_at > group.awaited;
}

__device__ inline u64 load_acquire(const u64 *word) {
    return __hip_atomic_load(word, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM);
}

__device__ inline void store_release(u64 *word, u64 value) {
    __hip_atomic_store(word, value, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM);
}

__device__ inline u64 load_relaxed(const u64 *word) {
    return __hip_atomic_load(word, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}

__device__ inline void store_relaxed(u64 *word, u64 value) {
    __hip_atomic_store(word, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}

// Each of the two words is atomic by itself.
__device__ inline void load_pair(const u64 *pair, u64 &first, u64 &second) {
    first = load_relaxed(pair), second = load_relaxed(pair + 1);
}

__device__ inline void store_pair(u64 *pair, u64 first, u64 second) {
    store_relaxed(pair, first), store_relaxed(pair + 1, second);
}

#else

__device__ inline Group join_group(unsigned number, unsigned thread, unsigned threads) {
    return Group{number, thread, threads};
}

__device__ inline bool whole_warp(const Group &group, bool holds) {
    return group.threads == 1 ? holds : __all_sync(~0u, holds);
}

__device__ inline bool agree(Group &group, bool is_well) {
    unsigned all;
    __syncwarp();
    asm volatile("{ .reg .pred well; setp.ne.u32 well, %1, 0;"
                 "barrier.red.and.pred well, %2, %3, well; selp.u32 %0, 1, 0, well; }"
                 : "=r"(all)
                 : "r"((unsigned)is_well), "r"(group.number + 1), "r"(group.threads)
                 : "memory");
    return all;
}

__device__ inline u64 load_acquire(const u64 *word) {
    u64 value;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

__device__ inline void store_release(u64 *word, u64 value) {
    asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

__device__ inline u64 load_relaxed(const u64 *word) { return *(const volatile u64 *)word; }

__device__ inline void store_relaxed(u64 *word, u64 value) { *(volatile u64 *)word = value; }

__device__ inline void load_pair(const u64 *pair, u64 &first, u64 &second) {
    asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];" : "=l"(first), "=l"(second) : "l"(pair) : "memory");
}

__device__ inline void store_pair(u64 *pair, u64 first, u64 second) {
    asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};" ::"l"(pair), "l"(first), "l"(second) : "memory");
}

#endif
