// Three ranks all-reduce over sockets, until what rank 1 sends no longer leaves it.

#include "nccl_job.h"

#include <atomic>
#include <cerrno>
#include <fcntl.h>
#include <sys/socket.h>

static std::atomic<bool> is_cut;

extern "C" ssize_t send(int socket, const void *data, size_t bytes, int flags) {
    return is_cut ? (errno = EAGAIN, -1) : sendto(socket, data, bytes, flags, NULL, 0);
}

int main() {
    setenv("NCCL_ALGO", "Ring", 1);
    ncclComm_t comm = join();
    float *data;
    OK(cudaMalloc(&data, 4 << 20));
    for (int round = 0;; round++) {
        if (round == 5 && me == 1)
            usleep(200000), is_cut = true, close(creat("hanging", 0600));
        OK(ncclAllReduce(data, data, 1 << 20, ncclFloat32, ncclSum, comm, 0));
        OK(cudaDeviceSynchronize());
    }
}
