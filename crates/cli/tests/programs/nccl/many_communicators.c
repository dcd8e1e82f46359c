// Queues a receive on each of six communicators while the GPU is busy, and prints how many of the
// recorder's stamps went into the program's stream.

#include "common.h"
#include "gpu.h"

enum { COMMUNICATORS = 6 };

static _Atomic int is_all_queued;

static void busy_kernel(long unused) {
    while (!is_all_queued)
        usleep(1000);
}

int main(void) {
    ncclComm_t comms[COMMUNICATORS];
    gpu_launch(busy_kernel, 0);
    for (int at = 0; at < COMMUNICATORS; at++)
        OK(ncclRecv(in, 1, ncclInt8, 1, comms[at] = join(2, 0), STREAM));
    is_all_queued = 1;
    gpu_synchronize();
    for (int at = 0; at < COMMUNICATORS; at++)
        OK(ncclCommDestroy(comms[at]));
    printf("%d\n", gpu_stamps_in_stream());
}
