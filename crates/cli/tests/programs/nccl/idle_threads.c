// Usage: idle_threads THREADS. The main thread and each of these make one call. It then makes the
// file "ready.RANK", and all wait to be killed.

#include "common.h"

#include <pthread.h>

static pthread_barrier_t all_have_called;

static void call(void) {
    int version;
    OK(ncclGetVersion(&version));
    pthread_barrier_wait(&all_have_called);
}

static void *call_and_wait(void *unused) {
    call();
    pause();
    return NULL;
}

int main(int argc, char **argv) {
    ncclComm_t comm;
    ncclUniqueId id;
    OK(ncclGetUniqueId(&id));
    OK(ncclCommInitRank(&comm, atoi(getenv("WORLD_SIZE")), id, me));
    pthread_barrier_init(&all_have_called, NULL, atoi(argv[1]) + 1);
    for (int left = atoi(argv[1]); left > 0; left--)
        assert(pthread_create(&(pthread_t){0}, NULL, call_and_wait, NULL) == 0);
    call();
    char name[32];
    sprintf(name, "ready.%d", me);
    assert(creat(name, 0600) >= 0);
    return pause();
}
