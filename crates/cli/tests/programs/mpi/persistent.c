// Persistent requests move their bytes each time they are started. On 2 ranks.

#include "common.h"

static void restarted_exchange(int count) {
    int peer = 1 - me, bytes = 4 * count;
    MPI_Request requests[2];
    CALL(MPI_Recv_init(in, 100, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &requests[0]));
    CALL(MPI_Send_init(out, count, MPI_INT, peer, 0, WORLD, &requests[1]));
    for (int round = 0; round < 3; round++) {
        note_message(peer, bytes);
        MOVES(bytes, bytes, MPI_Startall(2, requests));
        CALL(MPI_Waitall(2, requests, IGNORE_ALL));

        TAKES(bytes, MPI_Start(&requests[0]));
        SENDS(peer, bytes, MPI_Start(&requests[1]));
        CALL(MPI_Wait(&requests[1], IGNORE));
        CALL(MPI_Wait(&requests[0], IGNORE));
    }
    // Both are inactive now, so this completes nothing.
    CALL(MPI_Waitall(2, requests, IGNORE_ALL));
    CALL(MPI_Request_free(&requests[0]));
    CALL(MPI_Request_free(&requests[1]));
}

static void send_modes(void) {
    static char attached[4096];
    MPI_Buffer_attach(attached, sizeof attached);
    MPI_Request requests[3];
    if (me == 0) {
        CALL(MPI_Ssend_init(out, 1, MPI_INT, 1, 0, WORLD, &requests[0]));
        CALL(MPI_Bsend_init(out, 2, MPI_INT, 1, 1, WORLD, &requests[1]));
        CALL(MPI_Rsend_init(out, 3, MPI_INT, 1, 2, WORLD, &requests[2]));
        CALL(MPI_Barrier(WORLD));
        for (int i = 0; i < 3; i++)
            SENDS(1, 4 * (i + 1), MPI_Start(&requests[i]));
    } else {
        for (int i = 0; i < 3; i++)
            CALL(MPI_Recv_init(&in[10 * i], 10, MPI_INT, 0, i, WORLD, &requests[i]));
        TAKES(4 + 8 + 12, MPI_Startall(3, requests));
        CALL(MPI_Barrier(WORLD));
    }
    CALL(MPI_Waitall(3, requests, IGNORE_ALL));
    for (int i = 0; i < 3; i++)
        CALL(MPI_Request_free(&requests[i]));
}

static void never_started(void) {
    MPI_Request request;
    CALL(MPI_Send_init(out, 50, MPI_INT, 1 - me, 0, WORLD, &request));
    CALL(MPI_Request_free(&request));
}

// MPI hands the dead request's handle out again.
static void cancelled_and_freed(void) {
    MPI_Request request;
    CALL(MPI_Recv_init(in, 1, MPI_INT, 1 - me, 99, WORLD, &request));
    CALL(MPI_Start(&request));
    CALL(MPI_Cancel(&request));
    CALL(MPI_Request_free(&request));
    for (int count = 1; count <= 4; count++) {
        TAKES(4 * count, MPI_Irecv(in, 100, MPI_INT, 1 - me, 0, WORLD, &request));
        SENDS(1 - me, 4 * count, MPI_Send(out, count, MPI_INT, 1 - me, 0, WORLD));
        CALL(MPI_Wait(&request, IGNORE));
    }
}

// Open MPI gives each start a new handle, since the receiver has not taken the last message yet.
static void buffered_and_in_flight(void) {
    enum { BYTES = 100000, ROUNDS = 3 };
    static char attached[2 * ROUNDS * BYTES], message[BYTES];
    void *earlier;
    int size;
    CALL(MPI_Buffer_detach(&earlier, &size));
    MPI_Buffer_attach(attached, sizeof attached);
    MPI_Request request;
    CALL(MPI_Bsend_init(message, BYTES, MPI_BYTE, 1 - me, 0, WORLD, &request));
    for (int round = 0; round < ROUNDS; round++) {
        SENDS(1 - me, BYTES, MPI_Start(&request));
        CALL(MPI_Wait(&request, IGNORE));
    }
    CALL(MPI_Request_free(&request));
    for (int round = 0; round < ROUNDS; round++)
        TAKES(BYTES, MPI_Recv(message, BYTES, MPI_BYTE, 1 - me, 0, WORLD, IGNORE));
}

static void truncated(void) {
    MPI_Request request;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CALL(MPI_Recv_init(in, 0, MPI_INT, 1 - me, 7, WORLD, &request));
    CALL(MPI_Start(&request));
    SENDS(1 - me, 8, MPI_Send(out, 2, MPI_INT, 1 - me, 7, WORLD));
    assert(CALL(MPI_Wait(&request, IGNORE)) != MPI_SUCCESS);
}

// The second wait has room for just the one status that it gets.
static void statuses_fill_an_array(void) {
    MPI_Status statuses[3], untouched;
    MPI_Request requests[2];
    memset(statuses, 0x55, sizeof statuses);
    untouched = statuses[2];
    for (int tag = 0; tag < 2; tag++)
        TAKES(4, MPI_Irecv(&in[tag], 1, MPI_INT, 1 - me, tag, WORLD, &requests[tag]));
    for (int tag = 0, count, indices[2]; tag < 2; tag++) {
        SENDS(1 - me, 4, MPI_Send(out, 1, MPI_INT, 1 - me, tag, WORLD));
        CALL(MPI_Waitsome(2, requests, &count, indices, &statuses[tag]));
        assert(count == 1 && statuses[tag].MPI_TAG == tag);
        CALL(MPI_Barrier(WORLD));
    }
    assert(memcmp(&statuses[2], &untouched, sizeof untouched) == 0);
}

int main(int argc, char **argv) {
    CALL(MPI_Init(&argc, &argv));
    restarted_exchange(5);
    never_started();
    restarted_exchange(11);
    send_modes();
    cancelled_and_freed();
    buffered_and_in_flight();
    statuses_fill_an_array();
    truncated();
    CALL(MPI_Finalize());
}
