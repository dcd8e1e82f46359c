// Communicators that no parent holds all members of, on 2 ranks. The argument is `spawn` or `connect`.
// Spawned processes keep their account in `children`.

#include "common.h"

// Messages to another world are no part of this one's traffic.
static void across_worlds(MPI_Comm inter, int is_child) {
    if (is_child)
        TAKES(12, MPI_Recv(in, 9, MPI_INT, MPI_ANY_SOURCE, 0, inter, IGNORE));
    else
        GIVES(12, MPI_Send(out, 3, MPI_INT, me, 0, inter));
    CALL(MPI_Barrier(inter));

    MPI_Comm all;
    int sum = 1 + me + 2 * is_child, sibling = 2 * is_child + 1 - me;
    CALL(MPI_Intercomm_merge(inter, is_child, &all));
    MOVES(4, 4, MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, all));
    assert(sum == 10);
    if (me == 0)
        SENDS(1, 8, MPI_Send(out, 2, MPI_INT, sibling, 0, all));
    else
        TAKES(8, MPI_Recv(in, 9, MPI_INT, sibling, 0, all, IGNORE));
    CALL(MPI_Comm_free(&all));
    CALL(MPI_Comm_disconnect(&inter));
}

static void spawn(const char *program) {
    MPI_Comm inter;
    char *words[] = {"child", NULL};
    CALL(MPI_Comm_spawn(program, words, 2, MPI_INFO_NULL, 0, WORLD, &inter, MPI_ERRCODES_IGNORE));
    across_worlds(inter, 0);
}

// Twice, since the two connections must not be taken for one.
static void connect_ranks(void) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm inter[2];
    if (me == 0)
        CALL(MPI_Open_port(MPI_INFO_NULL, port));
    MOVES(me ? 0 : sizeof port, me ? sizeof port : 0, MPI_Bcast(port, sizeof port, MPI_CHAR, 0, WORLD));
    for (int i = 0; i < 2; i++)
        if (me == 0)
            CALL(MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &inter[i]));
        else
            CALL(MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &inter[i]));
    for (int i = 0; i < 2; i++) {
        if (me == i)
            SENDS(1 - me, 20, MPI_Send(out, 5, MPI_INT, 0, 0, inter[i]));
        else
            TAKES(20, MPI_Recv(in, 9, MPI_INT, 0, 0, inter[i], IGNORE));
        CALL(MPI_Comm_disconnect(&inter[i]));
    }
}

int main(int argc, char **argv) {
    int is_child = strcmp(argv[1], "child") == 0;
    if (is_child)
        ledger = open("children", O_WRONLY | O_CREAT | O_APPEND, 0644);
    CALL(MPI_Init(&argc, &argv));
    MPI_Comm parent;
    MPI_Comm_get_parent(&parent);
    if (is_child)
        across_worlds(parent, 1);
    else if (strcmp(argv[1], "spawn") == 0)
        spawn(argv[0]);
    else
        connect_ranks();
    CALL(MPI_Finalize());
}
