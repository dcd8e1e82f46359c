// The second of two spawned workers never joins its parent, on the communicator that they have merged.

#include <mpi.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int me;
    MPI_Comm parent, link, merged;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_get_parent(&parent);
    link = parent;
    if (parent == MPI_COMM_NULL)
        MPI_Comm_spawn(argv[0], argv + 1, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &link,
                       MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(link, parent != MPI_COMM_NULL, &merged);
    MPI_Barrier(link);
    if (parent != MPI_COMM_NULL && me == 1)
        pause();
    if (argv[1][0] == 'm')
        MPI_Barrier(merged);
    else if (parent == MPI_COMM_NULL)
        MPI_Recv(&me, 1, MPI_INT, 1, 5, link, MPI_STATUS_IGNORE);
    MPI_Finalize();
}
