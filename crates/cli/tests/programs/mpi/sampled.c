// Rank 1 sleeps in `read_input`, and both compute a little in `crunch`. No call may be interrupted.

#include <assert.h>
#include <mpi.h>
#include <poll.h>
#include <time.h>

#define APART __attribute__((noinline, noclone))

static volatile double sink;

APART static void crunch(void) {
    struct timespec start, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do {
        for (int at = 0; at < 100000; at++)
            sink += at;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    } while ((now.tv_sec - start.tv_sec) * 1000000000 + now.tv_nsec - start.tv_nsec < 30000000);
}

// Its buffer is left holding the return addresses of `crunch`'s calls.
APART static void read_input(int milliseconds) {
    volatile char buffer[300];
    assert(poll(NULL, 0, milliseconds) == 0);
    buffer[0] = 0;
}

APART static void advance(int rank) {
    crunch();
    if (rank == 1)
        read_input(250);
    MPI_Barrier(MPI_COMM_WORLD);
    sink = 0;
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 8; step++)
        advance(rank);
    MPI_Finalize();
}
