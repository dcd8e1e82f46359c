// Messages in derived communicators belong to job-wide ranks. On 4 ranks.

#include "common.h"

enum { RANKS = 4 };

// Passes a message round the communicator, then frees it, so that the next one reuses its handle.
static void ring_and_free(MPI_Comm comm) {
    static int bytes;
    bytes += 3;
    if (comm == MPI_COMM_NULL)
        return;

    int rank, size, next_in_world;
    MPI_Group group, everyone;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    int next = (rank + 1) % size;
    MPI_Comm_group(comm, &group);
    MPI_Comm_group(WORLD, &everyone);
    MPI_Group_translate_ranks(group, 1, &next, everyone, &next_in_world);
    MPI_Group_free(&group);
    MPI_Group_free(&everyone);

    MPI_Request request;
    TAKES(bytes, MPI_Irecv(in, 999, MPI_BYTE, MPI_ANY_SOURCE, 0, comm, &request));
    SENDS(next_in_world, bytes, MPI_Send(out, bytes, MPI_BYTE, next, 0, comm));
    // The receive outlives the handle of its communicator.
    CALL(MPI_Comm_free(&comm));
    CALL(MPI_Wait(&request, IGNORE));
}

static void splits_and_duplicates(void) {
    MPI_Comm comm, reversed;
    MPI_Request request;
    CALL(MPI_Comm_split(WORLD, me % 2, me, &comm));
    ring_and_free(comm);
    CALL(MPI_Comm_split(WORLD, me == 0 ? MPI_UNDEFINED : 7, -me, &comm));
    ring_and_free(comm);

    CALL(MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, -me, MPI_INFO_NULL, &reversed));
    CALL(MPI_Comm_dup(reversed, &comm));
    ring_and_free(comm);
    CALL(MPI_Comm_dup_with_info(WORLD, MPI_INFO_NULL, &comm));
    ring_and_free(comm);
    CALL(MPI_Comm_idup(reversed, &comm, &request));
    CALL(MPI_Wait(&request, IGNORE));
    ring_and_free(comm);
    ring_and_free(reversed);
}

static void from_groups(void) {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Group everyone, some;
    MPI_Comm_group(WORLD, &everyone);
    MPI_Group_incl(everyone, 3, (int[]){3, 0, 2}, &some);
    // Only members make this call, so the ranks' counts of calls on the parent part ways here.
    if (me != 1)
        CALL(MPI_Comm_create_group(WORLD, some, 5, &comm));
    ring_and_free(comm);
    CALL(MPI_Comm_create(WORLD, some, &comm));
    ring_and_free(comm);
    MPI_Group_free(&some);
    MPI_Group_free(&everyone);
}

static void topologies(void) {
    MPI_Comm grid, comm;
    int shape[] = {2, 2}, periodic[] = {1, 1}, keep[] = {1, 0};
    CALL(MPI_Cart_create(WORLD, 2, shape, periodic, 1, &grid));
    CALL(MPI_Cart_sub(grid, keep, &comm));
    ring_and_free(comm);
    ring_and_free(grid);

    int one = 1, next = (me + 1) % RANKS;
    CALL(MPI_Dist_graph_create(WORLD, 1, &me, &one, &next, &one, MPI_INFO_NULL, 0, &comm));
    ring_and_free(comm);
}

// Rank 3 alone on one side, and ranks 2, 1 and 0, in that order, on the other.
static void intercommunicators(void) {
    MPI_Comm side, between, copy, merged;
    int alone = me == 3;
    CALL(MPI_Comm_split(WORLD, alone, -me, &side));
    CALL(MPI_Intercomm_create(side, 0, WORLD, alone ? 2 : 3, 9, &between));
    CALL(MPI_Comm_dup(between, &copy));

    if (alone) {
        for (int remote = 0; remote < 3; remote++) {
            SENDS(2 - remote, 100 + remote, MPI_Send(out, 100 + remote, MPI_BYTE, remote, 0, between));
            TAKES(50, MPI_Recv(in, 999, MPI_BYTE, MPI_ANY_SOURCE, 0, copy, IGNORE));
        }
        TAKES(40, MPI_Bcast(in, 10, MPI_INT, 0, between));
        TAKES(24, MPI_Gather(NULL, 0, MPI_INT, in, 2, MPI_INT, MPI_ROOT, between));
        MOVES(4, 12, MPI_Allgather(out, 1, MPI_INT, in, 1, MPI_INT, between));
    } else {
        TAKES(102 - me, MPI_Recv(in, 999, MPI_BYTE, 0, 0, between, IGNORE));
        SENDS(3, 50, MPI_Send(out, 50, MPI_BYTE, 0, 0, copy));
        GIVES(me == 2 ? 40 : 0, MPI_Bcast(out, 10, MPI_INT, me == 2 ? MPI_ROOT : MPI_PROC_NULL, between));
        GIVES(8, MPI_Gather(out, 2, MPI_INT, NULL, 0, MPI_INT, 0, between));
        MOVES(4, 4, MPI_Allgather(out, 1, MPI_INT, in, 1, MPI_INT, between));
    }

    CALL(MPI_Intercomm_merge(between, !alone, &merged));
    ring_and_free(merged);
    CALL(MPI_Comm_free(&copy));
    CALL(MPI_Comm_free(&between));
    CALL(MPI_Comm_free(&side));
}

int main(int argc, char **argv) {
    CALL(MPI_Init(&argc, &argv));
    splits_and_duplicates();
    from_groups();
    topologies();
    intercommunicators();
    CALL(MPI_Finalize());
}
