// Programs whose work on the GPU is known. Usage: kernels known|launches|graphs N|busy|hang|slow
#include <cuda.h>
#include <cuda_runtime.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#define CHECK(call)                                       \
    if (int status = (call)) {                            \
        fprintf(stderr, "%s gave %d\n", #call, status);   \
        exit(1);                                          \
    }

extern "C" __global__ void empty() {}

__device__ long long gpu_ns() {
    long long ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

extern "C" __global__ void spin(long long ns, volatile long long *finished) {
    for (long long start = gpu_ns(); gpu_ns() - start < ns;) {}
    if (finished) *finished = *finished + 1;
}

extern "C" __global__ void stuck(long long ns) {
    for (long long start = gpu_ns(); gpu_ns() - start < ns;) {}
}

template <typename T> __global__ void reverse(T *values) {
    __shared__ T tile[256];
    int thread = threadIdx.x + 32 * (threadIdx.y + 4 * threadIdx.z);
    tile[thread] = values[thread];
    __syncthreads();
    values[thread] = tile[255 - thread];
}

static long long host_ns() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static cudaStream_t new_stream() {
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

template <typename Work> static cudaGraphExec_t capture(cudaStream_t stream, Work work) {
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    work();
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&ready, graph, 0));
    return ready;
}

// One of everything. The tests that replay its records repeat these figures.
static void known() {
    static char host[4096];
    float *a, *b;
    CHECK(cudaMalloc(&a, 4096));
    CHECK(cudaMalloc(&b, 4096));
    cudaStream_t first = new_stream(), second = new_stream();
    CHECK(cudaMemcpyAsync(a, host, 4096, cudaMemcpyHostToDevice, first));
    CHECK(cudaMemsetAsync(b, 0, 3000, first));
    reverse<<<dim3(5, 3, 2), dim3(32, 4, 2), 512, first>>>(a);
    CHECK(cudaMemcpyAsync(b, a, 2048, cudaMemcpyDeviceToDevice, first));
    CHECK(cudaMemcpyAsync(host, b, 1024, cudaMemcpyDeviceToHost, first));
    spin<<<1, 1, 0, second>>>(2000000, nullptr);
    CHECK(cudaGetLastError());

    cudaFunction_t function;
    CHECK(cudaGetFuncBySymbol(&function, (void *)empty));
    CHECK(cuLaunchKernel(function, 7, 1, 1, 64, 1, 1, 0, first, nullptr, nullptr));

    cudaGraphExec_t graph = capture(first, [&] {
        CHECK(cudaMemsetAsync(b, 0, 100, first));
        for (int node = 0; node < 2; node++) empty<<<1, 1, 0, first>>>();
    });
    for (int replay = 0; replay < 3; replay++) CHECK(cudaGraphLaunch(graph, first));
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaSetDevice(1000) != cudaErrorInvalidDevice);
}

// Prints the median time of an empty launch, in nanoseconds.
static void launches() {
    const int BATCH = 10000;
    cudaStream_t stream = new_stream();
    std::vector<double> times;
    for (int batch = 0; batch < 15; batch++) {
        long long start = host_ns();
        for (int launch = 0; launch < BATCH; launch++) empty<<<1, 1, 0, stream>>>();
        CHECK(cudaStreamSynchronize(stream));
        times.push_back(double(host_ns() - start) / BATCH);
    }
    std::sort(times.begin(), times.end());
    printf("result %.0f\n", times[times.size() / 2]);
}

// Runs millions of kernels, and prints the resident kilobytes after each million.
static void graphs(int millions) {
    cudaStream_t stream = new_stream();
    cudaGraphExec_t graph = capture(stream, [&] {
        for (int node = 0; node < 1000; node++) empty<<<1, 1, 0, stream>>>();
    });
    for (int million = 0; million < millions; million++) {
        for (int replay = 0; replay < 1000; replay++) CHECK(cudaGraphLaunch(graph, stream));
        long pages = 0;
        FILE *statm = fopen("/proc/self/statm", "r");
        CHECK(fscanf(statm, "%*d %ld", &pages) != 1);
        fclose(statm);
        printf("resident %ld\n", pages * 4);
    }
    CHECK(cudaDeviceSynchronize());
}

static volatile long long *new_count() {
    long long *count;
    CHECK(cudaMallocHost(&count, sizeof *count));
    *count = 0;
    return count;
}

static void die_after_a_second(long long finished) {
    printf("finished %lld\n", finished);
    fflush(stdout);
    usleep(1000000);
    kill(getpid(), SIGKILL);
}

// After a burst of short kernels, the GPU always has long ones queued. The process is killed a
// second after it has printed how many of those had finished.
static void busy() {
    volatile long long *finished = new_count();
    cudaStream_t stream = new_stream();
    spin<<<1, 1, 0, stream>>>(0, nullptr);
    for (int launch = 0; launch < 50000; launch++) empty<<<1, 1, 0, stream>>>();
    for (long long queued = 0; *finished < 100; usleep(1000))
        for (; queued < *finished + 100; queued++) spin<<<1, 1, 0, stream>>>(20000000, finished);
    die_after_a_second(*finished);
}

// One kernel takes `ns`. Others finish before it on its stream, and beside it on another. Returns
// how many of those there were, while it still runs.
static long long around_a_long_kernel(long long ns) {
    volatile long long *finished = new_count();
    cudaStream_t stream = new_stream(), beside = new_stream();
    // Loading a kernel waits for those that are running.
    stuck<<<1, 1, 0, stream>>>(0);
    for (int launch = 0; launch < 100; launch++) empty<<<1, 1, 0, stream>>>();
    spin<<<1, 1, 0, stream>>>(0, nullptr);
    stuck<<<1, 1, 0, stream>>>(ns);
    for (int launch = 0; launch < 5; launch++) empty<<<1, 1, 0, stream>>>();
    for (int launch = 0; launch < 50; launch++) spin<<<1, 1, 0, beside>>>(1000000, finished);
    CHECK(cudaStreamSynchronize(beside));
    return *finished;
}

int main(int count, char **arguments) {
    const char *program = count > 1 ? arguments[1] : "";
    if (!strcmp(program, "known")) known();
    else if (!strcmp(program, "launches")) launches();
    else if (!strcmp(program, "graphs") && count > 2) graphs(atoi(arguments[2]));
    else if (!strcmp(program, "busy")) busy();
    else if (!strcmp(program, "hang")) die_after_a_second(around_a_long_kernel(10e9));
    else if (!strcmp(program, "slow")) around_a_long_kernel(2e9), cudaDeviceSynchronize();
    else return 2;
}
