// Probes: named spans and instants inside a CUDA or HIP kernel, for `rankscope run`.
//
//     enum { LOAD, SUM };
//
//     __global__ void add_up(const float *in, size_t bytes, rankscope::ProbeBuffer buffer) {
//         rankscope::Probe probe(buffer);
//         {
//             rankscope::Span span(probe, LOAD, bytes);
//             ...
//         }
//     }
//
//     rankscope::Probes probes("add_up", {"load", "sum"}, blocks);
//     add_up<<<blocks, 256>>>(in, bytes, probes);
//     probes.collect();
//
// There is no library to link. Where the job is not recorded, each probe is one test.
// RANKSCOPE_NO_PROBES compiles them out. NVRTC and hipRTC get the device's half alone.
//
// SPDX-License-Identifier: MIT OR Apache-2.0

#ifndef RANKSCOPE_PROBES_H
#define RANKSCOPE_PROBES_H

#if !defined(__CUDACC_RTC__) && !defined(__HIPCC_RTC__)
#define RANKSCOPE_PROBES_HOST
#ifdef __HIP__
#include <hip/hip_runtime.h>
#else
#include <cuda_runtime.h>
#endif
#include <algorithm>
#include <dlfcn.h>
#include <string>
#include <time.h>
#include <vector>
#endif

namespace rankscope {

typedef unsigned long long u64;

#ifdef RANKSCOPE_NO_PROBES
constexpr bool HAS_PROBES = false;
#else
constexpr bool HAS_PROBES = true;
#endif

// A span or an instant, written when it is over.
struct alignas(16) ProbeRecord {
    u64 start, size, value;
    // From the top: 48 bits of duration, 11 of name, 4 of depth, and 1 that marks an instant.
    u64 tag;
};

// What a kernel takes, by value. All zeros turn its probes off.
struct ProbeBuffer {
    // `capacity` of them for each group of each block.
    ProbeRecord *records;
    // How many each group has made, kept or not. One more counts for all groups that have no room.
    u64 *counts;
    unsigned blocks, groups, capacity, nanoseconds_a_tick;
};

// Nanoseconds on a timer that the whole GPU shares.
__device__ inline u64 device_time(unsigned nanoseconds_a_tick) {
    u64 time = 0;
#ifndef __HIP__
    (void)nanoseconds_a_tick;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time)::"memory");
#elif defined(__HIP_DEVICE_COMPILE__)
    time = (u64)wall_clock64() * nanoseconds_a_tick;
#endif
    return time;
}

// One group's probes, for one run of a kernel. Every thread may make one, but only one thread of
// each group may be its leader. Its own life is recorded as a span with the kernel's name.
class Probe {
  public:
    // The block is one group, which its first thread leads.
    __device__ explicit Probe(const ProbeBuffer &buffer)
        : Probe(buffer, 0, (threadIdx.x | threadIdx.y | threadIdx.z) == 0) {}

    __device__ Probe(const ProbeBuffer &buffer, unsigned group, bool is_leader)
        : is_leader(is_leader && buffer.counts), nanoseconds_a_tick(buffer.nanoseconds_a_tick) {
        if (!is_on())
            return;
        u64 block = blockIdx.x + gridDim.x * (blockIdx.y + (u64)gridDim.y * blockIdx.z);
        bool has_lane = block < buffer.blocks && group < buffer.groups;
        u64 lane = has_lane ? block * buffer.groups + group : (u64)buffer.blocks * buffer.groups;
        counter = buffer.counts + lane;
        records = buffer.records + lane * buffer.capacity;
        capacity = has_lane ? buffer.capacity : 0;
        // Nothing uses it before the first record, so the kernel does not wait for memory here.
        earlier = *counter;
        start = now();
    }

    Probe(const Probe &) = delete;

    __device__ ~Probe() {
        if (!is_on())
            return;
        depth = 0;
        write(0, start, now() - start, 0, 0, false);
        atomicAdd(counter, made);
    }

    __device__ bool is_on() const { return HAS_PROBES && is_leader; }

    // In nanoseconds, or 0 if it is off.
    __device__ u64 now() const { return is_on() ? device_time(nanoseconds_a_tick) : 0; }

    __device__ void instant(unsigned name, u64 size = 0, u64 value = 0) {
        // A probe that is off has no room, so that one test serves for both.
        if (HAS_PROBES)
            write(name, has_room() ? device_time(nanoseconds_a_tick) : 0, 0, size, value, true);
    }

  private:
    friend class Span;

    __device__ bool has_room() const { return earlier + made < capacity; }

    __device__ void write(unsigned name, u64 time, u64 duration, u64 size, u64 value, bool is_instant) {
        unsigned what = (name < 2047 ? name : 2047) << 5 | (depth < 15 ? depth : 15) << 1 | is_instant;
        if (has_room())
            records[earlier + made] = ProbeRecord{time, size, value, duration << 16 | what};
        made++;
    }

