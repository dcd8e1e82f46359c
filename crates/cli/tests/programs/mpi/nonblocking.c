// Requests, and every way to complete them. Ranks 1 and 2 send to rank 0.

#include "common.h"

enum { BATCH = 4 };

typedef void Completion(MPI_Request *);

static void wait_each_backwards(MPI_Request *requests) {
    for (int i = BATCH - 1; i >= 0; i--)
        CALL(MPI_Wait(&requests[i], IGNORE));
}

static void wait_all(MPI_Request *requests) {
    CALL(MPI_Waitall(BATCH, requests, IGNORE_ALL));
}

static void wait_any(MPI_Request *requests) {
    for (int index = 0; index != MPI_UNDEFINED;)
        CALL(MPI_Waitany(BATCH, requests, &index, IGNORE));
}

static void wait_some(MPI_Request *requests) {
    MPI_Status statuses[BATCH];
    for (int done = 0, indices[BATCH]; done != MPI_UNDEFINED;)
        CALL(MPI_Waitsome(BATCH, requests, &done, indices, statuses));
}

static void test_each(MPI_Request *requests) {
    for (int i = 0, done; i < BATCH; i += done)
        CALL(MPI_Test(&requests[i], &done, IGNORE));
}

static void test_all(MPI_Request *requests) {
    MPI_Status statuses[BATCH];
    for (int done = 0; !done;)
        CALL(MPI_Testall(BATCH, requests, &done, statuses));
}

static void test_any(MPI_Request *requests) {
    for (int done = 0, index = 0; !done || index != MPI_UNDEFINED;)
        CALL(MPI_Testany(BATCH, requests, &index, &done, IGNORE));
}

static void test_some(MPI_Request *requests) {
    for (int done = 0, indices[BATCH]; done != MPI_UNDEFINED;)
        CALL(MPI_Testsome(BATCH, requests, &done, indices, IGNORE_ALL));
}

static void peek_then_wait(MPI_Request *requests) {
    for (int i = 0, done; i < BATCH; i += done)
        CALL(MPI_Request_get_status(requests[i], &done, IGNORE));
    wait_all(requests);
}

// Small sends finish at once, and then MPI hands out one and the same handle for all of them.
static void short_wildcard_receives(Completion complete, int tag) {
    MPI_Request requests[BATCH];
    for (int i = 0; i < BATCH; i++)
        requests[i] = MPI_REQUEST_NULL;

    if (me == 0) {
        // Which receive gets which message varies, but their sum does not.
        int mean = (10 + 12 + 20 + 22) / BATCH;
        for (int i = 0; i < BATCH; i++)
            TAKES(mean, MPI_Irecv(&in[100 * i], 99, MPI_BYTE, MPI_ANY_SOURCE, tag, WORLD, &requests[i]));
    } else {
        SENDS(0, 10 * me, MPI_Isend(out, 10 * me, MPI_BYTE, 0, tag, WORLD, &requests[0]));
        SENDS(0, 10 * me + 2, MPI_Isend(out, 10 * me + 2, MPI_BYTE, 0, tag, WORLD, &requests[3]));
    }
    complete(requests);
}

static void send_modes(void) {
    static char attached[4096];
    MPI_Buffer_attach(attached, sizeof attached);
    MPI_Request requests[BATCH];
    if (me == 0)
        for (int i = 0; i < BATCH; i++)
            TAKES(4 << i, MPI_Irecv(&in[100 * i], 99, MPI_INT, 1, MPI_ANY_TAG, WORLD, &requests[i]));
    CALL(MPI_Barrier(WORLD));
    if (me == 1) {
        SENDS(0, 4, MPI_Issend(out, 1, MPI_INT, 0, 0, WORLD, &requests[0]));
        SENDS(0, 8, MPI_Ibsend(out, 2, MPI_INT, 0, 1, WORLD, &requests[1]));
        SENDS(0, 16, MPI_Irsend(out, 4, MPI_INT, 0, 2, WORLD, &requests[2]));
        SENDS(0, 32, MPI_Isend(out, 8, MPI_INT, 0, 3, WORLD, &requests[3]));
        CALL(MPI_Request_free(&requests[3]));
    }
    if (me < 2)
        wait_all(requests);
}

static void requests_that_move_nothing(void) {
    MPI_Request requests[2];
    CALL(MPI_Isend(out, 9, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[0]));
    CALL(MPI_Irecv(in, 9, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[1]));
    CALL(MPI_Waitall(2, requests, IGNORE_ALL));

    MPI_Status status;
    int cancelled;
    CALL(MPI_Irecv(in, 9, MPI_INT, (me + 1) % 3, 999, WORLD, &requests[0]));
    CALL(MPI_Irecv(in, 9, MPI_INT, MPI_ANY_SOURCE, 999, WORLD, &requests[1]));
    CALL(MPI_Cancel(&requests[0]));
    CALL(MPI_Cancel(&requests[1]));
    CALL(MPI_Wait(&requests[0], &status));
    CALL(MPI_Wait(&requests[1], IGNORE));
    MPI_Test_cancelled(&status, &cancelled);
    assert(cancelled);
}

static void thousands_in_flight(void) {
    enum { MANY = 3000 };
    static MPI_Request requests[MANY];
    static char inbox[MANY][8];
    for (int i = 0; i < MANY; i++) {
        if (me == 0)
            TAKES(i % 8, MPI_Irecv(inbox[i], 8, MPI_BYTE, 2, i, WORLD, &requests[i]));
        else if (me == 2)
            SENDS(0, i % 8, MPI_Isend(out, i % 8, MPI_BYTE, 0, i, WORLD, &requests[i]));
    }
    if (me != 1)
        CALL(MPI_Waitall(MANY, requests, IGNORE_ALL));
}

int main(int argc, char **argv) {
    Completion *completions[] = {wait_each_backwards, wait_all, wait_any,  wait_some,     test_each,
                                 test_all,            test_any, test_some, peek_then_wait};
    CALL(MPI_Init(&argc, &argv));
    send_modes();
    for (size_t i = 0; i < sizeof completions / sizeof *completions; i++)
        short_wildcard_receives(completions[i], 10 + i);
    requests_that_move_nothing();
    CALL(MPI_Barrier(WORLD));
    thousands_in_flight();
    CALL(MPI_Finalize());
}
