// Receives twice on each of ten streams, and prints how many stamps the recorder launched.

#include "common.h"
#include "gpu.h"

int main(void) {
    ncclComm_t comm = join(2, 0);
    for (int at = 0; at < 2 * STREAMS; at++)
        OK(ncclRecv(in, 1, ncclInt8, 1, comm, (void *)((char *)STREAM + at % STREAMS)));
    gpu_synchronize();
    OK(ncclCommDestroy(comm));
    printf("%d\n", gpu_stamps());
}
