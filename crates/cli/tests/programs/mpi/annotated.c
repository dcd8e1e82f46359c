// Rank 1 is slow in a region that also holds the collective at which the others wait for it.

#include <mpi.h>
#include <rankscope.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 6; step++) {
        rankscope_step();
        rankscope_push("iteration");
        rankscope_push("prepare");
        usleep(2000);
        rankscope_pop();
        rankscope_push("solve");
        usleep(rank == 1 ? 150000 : 1000);
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        rankscope_pop();
        rankscope_pop();
        rankscope_counter("residual", 8.0 / (1 << step));
    }
    rankscope_step();
    rankscope_mark("done");
    MPI_Finalize();
    return 0;
}