    bool is_leader;
    unsigned nanoseconds_a_tick, capacity = 0, depth = 1;
    ProbeRecord *records = nullptr;
    u64 *counter = nullptr, earlier = 0, made = 0, start = 0;
};

// Lasts until `end` or its scope's end. `name` is a place in the list that `Probes` was given.
class Span {
  public:
    // Both may be changed until it ends.
    u64 size, value = 0;

    __device__ Span(Probe &probe, unsigned name, u64 size = 0)
        : size(size), probe(probe), name(name), is_open(probe.is_on()) {
        if (is_open)
            start = probe.now(), probe.depth++;
    }

    Span(const Span &) = delete;

    __device__ ~Span() { end(); }

    // Returns its nanoseconds, or 0 if the probe is off. Spans inside it must have ended.
    __device__ u64 end() {
        if (!is_open)
            return 0;
        u64 duration = probe.now() - start;
        is_open = false, probe.depth--;
        probe.write(name, start, duration, size, value, false);
        return duration;
    }

  private:
    Probe &probe;
    unsigned name;
    bool is_open;
    u64 start = 0;
};

#ifdef RANKSCOPE_PROBES_HOST
#ifdef __HIP__
#define RANKSCOPE_GPU_API(name) hip##name
#else
#define RANKSCOPE_GPU_API(name) cuda##name
#endif

namespace detail {

// A time on the GPU, between two of the host's CLOCK_MONOTONIC.
struct TimerReading {
    u64 gpu, not_before, not_after;
};

// What the recorder's `rankscope_deliver_probes` takes. Fields are only ever added, at the end.
struct ProbeDelivery {
    u64 size;
    // Null, or why there are no records.
    const char *failure;
    const char *kernel;
    const char *const *names;
    const u64 *counts;
    // `kept` for each group of each block.
    const ProbeRecord *records;
    const TimerReading *readings;
    u64 stream;
    unsigned device, blocks, groups, kept, name_count, reading_count;
};

template <class Time> __global__ void rankscope_read_timer(Time *time, unsigned nanoseconds_a_tick) {
    *time = device_time(nanoseconds_a_tick);
}

} // namespace detail

// The buffer for one kernel's launches on one stream of the current GPU. It allocates, launches and
// waits only where the job is recorded. If anything fails, the probes are off and the report says so.
class Probes {
  public:
    typedef RANKSCOPE_GPU_API(Stream_t) Stream;

    // Each group of each block has room for `capacity` spans and instants between two `collect`s.
    Probes(std::string kernel, std::vector<std::string> names, unsigned blocks, unsigned groups = 1,
           unsigned capacity = 256, Stream stream = nullptr)
        : kernel(std::move(kernel)), names(std::move(names)), stream(stream) {
        if (!HAS_PROBES)
            return;
        deliver = (Deliver)dlsym(RTLD_DEFAULT, "rankscope_deliver_probes");
        if (!deliver) {
            // The program must not find an error of ours.
            (void)dlerror();
            return;
        }
        buffer = ProbeBuffer{nullptr, nullptr, blocks, groups, capacity, 1};
        attempt([&] { return allocate() && hand_over(); });
    }

    Probes(const Probes &) = delete;
    Probes &operator=(const Probes &) = delete;

    ~Probes() {
        collect();
        if (memory)
            (void)RANKSCOPE_GPU_API(Free)(memory);
    }

    operator ProbeBuffer() const { return buffer; }

    // Waits for the stream, moves its records to the recording, and empties the buffer.
    // Do not call it while the stream is being captured.
    void collect() {
        int current = device;
        if (!buffer.counts || RANKSCOPE_GPU_API(GetDevice)(&current) != RANKSCOPE_GPU_API(Success))
            return;
        attempt([&] { return works(RANKSCOPE_GPU_API(SetDevice)(device)) && hand_over(); });
        (void)RANKSCOPE_GPU_API(SetDevice)(current);
    }

  private:
    typedef void (*Deliver)(const detail::ProbeDelivery *);
    typedef RANKSCOPE_GPU_API(Error_t) Error;
    // The first launch is slow, and any may be interrupted.
    enum { READINGS = 6 };

    u64 lanes() const { return (u64)buffer.blocks * buffer.groups; }

    bool works(Error result) { return (error = result) == RANKSCOPE_GPU_API(Success); }

    bool wait() { return works(RANKSCOPE_GPU_API(StreamSynchronize)(stream)); }

    detail::ProbeDelivery delivery() const {
        detail::ProbeDelivery delivery = {};
        delivery.size = sizeof delivery, delivery.kernel = kernel.c_str();
        return delivery;
    }

