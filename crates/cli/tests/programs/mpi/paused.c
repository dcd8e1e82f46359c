// On 2 ranks, which pause at different points. With an argument, rank 1 then never comes.

#include <mpi.h>
#include <rankscope.h>
#include <unistd.h>

static int rank, word;

static void pass(int times) {
    while (times--)
        if (rank == 0)
            MPI_Send(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
        else
            MPI_Recv(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void poll(int times) {
    while (times--)
        MPI_Iprobe(MPI_ANY_SOURCE, 9, MPI_COMM_WORLD, &word, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    rankscope_push("whole");
    pass(2), poll(30);

    rankscope_pause(), rankscope_pause();
    poll(40), pass(3);
    rankscope_resume();
    rankscope_push("hidden"), rankscope_mark("hidden"), rankscope_pop();
    for (int round = 0; round < 6; round++) {
        usleep(rank == 1 ? 200000 : 0);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    while (argc > 1 && rank == 1)
        pause();
    MPI_Barrier(MPI_COMM_WORLD);
    rankscope_resume();

    // These are not counted, unlike the others.
    MPI_Pcontrol(1);
    if (rank == 0)
        MPI_Pcontrol(0), MPI_Pcontrol(0);
    pass(5);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Pcontrol(1);

    pass(7);
    MPI_Barrier(MPI_COMM_WORLD);
    rankscope_pop();
    MPI_Finalize();
    return 0;
}
