// A job that never calls MPI_Init and has no MPI_COMM_WORLD. On 2 ranks.

#include "common.h"

int main(void) {
    MPI_Session session;
    MPI_Group everyone, reversed;
    MPI_Comm comm;
    CALL(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session));
    MPI_Group_from_session_pset(session, "mpi://WORLD", &everyone);
    MPI_Group_incl(everyone, 2, (int[]){1, 0}, &reversed);
    CALL(MPI_Comm_create_from_group(reversed, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm));

    if (me == 0)
        SENDS(1, 20, MPI_Send(out, 5, MPI_INT, 0, 0, comm));
    else
        TAKES(20, MPI_Recv(in, 9, MPI_INT, MPI_ANY_SOURCE, 0, comm, IGNORE));
    MOVES(8, 16, MPI_Allgather(out, 2, MPI_INT, in, 2, MPI_INT, comm));

    MPI_Group_free(&reversed);
    MPI_Group_free(&everyone);
    CALL(MPI_Comm_free(&comm));
    CALL(MPI_Session_finalize(&session));
}
