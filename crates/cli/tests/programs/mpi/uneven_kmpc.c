// A parallel region as Clang compiles it for LLVM's runtime, whose last thread has four times the work.

#include <mpi.h>
#include <unistd.h>

struct location {
    int reserved, flags, more_reserved[2];
    const char *source;
} here = {.flags = 2, .source = ";;;0;0;;"};

void __kmpc_fork_call(struct location *, int, void (*)(int *, int *), ...);
void __kmpc_barrier(struct location *, int);

static void body(int *thread, int *number) {
    usleep(*number == 3 ? 20000 : 5000);
    __kmpc_barrier(&here, *thread);
    usleep(*number == 3 ? 20000 : 5000);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    for (int step = 0; step < 20; step++) {
        __kmpc_fork_call(&here, 0, body);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Finalize();
}
