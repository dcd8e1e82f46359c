// Two ranks wait for each of many operations, and mark the end of each wait with ncclGetVersion.
// All-reduces come first, then all-to-alls. Meanwhile a thread captures graphs, in the mode that
// another thread's question about an event would ruin.

#include "nccl_job.h"

#include <atomic>
#include <thread>

int main() {
    ncclComm_t comm = join();
    cudaStream_t stream, other;
    char *data;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    OK(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
    OK(cudaMalloc(&data, 1024));

    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    OK(cudaThreadExchangeStreamCaptureMode(&mode));
    std::atomic<bool> is_over{false};
    std::thread capturer;
    auto capture = [&] {
        for (cudaGraph_t graph; !is_over; cudaGraphDestroy(graph)) {
            OK(cudaStreamBeginCapture(other, cudaStreamCaptureModeGlobal));
            usleep(20000);
            OK(cudaStreamEndCapture(other, &graph));
        }
    };

    for (int round = 0, version; round < 600; round++) {
        // To get the shared GPU takes 200 us. So the ranks take turns to come first, and the first
        // has it already.
        usleep(round % 2 == me ? 1500 : 0);
        OK(cudaMemsetAsync(data, 0, 1024, stream));
        OK(cudaStreamSynchronize(stream));
        OK(round < 300 ? ncclAllReduce(data, data, 2, ncclFloat32, ncclSum, comm, stream)
                       : ncclAlltoAll(data, data + 512, 2, ncclFloat32, comm, stream));
        OK(cudaStreamSynchronize(stream));
        OK(ncclGetVersion(&version));
        if (round == 300)
            capturer = std::thread(capture);
    }
    is_over = true;
    capturer.join();
    OK(ncclCommDestroy(comm));
    OK(cudaDeviceReset());
}
