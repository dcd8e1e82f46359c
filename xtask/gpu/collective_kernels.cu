// Four ranks are two replicas of a server, each with an all-reduce of its own that is named like vLLM's.
// Arguments: plain or graph; then late, which delays rank 3, or absent, which stops it.

#include "nccl_job.h"

#include <cstring>
#include <fcntl.h>
#include <sys/mman.h>

namespace vllm {
__global__ void cross_device_reduce_1stage(volatile long *arrived, int own) {
    long number = ++arrived[own];
    __threadfence_system();
    while (arrived[own ^ 1] < number) {}
}
} // namespace vllm

__global__ void attention() {}

int main(int, char **argv) {
    // CUDA can pin a shared file only if it is in memory.
    std::string name = "/rankscope-test-" + std::to_string(getppid());
    int file = shm_open(name.c_str(), O_RDWR | O_CREAT, 0600);
    OK(ftruncate(file, 4096));
    long *arrived = (long *)mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t runnable = NULL;
    OK(cudaHostRegister(arrived, 4096, cudaHostRegisterMapped));
    OK(cudaStreamCreate(&stream));
    auto step = [&] {
        attention<<<1, 1, 0, stream>>>();
        vllm::cross_device_reduce_1stage<<<1, 1, 0, stream>>>(arrived, me);
    };
    if (!strcmp(argv[1], "graph")) {
        OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        step();
        OK(cudaStreamEndCapture(stream, &graph));
        OK(cudaGraphInstantiate(&runnable, graph));
    }
    for (int request = 0; request < (me < 2 ? 20 : 40); request++) {
        usleep(me == 3 ? 60000 : 10000);
        if (me == 3 && request == 30 && !strcmp(argv[2], "absent"))
            close(creat("hanging", 0600)), pause();
        runnable ? (void)cudaGraphLaunch(runnable, stream) : step();
        OK(cudaStreamSynchronize(stream));
        if (request == 25)
            shm_unlink(name.c_str());
    }
}
