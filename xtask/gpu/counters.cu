// Jobs for the counters' tests. The argument picks one. Each exits with 0 if its results are right.

#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

#define CHECK(call) expect((call) == cudaSuccess, #call)

// Far larger than the L2 cache, so each float comes from memory.
constexpr int FLOATS = 1 << 26, THREADS = 256;

static void expect(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "failed: %s (%s)\n", what, cudaGetErrorString(cudaGetLastError()));
        exit(1);
    }
}

template <typename T> __global__ void add_one(T *data, int *runs) {
    data[blockIdx.x * THREADS + threadIdx.x] += 1;
    if (blockIdx.x + threadIdx.x == 0) atomicAdd_system(runs, 1);
}

// Stands for a kernel whose peer is late. It gives up after some seconds, and says so.
__device__ void await(volatile int *flags) {
    for (long long start = clock64(); !flags[0] && clock64() - start < 8000000000;) {}
    flags[1] = flags[0];
}
__global__ void nvshmem_await(volatile int *flags) { await(flags); }
__global__ void unnamed_await(volatile int *flags) { await(flags); }

struct Adder {
    float *data;
    int *runs, launches = 0;
    cudaStream_t stream;

    Adder() {
        CHECK(cudaMalloc(&data, FLOATS * sizeof(float)));
        CHECK(cudaMallocHost(&runs, sizeof(int)));
        CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        CHECK(cudaMemsetAsync(data, 0, FLOATS * sizeof(float), stream));
        *runs = 0;
    }

    void add(int times = 1) {
        for (int i = 0; i < times; i++) add_one<<<FLOATS / THREADS, THREADS, 0, stream>>>(data, runs);
        launches += times;
    }

    void verify() {
        float last;
        CHECK(cudaStreamSynchronize(stream));
        CHECK(cudaMemcpy(&last, data + FLOATS - 1, sizeof last, cudaMemcpyDeviceToHost));
        expect(last == launches && *runs == launches, "each launch ran once");
    }
};

static void beside(Adder &adder, void (*waiter)(volatile int *)) {
    cudaStream_t other;
    int *flags;
    CHECK(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
    CHECK(cudaMallocHost(&flags, 2 * sizeof(int)));
    flags[0] = flags[1] = 0;
    waiter<<<1, 1, 0, other>>>(flags);
    adder.add(3);
    CHECK(cudaStreamSynchronize(adder.stream));
    *(volatile int *)flags = 1;
    CHECK(cudaStreamSynchronize(other));
    expect(flags[1], "nothing waited for the kernel in flight");
}

static void graph(Adder &adder, Adder &outside) {
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    CHECK(cudaStreamBeginCapture(adder.stream, cudaStreamCaptureModeGlobal));
    adder.add();
    std::thread([&] { outside.add(); }).join();
    CHECK(cudaStreamEndCapture(adder.stream, &graph));
    CHECK(cudaGraphInstantiate(&replay, graph, 0));
    CHECK(cudaGraphLaunch(replay, adder.stream));
}

int main(int, char **argv) {
    std::string job = argv[1];
    Adder adder, second;
    adder.add(4);
    if (job == "obstacles") {
        beside(adder, nvshmem_await);
        beside(adder, unnamed_await);
        graph(adder, second);
        adder.add();
    } else if (job == "threads") {
        std::thread other([&] { second.add(8); });
        adder.add(8);
        other.join();
    }
    adder.verify();
    second.verify();
    if (job == "threads") {
        CHECK(cudaDeviceReset());
        Adder fresh;
        fresh.add();
        fresh.verify();
    }
}
