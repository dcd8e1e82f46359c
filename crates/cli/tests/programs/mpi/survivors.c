// Sums on three ranks. With an argument the last one dies first, and the others go on without it.

#include <mpi.h>
#include <signal.h>

int MPIX_Comm_revoke(MPI_Comm) __attribute__((weak));
int MPIX_Comm_agree(MPI_Comm, int *) __attribute__((weak));
int MPIX_Comm_shrink(MPI_Comm, MPI_Comm *) __attribute__((weak));

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm comm = MPI_COMM_WORLD;
    int values[5] = {0}, me;
    if (argc > 1) {
        MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
        MPI_Comm_rank(comm, &me);
        MPI_Barrier(comm);
        if (me == 2) raise(SIGKILL);
        int is_well = MPI_Barrier(comm) == MPI_SUCCESS;
        MPIX_Comm_revoke(comm);
        MPIX_Comm_agree(comm, &is_well);
        MPIX_Comm_shrink(MPI_COMM_WORLD, &comm);
    }
    MPI_Allreduce(MPI_IN_PLACE, values, 5, MPI_INT, MPI_SUM, comm);
    MPI_Finalize();
}
