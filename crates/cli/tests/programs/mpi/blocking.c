// Blocking point-to-point calls, on 2 ranks.

#include "common.h"

static void send_modes(void) {
    static char attached[4096];
    MPI_Buffer_attach(attached, sizeof attached);
    if (me == 0) {
        SENDS(1, 40, MPI_Send(out, 10, MPI_INT, 1, 1, WORLD));
        SENDS(1, 24, MPI_Ssend(out, 3, MPI_DOUBLE, 1, 2, WORLD));
        SENDS(1, 7, MPI_Bsend(out, 7, MPI_CHAR, 1, 3, WORLD));
        SENDS(1, 0, MPI_Send(NULL, 0, MPI_INT, 1, 4, WORLD));
        CALL(MPI_Barrier(WORLD));
        SENDS(1, 10, MPI_Rsend(out, 5, MPI_SHORT, 1, 5, WORLD));
    } else {
        MPI_Request ready;
        TAKES(40, MPI_Recv(in, 10, MPI_INT, 0, 1, WORLD, IGNORE));
        TAKES(24, MPI_Recv(in, 3, MPI_DOUBLE, 0, 2, WORLD, IGNORE));
        TAKES(7, MPI_Recv(in, 7, MPI_CHAR, 0, 3, WORLD, IGNORE));
        TAKES(0, MPI_Recv(NULL, 0, MPI_INT, 0, 4, WORLD, IGNORE));
        TAKES(10, MPI_Irecv(in, 5, MPI_SHORT, 0, 5, WORLD, &ready));
        CALL(MPI_Barrier(WORLD));
        CALL(MPI_Wait(&ready, IGNORE));
    }
}

static void short_receives_with_wildcards(void) {
    if (me == 1) {
        SENDS(0, 12, MPI_Send(out, 3, MPI_INT, 0, 77, WORLD));
        SENDS(0, 20, MPI_Send(out, 5, MPI_INT, 0, 78, WORLD));
    } else {
        MPI_Status status;
        int count;
        TAKES(12, MPI_Recv(in, 1000, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status));
        MPI_Get_count(&status, MPI_INT, &count);
        assert(status.MPI_SOURCE == 1 && status.MPI_TAG == 77 && count == 3);
        TAKES(20, MPI_Recv(in, 1000, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, IGNORE));
    }
}

static void exchanges(void) {
    int peer = 1 - me, mine = 8 + me, theirs = 8 + peer;
    note_message(peer, mine);
    MOVES(mine, theirs, MPI_Sendrecv(out, mine, MPI_BYTE, peer, 0, in, 99, MPI_BYTE, peer, 0, WORLD, IGNORE));

    int token = me;
    note_message(peer, 4);
    MOVES(4, 4, MPI_Sendrecv_replace(&token, 1, MPI_INT, peer, 0, peer, 0, WORLD, IGNORE));
    assert(token == peer);

    note_message(me, 16);
    MOVES(16, 16, MPI_Sendrecv(out, 4, MPI_INT, 0, 0, in, 4, MPI_INT, 0, 0, MPI_COMM_SELF, IGNORE));
}

static void calls_that_move_nothing(void) {
    CALL(MPI_Send(out, 10, MPI_INT, MPI_PROC_NULL, 0, WORLD));
    CALL(MPI_Recv(in, 10, MPI_INT, MPI_PROC_NULL, 0, WORLD, IGNORE));

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    assert(CALL(MPI_Send(out, 10, MPI_INT, 1000, 0, WORLD)) != MPI_SUCCESS);
    assert(CALL(MPI_Recv(in, 10, MPI_INT, 1000, 0, WORLD, IGNORE)) != MPI_SUCCESS);
    assert(CALL(MPI_Send(out, 10, MPI_DATATYPE_NULL, 0, 0, WORLD)) != MPI_SUCCESS);
    assert(CALL(MPI_Bcast(out, 10, MPI_INT, 1000, WORLD)) != MPI_SUCCESS);
}

int main(int argc, char **argv) {
    CALL(MPI_Init(&argc, &argv));
    send_modes();
    short_receives_with_wildcards();
    exchanges();
    calls_that_move_nothing();
    CALL(MPI_Finalize());
}
