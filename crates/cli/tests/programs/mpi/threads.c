// MPI_THREAD_MULTIPLE, on 2 ranks.

#include <pthread.h>
#include <stdint.h>

#include "common.h"

enum { THREADS = 4, ROUNDS = 10, BATCH = 50, SHORT_LIVED = 300 };

static void *exchange(void *argument) {
    int tag = (intptr_t)argument, peer = 1 - me, bytes = 10 + tag;
    char inbox[BATCH][32];
    MPI_Request requests[2 * BATCH];
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < BATCH; i++) {
            TAKES(bytes, MPI_Irecv(inbox[i], 32, MPI_BYTE, MPI_ANY_SOURCE, tag, WORLD, &requests[2 * i]));
            SENDS(peer, bytes, MPI_Isend(out, bytes, MPI_BYTE, peer, tag, WORLD, &requests[2 * i + 1]));
        }
        CALL(MPI_Waitall(2 * BATCH, requests, IGNORE_ALL));
    }
    return NULL;
}

static void *post_receive(void *request) {
    TAKES(4, MPI_Irecv(in, 9, MPI_INT, 0, 0, MPI_COMM_SELF, request));
    return NULL;
}

int main(int argc, char **argv) {
    int provided;
    CALL(MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided));
    assert(provided == MPI_THREAD_MULTIPLE);

    pthread_t threads[THREADS];
    for (intptr_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, exchange, (void *)i);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);

    // Each request is completed after the thread that posted it has gone.
    for (int i = 0; i < SHORT_LIVED; i++) {
        MPI_Request request;
        pthread_create(&threads[0], NULL, post_receive, &request);
        pthread_join(threads[0], NULL);
        SENDS(me, 4, MPI_Send(out, 1, MPI_INT, 0, 0, MPI_COMM_SELF));
        CALL(MPI_Wait(&request, IGNORE));
    }
    CALL(MPI_Finalize());
}
