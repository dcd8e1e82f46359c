// Fills its probes' buffer in the way that the argument names.

#include "rankscope_probes.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

enum { OUTER, INNER, TICK };

// Each warp is a group, and makes 3 records a round and 1 for the kernel.
__global__ void marked(rankscope::ProbeBuffer buffer, int rounds) {
    rankscope::Probe probe(buffer, threadIdx.x / 32, threadIdx.x % 32 == 0);
    for (int round = 0; round < rounds; round++) {
        rankscope::Span outer(probe, OUTER, 5ull << 32);
        rankscope::Span inner(probe, INNER);
        inner.value = ~0ull;
        probe.instant(TICK, 1, round);
    }
}

int main(int, char **argv) {
    bool is_small = strcmp(argv[1], "small") == 0, is_huge = strcmp(argv[1], "huge") == 0;
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    unsigned capacity = is_huge ? ~0u : is_small ? 30 : 1000;
    rankscope::Probes probes("marked", {"outer", "inner", "tick"}, is_small ? 5 : 6, is_small ? 3 : 4, capacity, stream);
    for (int collection = 0; collection < 2; collection++) {
        for (int launch = 0; launch < 2; launch++)
            marked<<<dim3(3, 2), 128, 0, stream>>>(probes, 10);
        probes.collect();
    }
    if (strcmp(argv[1], "killed") == 0)
        raise(SIGKILL);
    printf("%s %s\n", rankscope::ProbeBuffer(probes).counts ? "on" : "off", cudaGetErrorName(cudaGetLastError()));
    return cudaStreamSynchronize(stream);
}
