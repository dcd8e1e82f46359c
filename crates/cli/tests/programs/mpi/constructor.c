// A library whose constructor, which holds the loader's lock, waits for a thread that calls MPI.

#include <pthread.h>

#include "common.h"

static void *meet(void *unused) {
    CALL(MPI_Barrier(WORLD));
    return unused;
}

__attribute__((constructor)) static void start(void) {
    pthread_t thread;
    assert(pthread_create(&thread, NULL, meet, NULL) == 0 && pthread_join(thread, NULL) == 0);
}
