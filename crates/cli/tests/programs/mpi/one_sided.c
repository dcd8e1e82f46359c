// One-sided calls under each kind of synchronisation. None is a message. On 2 ranks.

#include "common.h"

static void fenced(MPI_Win window, int peer) {
    CALL(MPI_Win_fence(0, window));
    GIVES(40, MPI_Put(out, 10, MPI_INT, peer, 0, 10, MPI_INT, window));
    TAKES(24, MPI_Get(in, 6, MPI_INT, peer, 20, 6, MPI_INT, window));
    GIVES(12, MPI_Accumulate(out, 3, MPI_INT, peer, 40, 3, MPI_INT, MPI_SUM, window));
    CALL(MPI_Put(out, 10, MPI_INT, MPI_PROC_NULL, 0, 10, MPI_INT, window));
    CALL(MPI_Win_fence(MPI_MODE_NOSUCCEED, window));
}

static void locked(MPI_Win window, int peer) {
    CALL(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, window));
    MOVES(4, 4, MPI_Fetch_and_op(out, in, MPI_INT, peer, 0, MPI_SUM, window));
    CALL(MPI_Win_flush(peer, window));
    MOVES(4, 4, MPI_Compare_and_swap(&out[0], &out[1], in, MPI_INT, peer, 1, window));
    CALL(MPI_Win_flush_local(peer, window));
    MOVES(8, 8, MPI_Get_accumulate(out, 2, MPI_INT, in, 2, MPI_INT, peer, 2, 2, MPI_INT, MPI_SUM, window));
    CALL(MPI_Win_unlock(peer, window));
    CALL(MPI_Barrier(WORLD));
}

static void with_requests(MPI_Win window, int peer) {
    MPI_Request requests[4];
    CALL(MPI_Win_lock_all(0, window));
    GIVES(4, MPI_Rput(out, 1, MPI_INT, peer, 0, 1, MPI_INT, window, &requests[0]));
    TAKES(8, MPI_Rget(in, 2, MPI_INT, peer, 10, 2, MPI_INT, window, &requests[1]));
    GIVES(12, MPI_Raccumulate(out, 3, MPI_INT, peer, 20, 3, MPI_INT, MPI_SUM, window, &requests[2]));
    MOVES(16, 16, MPI_Rget_accumulate(out, 4, MPI_INT, &in[9], 4, MPI_INT, peer, 30, 4, MPI_INT, MPI_SUM, window, &requests[3]));
    CALL(MPI_Waitall(4, requests, IGNORE_ALL));
    CALL(MPI_Win_flush_all(window));
    CALL(MPI_Win_flush_local_all(window));
    CALL(MPI_Win_sync(window));
    CALL(MPI_Win_unlock_all(window));
    CALL(MPI_Barrier(WORLD));
}

static void in_pairs(MPI_Win window, int peer) {
    MPI_Group everyone, partner;
    MPI_Comm_group(WORLD, &everyone);
    MPI_Group_incl(everyone, 1, &peer, &partner);
    CALL(MPI_Win_post(partner, 0, window));
    CALL(MPI_Win_start(partner, 0, window));
    GIVES(20, MPI_Put(out, 5, MPI_INT, peer, 0, 5, MPI_INT, window));
    CALL(MPI_Win_complete(window));
    if (me == 0)
        CALL(MPI_Win_wait(window));
    else
        for (int done = 0; !done;)
            CALL(MPI_Win_test(window, &done));
    MPI_Group_free(&partner);
    MPI_Group_free(&everyone);
}

int main(int argc, char **argv) {
    CALL(MPI_Init(&argc, &argv));
    MPI_Win window;
    int *memory, peer = 1 - me;

    CALL(MPI_Win_allocate(400, 4, MPI_INFO_NULL, WORLD, &memory, &window));
    fenced(window, peer);
    locked(window, peer);
    with_requests(window, peer);
    in_pairs(window, peer);
    CALL(MPI_Win_free(&window));

    CALL(MPI_Win_allocate_shared(400, 4, MPI_INFO_NULL, WORLD, &memory, &window));
    CALL(MPI_Win_free(&window));
    CALL(MPI_Win_create(in, sizeof in, 4, MPI_INFO_NULL, WORLD, &window));
    CALL(MPI_Win_free(&window));
    CALL(MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window));
    CALL(MPI_Win_free(&window));
    CALL(MPI_Finalize());
}
