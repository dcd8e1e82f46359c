// Makes random bytes and checks them, a byte at a time. It shares no code with what it checks.

struct Payload {
    unsigned char *bytes;
    u64 count, seed;
    u64 *wrong;
    // Turns every bit round, so that a byte which is never overwritten is always found.
    u64 is_inverted;
};

// By SplitMix64.
__device__ inline unsigned char expected(const Payload &payload, u64 at) {
    u64 x = payload.seed + at / 8 * 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return (unsigned char)(((x ^ x >> 31) ^ -payload.is_inverted) >> at % 8 * 8);
}

extern "C" __global__ void fill(const Payload payload) {
    for (u64 at = blockIdx.x * blockDim.x + threadIdx.x; at < payload.count; at += gridDim.x * blockDim.x)
        payload.bytes[at] = expected(payload, at);
}

extern "C" __global__ void check(const Payload payload) {
    u64 wrong = 0;
    for (u64 at = blockIdx.x * blockDim.x + threadIdx.x; at < payload.count; at += gridDim.x * blockDim.x)
        wrong += payload.bytes[at] != expected(payload, at);
    if (wrong)
        atomicAdd(payload.wrong, wrong);
}

struct TimerRequest {
    u64 *time;
    u64 nanoseconds_a_tick;
};

extern "C" __global__ void read_timer(const TimerRequest request) {
    *request.time = rankscope::device_time((unsigned)request.nanoseconds_a_tick);
}
