// Killed in the middle of a run of empty polls. On 1 rank.

#include <signal.h>

#include "common.h"

int main(int argc, char **argv) {
    int found;
    CALL(MPI_Init(&argc, &argv));
    REPEAT(54321, MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, IGNORE));
    raise(SIGKILL);
}
