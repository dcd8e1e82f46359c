// Finishes on two ranks, in spite of the mistake that its argument names.

#include <mpi.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define IS(name) (strcmp(argv[1], name) == 0)

static int me, out[64], in[64];

static void next_request(void) {
    if (me == 0)
        usleep(30000);
    MPI_Bcast(in, 1, MPI_INT, 0, WORLD);
}

static void answer(int is_slow) {
    if (is_slow)
        usleep(15000);
    MPI_Barrier(WORLD);
}

int main(int argc, char **argv) {
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &me);
    if (IS("unreceived") && me == 0)
        MPI_Send(out, 1, MPI_INT, 1, 42, WORLD); // never received
    if (IS("uncompleted") && me == 0)
        MPI_Isend(out, 1, MPI_INT, 1, 0, WORLD, &request); // never completed
    if (IS("uncompleted") && me == 1)
        MPI_Recv(in, 1, MPI_INT, 0, 0, WORLD, IGNORE);
    if (IS("operators"))
        MPI_Allreduce(out, in, 1, MPI_INT, me ? MPI_MAX : MPI_SUM, WORLD);
    if (IS("types"))
        MPI_Bcast(in, me ? 1 : 2, me ? MPI_DOUBLE : MPI_INT, 0, WORLD);
    if (IS("none")) {
        MPI_Bcast(in, me ? 8 : 2, me ? MPI_BYTE : MPI_INT, 0, WORLD);
        MPI_Bcast(in, me ? 1 : 2, me ? MPI_2INT : MPI_INT, 0, WORLD);
    }
    // Only the receiver frees so many that it forgets the first.
    for (int made = 0; IS("unreceived") && made < 300; made++) {
        MPI_Comm copy;
        MPI_Comm_dup(made ? MPI_COMM_SELF : WORLD, &copy);
        if (made == 0)
            me ? MPI_Recv(in, 1, MPI_INT, 0, 1, copy, IGNORE) : MPI_Send(out, 1, MPI_INT, 1, 1, copy);
        MPI_Comm_free(&copy);
        if (me == 0)
            break;
    }
    if (IS("sends_first")) {
        MPI_Send(out, 1, MPI_INT, 1 - me, 0, WORLD); // sent first
        MPI_Recv(in, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, IGNORE);
    }
    if (IS("none")) {
        MPI_Irecv(in, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
        MPI_Send(out, 1, MPI_INT, 1 - me, 0, WORLD);
        MPI_Wait(&request, IGNORE);
    }
    for (int served = 0; strstr(argv[1], "server") && served < 20; served++)
        next_request(), answer(IS("slow_server") && me == 0);
    // More than a ledger remembers.
    for (int size = 1; size < 60; size++)
        MPI_Allreduce(out, in, size, MPI_INT, MPI_SUM, WORLD);
    MPI_Finalize();
}