    template <class Step> void attempt(Step step) {
        bool was_well = RANKSCOPE_GPU_API(PeekAtLastError)() == RANKSCOPE_GPU_API(Success);
        if (step())
            return;
        detail::ProbeDelivery failed = delivery();
        failed.failure = RANKSCOPE_GPU_API(GetErrorString)(error);
        deliver(&failed);
        buffer = ProbeBuffer();
        if (was_well)
            (void)RANKSCOPE_GPU_API(GetLastError)();
    }

    // The records, then the counts, then the timer's readings.
    bool allocate() {
        if (!works(RANKSCOPE_GPU_API(GetDevice)(&device)))
            return false;
#ifdef __HIP__
        int kilohertz = 0;
#if HIP_VERSION >= 50500000
        (void)hipDeviceGetAttribute(&kilohertz, hipDeviceAttributeWallClockRate, device);
#endif
        if (kilohertz <= 0 || 1000000 % kilohertz != 0)
            return works(hipErrorNotSupported);
        buffer.nanoseconds_a_tick = 1000000 / kilohertz;
#endif
        u64 records = lanes() * buffer.capacity, words = lanes() + 1 + READINGS;
        bool is_absurd = (double)lanes() * (buffer.capacity + 1.0) > 1e15;
        u64 bytes = is_absurd ? ~0ull : records * sizeof(ProbeRecord) + words * sizeof(u64);
        if (!works(RANKSCOPE_GPU_API(Malloc)(&memory, bytes)))
            return memory = nullptr, false;
        buffer.records = (ProbeRecord *)memory, buffer.counts = (u64 *)(buffer.records + records);
        return reset();
    }

    bool reset() {
        return works(RANKSCOPE_GPU_API(MemsetAsync)(buffer.counts, 0, (lanes() + 1) * sizeof(u64), stream)) && wait();
    }

    static u64 host_time() {
        timespec time;
        clock_gettime(CLOCK_MONOTONIC, &time);
        return time.tv_sec * 1000000000ull + time.tv_nsec;
    }

    bool read_timer(u64 *into, detail::TimerReading &reading) {
        void *arguments[] = {&into, &buffer.nanoseconds_a_tick};
        const void *function = (const void *)detail::rankscope_read_timer<u64>;
        reading.not_before = host_time();
        bool has_run = works(RANKSCOPE_GPU_API(LaunchKernel)(function, dim3(1), dim3(1), arguments, 0, stream)) && wait();
        reading.not_after = host_time();
        return has_run;
    }

    bool fetch(void *to, const void *from, u64 width, u64 pitch, u64 rows) {
        const auto way = RANKSCOPE_GPU_API(MemcpyDeviceToHost);
        return width == 0 || (works(RANKSCOPE_GPU_API(Memcpy2DAsync)(to, width, from, pitch, width, rows, way, stream)) && wait());
    }

    bool hand_over() {
        detail::TimerReading readings[READINGS];
        std::vector<u64> words(lanes() + 1 + READINGS);
        bool is_well = wait();
        for (int at = 0; at < READINGS; at++)
            is_well = is_well && read_timer(buffer.counts + lanes() + 1 + at, readings[at]);
        if (!is_well || !fetch(words.data(), buffer.counts, words.size() * sizeof(u64), words.size() * sizeof(u64), 1))
            return false;
        u64 kept = 0;
        for (u64 lane = 0; lane < lanes(); lane++)
            kept = std::max(kept, std::min<u64>(words[lane], buffer.capacity));
        for (int at = 0; at < READINGS; at++)
            readings[at].gpu = words[lanes() + 1 + at];
        std::vector<ProbeRecord> records(lanes() * kept);
        if (!fetch(records.data(), buffer.records, kept * sizeof(ProbeRecord), buffer.capacity * sizeof(ProbeRecord), lanes()))
            return false;

        std::vector<const char *> texts;
        for (const std::string &name : names)
            texts.push_back(name.c_str());
        detail::ProbeDelivery full = delivery();
        full.names = texts.data(), full.name_count = (unsigned)texts.size();
        full.counts = words.data(), full.records = records.data();
        full.readings = readings, full.reading_count = READINGS;
        full.device = device, full.stream = (u64)stream;
        full.blocks = buffer.blocks, full.groups = buffer.groups, full.kept = (unsigned)kept;
        deliver(&full);
        return reset();
    }

    std::string kernel;
    std::vector<std::string> names;
    Stream stream;
    Deliver deliver = nullptr;
    ProbeBuffer buffer = {};
    void *memory = nullptr;
    int device = 0;
    Error error = RANKSCOPE_GPU_API(Success);
};

#undef RANKSCOPE_GPU_API
#undef RANKSCOPE_PROBES_HOST
#endif

} // namespace rankscope

#endif
