// Calls RCCL. With HIDDEN it does so by versioned look-ups, which pass our exports by.

#define _GNU_SOURCE
#include "../nccl/stand_in.h"

#include <assert.h>
#include <dlfcn.h>
#include <unistd.h>

#ifdef HIDDEN
#define OK(name, ...) assert(((__typeof__(name) *)dlvsym(dlopen("librccl.so.1", RTLD_NOW), #name, "librccl.so.1"))(__VA_ARGS__) == 0)
#else
#define OK(name, ...) assert(name(__VA_ARGS__) == 0)
#endif

int main(int argc, char **argv) {
    ncclUniqueId id;
    ncclComm_t comm;
    OK(ncclGetUniqueId, &id);
    OK(ncclCommInitRank, &comm, 1, id, 0);
    for (int step = 1; step <= 2; step++)
        OK(ncclAllReduce, NULL, NULL, 1000 * step, ncclFloat32, ncclSum, comm, STREAM);
    OK(ncclGroupStart);
    for (int part = 0; part < 3; part++) {
        OK(ncclSend, NULL, 10, ncclInt8, 0, comm, STREAM);
        OK(ncclRecv, NULL, 10, ncclInt8, 0, comm, STREAM);
    }
    OK(ncclGroupEnd);
    OK(ncclAlltoAll, NULL, NULL, 2, ncclFloat32, comm, STREAM);
    while (argc > 1 && access(argv[1], F_OK) != 0) usleep(10000);
}
