// Legal things that programs do around MPI, one for each argument. On 2 ranks.

#include <dlfcn.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "common.h"

static void keeps_dlerror(void) {
    assert(!dlopen("/nonexistent.so", RTLD_NOW));
    CALL(MPI_Barrier(WORLD));
    assert(strstr(dlerror(), "nonexistent"));
}

static void child_calls_mpi(void) {
    if (fork() == 0)
        _exit(MPI_Send(out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD));
    wait(NULL);
}

static void long_lists(void) {
    enum { REQUESTS = 3000 };
    static MPI_Request requests[REQUESTS];
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < REQUESTS; i++)
            TAKES(4, MPI_Irecv(in, 2, MPI_INT, 1 - me, MPI_ANY_TAG, WORLD, &requests[i]));
        for (int i = 0; i < REQUESTS; i++)
            SENDS(1 - me, 4, MPI_Send(out, 1, MPI_INT, 1 - me, i, WORLD));
        for (int i = 0, index; round == 0 && i < REQUESTS; i++)
            CALL(MPI_Waitany(REQUESTS, requests, &index, IGNORE));
        CALL(MPI_Waitall(REQUESTS, requests, IGNORE_ALL));
    }
}

// More tags than either the recorder or the reader keeps apart.
static void fresh_tags(void) {
    for (int tag = 0; tag < 30000; tag++) {
        note_message(1 - me, 4);
        MOVES(4, 4, MPI_Sendrecv_replace(in, 1, MPI_INT, 1 - me, tag, 1 - me, tag, WORLD, IGNORE));
    }
}

// To the recorder this is a full disk. The ledger is small enough to go on.
static void log_cannot_grow(void) {
    assert(setrlimit(RLIMIT_FSIZE, &(struct rlimit){2048, 2048}) == 0);
    MPI_Request request;
    note_calls("MPI_Irecv", __FILE__, __LINE__ + 3, 100000, 0, 0);
    note_calls("MPI_Wait", __FILE__, __LINE__ + 3, 100000, 0, 0);
    for (int i = 0; i < 100000; i++) {
        MPI_Irecv(in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
        MPI_Wait(&request, IGNORE);
    }
}

int main(int argc, char **argv) {
    int provided;
    CALL(MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided));
    const char *what = argv[1];
    if (strstr(what, ".so"))
        assert(dlopen(what, RTLD_NOW));
    if (strcmp(what, "dlerror") == 0)
        keeps_dlerror();
    if (strcmp(what, "fork") == 0)
        child_calls_mpi();
    if (strcmp(what, "lists") == 0)
        long_lists();
    if (strcmp(what, "tags") == 0)
        fresh_tags();
    if (strcmp(what, "full") == 0)
        log_cannot_grow();
    CALL(MPI_Finalize());
    if (strcmp(what, "pthread_exit") == 0)
        pthread_exit(NULL);
}
