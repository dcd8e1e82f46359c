// Messages whose arrows are easy to get wrong, each of a size of its own. On 2 ranks.

#include <sys/prctl.h>

#include "common.h"

static void send_to(int to, int bytes, int tag) {
    SENDS(to, bytes, MPI_Send(out, bytes, MPI_BYTE, to, tag, WORLD));
}

// The receive is entered first: the other half of the same call lets the send go.
static void late_sender(void) {
    if (me == 0) {
        TAKES(1, MPI_Recv(in, 99, MPI_BYTE, 1, 0, WORLD, IGNORE));
        send_to(1, 2, 7);
    } else {
        note_message(0, 1);
        MOVES(1, 2, MPI_Sendrecv(out, 1, MPI_BYTE, 0, 0, in, 99, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, IGNORE));
    }
}

static void cancelled_then_completed_backwards(void) {
    MPI_Request requests[2];
    if (me == 1) {
        CALL(MPI_Irecv(in, 99, MPI_BYTE, 0, 1, WORLD, &requests[0]));
        CALL(MPI_Cancel(&requests[0]));
        CALL(MPI_Wait(&requests[0], IGNORE));
        TAKES(3, MPI_Irecv(in, 99, MPI_BYTE, MPI_ANY_SOURCE, 1, WORLD, &requests[0]));
        TAKES(4, MPI_Irecv(in + 100, 99, MPI_BYTE, 0, MPI_ANY_TAG, WORLD, &requests[1]));
    }
    CALL(MPI_Barrier(WORLD));
    if (me == 0) {
        send_to(1, 3, 1);
        send_to(1, 4, 1);
    }
    CALL(MPI_Barrier(WORLD));
    if (me == 1) {
        CALL(MPI_Wait(&requests[1], IGNORE));
        CALL(MPI_Wait(&requests[0], IGNORE));
    }
}

static void reversed_communicator(void) {
    MPI_Comm reversed;
    CALL(MPI_Comm_split(WORLD, 0, 1 - me, &reversed));
    MOVES(8 * me, 8 * !me, MPI_Bcast(in, 8, MPI_BYTE, 0, reversed));
    int bytes = 5 + me, self = 1 - me;
    note_message(me, bytes);
    MOVES(bytes, bytes, MPI_Sendrecv(out, bytes, MPI_BYTE, self, 0, in, 99, MPI_BYTE, self, 0, reversed, IGNORE));
}

int main(int argc, char **argv) {
    prctl(PR_SET_NAME, "\"}\\\n<b>\x1b");
    CALL(MPI_Init(&argc, &argv));
    late_sender();
    cancelled_then_completed_backwards();
    reversed_communicator();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    assert(CALL(MPI_Ssend(out, 1, MPI_BYTE, 9, 0, WORLD)) != MPI_SUCCESS);
    CALL(MPI_Finalize());
}
