// The user's own calls from inside MPI are real, and a longjmp out of MPI harms nothing. On 2 ranks.

#include <setjmp.h>

#include "common.h"

static jmp_buf recovery;

static int on_copy(MPI_Comm comm, int key, void *state, void *value, void *copy, int *keep) {
    MOVES(4, 4, MPI_Allreduce(out, in, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF));
    *keep = 0;
    return MPI_SUCCESS;
}

static int on_delete(MPI_Comm comm, int key, void *value, void *state) {
    if (me == 0)
        SENDS(1, 8, MPI_Send(out, 2, MPI_INT, 1, 0, WORLD));
    else
        TAKES(8, MPI_Recv(in, 9, MPI_INT, 0, 0, WORLD, IGNORE));
    return MPI_SUCCESS;
}

static void on_error(MPI_Comm *comm, int *code, ...) {
    CALL(MPI_Barrier(MPI_COMM_SELF));
    longjmp(recovery, 1);
}

static void from_a_deeper_frame(void) {
    volatile char padding[4096] = {0};
    CALL(MPI_Barrier(WORLD));
}

int main(int argc, char **argv) {
    CALL(MPI_Init(&argc, &argv));
    MPI_Comm first, second;
    int key;
    MPI_Comm_create_keyval(on_copy, on_delete, &key, NULL);
    CALL(MPI_Comm_dup(WORLD, &first));
    MPI_Comm_set_attr(first, key, NULL);
    CALL(MPI_Comm_dup(first, &second));
    CALL(MPI_Comm_free(&first));

    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(on_error, &handler);
    MPI_Comm_set_errhandler(second, handler);
    if (!setjmp(recovery)) {
        CALL(MPI_Send(out, 1, MPI_INT, 1000, 0, second));
        abort();
    }
    from_a_deeper_frame();
    CALL(MPI_Barrier(WORLD));

    // Libraries hang their clean-up on MPI_COMM_SELF, which MPI_Finalize frees first.
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    CALL(MPI_Finalize());
}
