// One of two ranks, which stays until the other has come. Given a status, it exits with it at once.

#include "common.h"

int main(int argc, char **argv) {
    ncclComm_t comm;
    ncclUniqueId id;
    OK(ncclGetUniqueId(&id));
    OK(ncclCommInitRank(&comm, 2, id, me));
    if (argc > 1)
        return atoi(argv[1]);
    assert(creat(me == 0 ? "here.0" : "here.1", 0600) >= 0);
    while (access(me == 0 ? "here.1" : "here.0", F_OK) != 0)
        usleep(1000);
    return ncclCommDestroy(comm);
}
