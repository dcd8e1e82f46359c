// Rank 0 prints what a recorder must not change: whether a kernel runs beside an all-reduce that waits,
// and how many host nodes a graph has. It also uses the default streams, a nonblocking communicator,
// and a device that it has reset.

#include "nccl_job.h"

#include <vector>

__global__ void nothing() {}

static void use(bool is_blocking) {
    ncclComm_t comm = join(is_blocking);
    cudaStream_t stream, other;
    float *data;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    OK(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
    OK(cudaMalloc(&data, 1024));
    auto reduce = [&](cudaStream_t on) { complete(comm, ncclAllReduce(data, data, 1, ncclFloat32, ncclSum, comm, on)); };
    nothing<<<1, 1>>>();
    for (cudaStream_t on : {(cudaStream_t)0, stream}) {
        reduce(on);
        OK(cudaDeviceSynchronize());
    }
    if (is_blocking)
        reduce(cudaStreamPerThread);
    OK(cudaDeviceSynchronize());

    usleep(me * 500000);
    reduce(stream);
    double start = seconds();
    nothing<<<1, 1, 0, other>>>();
    OK(cudaStreamSynchronize(other));
    bool overlaps = seconds() - start < 0.2;
    OK(cudaDeviceSynchronize());

    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaMemsetAsync(data, 0, 4, stream));
    reduce(stream);
    OK(ncclGroupStart());
    OK(ncclSend(data, 1, ncclFloat32, me, comm, stream));
    OK(ncclRecv(data + 1, 1, ncclFloat32, me, comm, stream));
    complete(comm, ncclGroupEnd());
    OK(cudaStreamEndCapture(stream, &graph));
    std::vector<cudaGraphNode_t> nodes(100);
    size_t count = nodes.size(), on_host = 0;
    OK(cudaGraphGetNodes(graph, nodes.data(), &count));
    for (cudaGraphNodeType type; count--; on_host += type == cudaGraphNodeTypeHost)
        OK(cudaGraphNodeGetType(nodes[count], &type));
    OK(cudaGraphInstantiate(&runnable, graph));
    OK(cudaGraphLaunch(runnable, stream));
    OK(cudaDeviceSynchronize());
    if (me == 0)
        printf("%s, %zu host nodes\n", overlaps ? "overlaps" : "is held up", on_host);

    OK(cudaGraphExecDestroy(runnable));
    OK(cudaGraphDestroy(graph));
    complete(comm, ncclCommFinalize(comm));
    OK(ncclCommDestroy(comm));
}

int main() {
    use(true);
    OK(cudaDeviceReset());
    usleep(300000);
    use(false);
}
