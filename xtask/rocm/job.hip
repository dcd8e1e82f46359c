// Known work for a real AMD GPU. With two GPUs, they also make one all-reduce.

#include <hip/hip_runtime.h>
#if __has_include(<rccl/rccl.h>)
#include <rccl/rccl.h>
#endif

#include <cassert>
#include <cstdio>
#include <unistd.h>

#define OK(call) assert((call) == 0)

constexpr int LAUNCHES = 10, BLOCKS = 64, THREADS = 256;
constexpr size_t COUNT = 16 << 20;

__global__ void scale(float *values) { values[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }

static int all_reduce() {
#ifdef NCCL_VERSION_CODE
    int gpus;
    OK(hipGetDeviceCount(&gpus));
    if (gpus < 2) return 0;
    ncclComm_t comms[2];
    float *values[2];
    OK(ncclCommInitAll(comms, 2, nullptr));
    for (int gpu : {0, 1}) OK(hipSetDevice(gpu) || hipMalloc(&values[gpu], COUNT * sizeof(float)));
    OK(ncclGroupStart());
    for (int gpu : {0, 1}) OK(ncclAllReduce(values[gpu], values[gpu], COUNT, ncclFloat, ncclSum, comms[gpu], 0));
    OK(ncclGroupEnd());
    for (int gpu : {0, 1}) OK(hipSetDevice(gpu) || hipDeviceSynchronize());
    for (ncclComm_t comm : comms) OK(ncclCommDestroy(comm));
    return NCCL_VERSION_CODE;
#else
    return 0;
#endif
}

int main() {
    float *on_host, *on_gpu;
    int wave;
    OK(hipDeviceGetAttribute(&wave, hipDeviceAttributeWarpSize, 0));
    OK(hipHostMalloc(&on_host, COUNT * sizeof(float)) || hipMalloc(&on_gpu, COUNT * sizeof(float)));
    OK(hipMemcpy(on_gpu, on_host, COUNT * sizeof(float), hipMemcpyHostToDevice));
    for (int launch = 0; launch < LAUNCHES; launch++) scale<<<BLOCKS, THREADS>>>(on_gpu);
    OK(hipDeviceSynchronize());
    const int rccl = all_reduce();
    // Metrics are sampled once a second.
    sleep(3);
    printf("\n{\"launches\": %d, \"waves\": %d, \"rccl\": %d}\n", LAUNCHES, LAUNCHES * BLOCKS * THREADS / wave, rccl);
}
