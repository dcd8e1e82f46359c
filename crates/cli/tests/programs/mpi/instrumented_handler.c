// One function is called from a signal's handler, and another after it.

#include <mpi.h>
#include <signal.h>

static void in_handler(void) {}

static void handler(int signal) { in_handler(); }

static void afterwards(void) {}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    signal(SIGUSR1, handler);
    raise(SIGUSR1);
    afterwards();
    MPI_Finalize();
}
