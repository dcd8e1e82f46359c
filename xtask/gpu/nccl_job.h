// Starts NCCL among mpirun's ranks without MPI, so that a program needs only nvcc.
#pragma once

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <nccl.h>
#include <string>
#include <unistd.h>

#define OK(call) \
    if (int status = (call)) \
    fprintf(stderr, "%s:%d: %s gave %d\n", __FILE__, __LINE__, #call, status), exit(1)

static int from_launcher(const char *name, int alone) {
    return getenv(name) ? atoi(getenv(name)) : alone;
}

static const int me = from_launcher("OMPI_COMM_WORLD_RANK", 0);
static const int ranks = from_launcher("OMPI_COMM_WORLD_SIZE", 1);

static double seconds() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

static void complete(ncclComm_t comm, ncclResult_t result) {
    while (result == ncclInProgress)
        OK(ncclCommGetAsyncError(comm, &result));
    OK(result);
}

// Ranks pose as hosts of their own, since NCCL refuses two on one GPU.
static ncclComm_t join(bool is_blocking = true) {
    setenv("NCCL_HOSTID", ("host-of-rank-" + std::to_string(me)).c_str(), 1);
    std::string path = "unique-id-" + std::to_string(getppid());
    ncclUniqueId id;
    if (me == 0) {
        OK(ncclGetUniqueId(&id));
        FILE *file = fopen((path + ".new").c_str(), "w");
        OK(fwrite(&id, sizeof id, 1, file) != 1 || fclose(file) || rename((path + ".new").c_str(), path.c_str()));
    } else {
        while (access(path.c_str(), R_OK))
            usleep(1000);
        OK(fread(&id, sizeof id, 1, fopen(path.c_str(), "r")) != 1);
    }
    ncclComm_t comm;
    ncclConfig_t nonblocking = NCCL_CONFIG_INITIALIZER;
    nonblocking.blocking = 0;
    ncclResult_t result = is_blocking ? ncclCommInitRank(&comm, ranks, id, me)
                                      : ncclCommInitRankConfig(&comm, ranks, id, me, &nonblocking);
    complete(comm, result);
    if (me == 0)
        unlink(path.c_str());
    return comm;
}
