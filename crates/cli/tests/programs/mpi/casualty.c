// Rank 1 fills some memory and dies, while the others wait for it.
// Usage: casualty sigkill|segfault|exit|_exit|launcher
// With `launcher` it only sends SIGTERM to the process in $VICTIM.

#include <signal.h>
#include <sys/resource.h>

#include "common.h"

int main(int argc, char **argv) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    CALL(MPI_Init(&argc, &argv));
    CALL(MPI_Barrier(WORLD));
    if (me == 1) {
        // So it is the first to die, but not the first to be gone.
        size_t size = 256 << 20;
        memset(malloc(size), 1, size);
        if (strcmp(argv[1], "sigkill") == 0)
            raise(SIGKILL);
        if (strcmp(argv[1], "segfault") == 0)
            signal(SIGSEGV, SIG_DFL), raise(SIGSEGV);
        if (strcmp(argv[1], "exit") == 0)
            exit(7);
        if (strcmp(argv[1], "_exit") == 0)
            _exit(7);
        kill(atoi(getenv("VICTIM")), SIGTERM);
    }
    MPI_Recv(in, 1, MPI_INT, 1, 0, WORLD, IGNORE);
}
