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

int main(int argc, char **argv) {
    CALL(MPI_Init(&argc, &argv));
    restarted_exchange(5);
    never_started();
    restarted_exchange(11);
    send_modes();
    CALL(MPI_Finalize());
}
