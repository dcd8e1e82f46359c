// An ordinary kernel with probes. It is CUDA, and HIP as well:
//
//     nvcc -I ../../include smooth.cu -o smooth        (or hipcc)
//     rankscope run --gpu -- ./smooth
//     rankscope report
//
// Each block smooths a few tiles of a row. A tile that holds a spike takes many more passes.

#include <rankscope_probes.h>
#include <stdio.h>

#ifdef __HIP__
#define GPU(name) hip##name
#else
#define GPU(name) cuda##name
#endif

enum { TILE = 256, BLOCKS = 8, TILES = 4 * BLOCKS, LAUNCHES = 3 };
enum { WHOLE_TILE, LOAD, PASSES, SPIKE };

__global__ void smooth(const float *in, float *out, rankscope::ProbeBuffer buffer) {
    __shared__ float tile[TILE];
    rankscope::Probe probe(buffer);
    int me = threadIdx.x;
    for (int first = blockIdx.x * TILE; first < TILES * TILE; first += gridDim.x * TILE) {
        rankscope::Span whole(probe, WHOLE_TILE, sizeof tile);

        rankscope::Span load(probe, LOAD, sizeof tile);
        tile[me] = in[first + me];
        bool has_spike = __syncthreads_or(tile[me] > 1);
        load.end();
        if (has_spike)
            probe.instant(SPIKE, 0, first);

        rankscope::Span work(probe, PASSES);
        work.value = has_spike ? 2000 : 100;
        for (unsigned pass = 0; pass < work.value; pass++) {
            float mean = (tile[(me + TILE - 1) % TILE] + tile[me] + tile[(me + 1) % TILE]) / 3;
            __syncthreads();
            tile[me] = mean;
            __syncthreads();
        }
        out[first + me] = tile[me];
    }
}

int main() {
    static float row[TILES * TILE];
    row[5 * TILE + 7] = 1000;
    float *in, *out;
    if (GPU(Malloc)(&in, sizeof row) || GPU(Malloc)(&out, sizeof row) ||
        GPU(Memcpy)(in, row, sizeof row, GPU(MemcpyHostToDevice)))
        return fprintf(stderr, "there is no GPU to use\n"), 1;

    rankscope::Probes probes("smooth", {"tile", "load", "passes", "spike"}, BLOCKS);
    for (int launch = 0; launch < LAUNCHES; launch++)
        smooth<<<BLOCKS, TILE>>>(in, out, probes);
    probes.collect();

    if (GPU(Memcpy)(row, out, sizeof row, GPU(MemcpyDeviceToHost)))
        return fprintf(stderr, "the kernel failed\n"), 1;
    printf("The spike has sunk from 1000 to %.1f.\n", row[5 * TILE + 7]);
}
