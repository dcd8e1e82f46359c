// Makes calls on two threads until it is killed. It counts each one that has returned in the mapped
// file `counts`: operations, and polls, for each thread.

#include <pthread.h>
#include <sys/mman.h>

#include "common.h"

static ncclComm_t comm;

static void *work(void *argument) {
    volatile long *counts = argument;
    for (unsigned seed = 1;;) {
        ncclResult_t state;
        if (rand_r(&seed) % 4) {
            ncclAllReduce(out, in, 1 + rand_r(&seed) % 1000, ncclFloat32, ncclSum, comm, STREAM);
            counts[0]++;
        } else {
            ncclCommGetAsyncError(comm, &state);
            counts[1]++;
        }
    }
}

int main(void) {
    long *counts = mmap(NULL, 32, PROT_WRITE, MAP_SHARED, open("counts", O_RDWR), 0);
    assert(counts != MAP_FAILED);
    comm = join(1, 0);
    pthread_t other;
    pthread_create(&other, NULL, work, counts + 2);
    work(counts);
}
