// Copies with as many loads in flight as it takes to keep memory busy.

enum { LOADS_IN_FLIGHT = 8 };

template <class Unit>
__device__ inline void copy_units(char *to, const char *from, unsigned bytes, unsigned thread, unsigned threads) {
    unsigned units = bytes / sizeof(Unit);
    for (unsigned first = thread; first < units; first += LOADS_IN_FLIGHT * threads) {
        Unit held[LOADS_IN_FLIGHT];
#pragma unroll
        for (unsigned at = 0; at < LOADS_IN_FLIGHT; at++)
            if (first + at * threads < units)
                held[at] = ((const Unit *)from)[first + at * threads];
#pragma unroll
        for (unsigned at = 0; at < LOADS_IN_FLIGHT; at++)
            if (first + at * threads < units)
                ((Unit *)to)[first + at * threads] = held[at];
    }
}

// The bytes before the first whole unit and after the last are fewer than a warp has threads.
template <class Unit>
__device__ inline void copy_by(char *to, const char *from, unsigned bytes, unsigned thread, unsigned threads) {
    unsigned head = -(u64)to % sizeof(Unit);
    head = head < bytes ? head : bytes;
    unsigned body = (bytes - head) / sizeof(Unit) * sizeof(Unit);
    copy_units<Unit>(to + head, from + head, body, thread, threads);
    if (thread < bytes - body) {
        unsigned at = thread < head ? thread : thread + body;
        to[at] = from[at];
    }
}

__device__ inline void copy(char *to, const char *from, unsigned bytes, unsigned thread, unsigned threads) {
    u64 apart = (u64)to ^ (u64)from;
    if (apart % 16 == 0)
        copy_by<uint4>(to, from, bytes, thread, threads);
    else if (apart % 4 == 0)
        copy_by<unsigned>(to, from, bytes, thread, threads);
    else
        copy_units<char>(to, from, bytes, thread, threads);
}
