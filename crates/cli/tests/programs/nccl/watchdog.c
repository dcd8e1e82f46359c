// Rank 1 stays away from the third all-reduce. Rank 0 gives up as PyTorch's watchdog does.

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "stand_in.h"

static ncclComm_t comm;

static void *watch(void *unused) {
    while (access("away", F_OK) != 0)
        usleep(10000);
    sleep(4);
    ncclGroupStart();
    ncclCommAbort(comm);
    ncclGroupEnd();
    abort();
}

int main(void) {
    int rank = atoi(getenv("RANK"));
    float number;
    ncclUniqueId id;
    pthread_t watchdog;
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    ncclGetUniqueId(&id);
    ncclCommInitRank(&comm, 2, id, rank);
    for (int step = 0; step < 3 - rank; step++)
        ncclAllReduce(&number, &number, 1, ncclFloat32, ncclSum, comm, STREAM);
    if (rank == 0)
        pthread_create(&watchdog, NULL, watch, NULL);
    else
        fclose(fopen("away", "w"));
    pause();
}
