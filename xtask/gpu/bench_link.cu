// What `rankscope link` and the probes are measured against. Each line is a name and nanoseconds.
// Arguments are the sizes for NCCL's send to self, which is timed as `link` times its own.

#include "nccl_job.h"
#include "rankscope_probes.h"

#include <algorithm>
#include <vector>

enum { PROBES = 2000, TRIPS = 2000 };

enum Kind { NOTHING, INSTANT, SPAN };

// A span is two probes, its beginning and its end.
template <Kind KIND> __global__ void probing(rankscope::ProbeBuffer buffer, rankscope::u64 *time) {
    rankscope::Probe probe(buffer);
    rankscope::u64 start = rankscope::device_time(1);
#pragma unroll 1
    for (int at = 0; at < PROBES; at++) {
        if (KIND == SPAN)
            rankscope::Span(probe, 0, at);
        if (KIND == INSTANT)
            probe.instant(0, at, at);
        // Keeps the loop when there is nothing else in it.
        asm volatile("pmevent 0;" ::: "memory");
    }
    *time = rankscope::device_time(1) - start;
}

__global__ void pass_flag(volatile unsigned *flags, rankscope::u64 *time) {
    rankscope::u64 start = rankscope::device_time(1);
    for (unsigned trip = 1; trip <= TRIPS; trip++) {
        if (blockIdx.x == 0)
            flags[0] = trip;
        while (flags[64 * (1 - blockIdx.x)] != trip) {
        }
        if (blockIdx.x == 1)
            flags[64] = trip;
    }
    if (blockIdx.x == 0)
        *time = rankscope::device_time(1) - start;
}

static double each(const rankscope::u64 *time, int count) {
    rankscope::u64 all;
    OK(cudaMemcpy(&all, time, sizeof all, cudaMemcpyDeviceToHost));
    return (double)all / count;
}

int main(int argc, char **argv) {
    char *data;
    OK(cudaMalloc(&data, 2ull << 30));
    OK(cudaMemset(data, 0, 1 << 20));
    auto *words = (rankscope::u64 *)data;
    rankscope::ProbeBuffer on{(rankscope::ProbeRecord *)(data + (1 << 20)), words + 1, 1, 1, 1 << 20, 1};
    auto time = [&](auto kernel, rankscope::ProbeBuffer buffer) {
        for (int warm = 0; warm < 20; warm++)
            kernel<<<1, 1>>>(buffer, words);
        return each(words, PROBES);
    };
    double loop = time(probing<NOTHING>, on);
    printf("loop %.1f\n", loop);
    printf("instant %.1f\n", time(probing<INSTANT>, on) - loop);
    printf("span %.1f\n", time(probing<SPAN>, on) - loop);
    printf("unrecorded %.1f\n", time(probing<INSTANT>, rankscope::ProbeBuffer{}) - loop);
    pass_flag<<<2, 1>>>((unsigned *)(data + 4096), words);
    printf("flag %.1f\n", each(words, 2 * TRIPS));

    ncclComm_t comm = join();
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    for (int argument = 1; argument < argc; argument++) {
        size_t bytes = atoll(argv[argument]);
        std::vector<double> times;
        for (int round = 0, count = bytes > 64 << 20 ? 8 : 400; round < 8; round++) {
            double start = seconds();
            for (int at = 0; at < count; at++) {
                OK(ncclGroupStart());
                OK(ncclSend(data, bytes, ncclInt8, 0, comm, stream));
                OK(ncclRecv(data + (1 << 30), bytes, ncclInt8, 0, comm, stream));
                OK(ncclGroupEnd());
            }
            OK(cudaStreamSynchronize(stream));
            times.push_back((seconds() - start) / count * 1e9);
        }
        std::sort(times.begin(), times.end());
        printf("%zu %.0f\n", bytes, times[3]);
    }
    return ncclCommDestroy(comm);
}
