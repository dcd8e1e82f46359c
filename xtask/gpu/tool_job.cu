// Each kind of GPU work, inside a region whose name is a number.

#include "nccl_job.h"
#include "rankscope.h"

__global__ void touch(float *data) { data[threadIdx.x] += 1; }

int main() {
    ncclComm_t comm = join();
    cudaStream_t stream;
    float *data, first;
    OK(cudaStreamCreate(&stream));
    OK(cudaMalloc(&data, 1 << 20));
    for (const char *name : {"1", "2", "3"}) {
        rankscope::Region region(name);
        OK(ncclAllReduce(data, data, 1024, ncclFloat, ncclSum, comm, stream));
    }
    OK(cudaStreamSynchronize(stream));
    {
        rankscope::Region region("4");
        touch<<<1, 32, 0, stream>>>(data);
        OK(cudaMemsetAsync(data, 0, 1 << 20, stream));
        OK(cudaMemcpyAsync(&first, data, sizeof first, cudaMemcpyDeviceToHost, stream));
    }
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    touch<<<1, 32, 0, stream>>>(data);
    touch<<<1, 32, 0, stream>>>(data);
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&ready, graph));
    rankscope_push("5");
    OK(cudaGraphLaunch(ready, stream));
    rankscope_pop();
    OK(cudaStreamSynchronize(stream));
    return ncclCommDestroy(comm);
}
