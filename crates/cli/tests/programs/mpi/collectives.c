// Every collective, on 3 ranks, in the form that is chosen when compiling:
// blocking, -DNONBLOCKING or -DPERSISTENT, each also with -DLARGE_COUNT.

#include "common.h"

#ifdef LARGE_COUNT
typedef MPI_Count Count;
typedef MPI_Aint Offset;
#define SIZED(name) name##_c
#else
typedef int Count;
typedef int Offset;
#define SIZED(name) name
#endif

static MPI_Request request;

#if defined PERSISTENT
#define FORM(sent, received, sized, blocking, immediate, ...)                                      \
    (CALL(sized(MPI_##blocking##_init)(__VA_ARGS__, MPI_INFO_NULL, &request)),                     \
     MOVES(sent, received, MPI_Start(&request)), CALL(MPI_Wait(&request, IGNORE)),                 \
     CALL(MPI_Request_free(&request)))
#elif defined NONBLOCKING
#define FORM(sent, received, sized, blocking, immediate, ...)                                      \
    (EXPANDED(sent, received, sized(MPI_##immediate)(__VA_ARGS__, &request)),                      \
     CALL(MPI_Wait(&request, IGNORE)))
#else
#define FORM(sent, received, sized, blocking, immediate, ...)                                      \
    EXPANDED(sent, received, sized(MPI_##blocking)(__VA_ARGS__))
#endif

// One more level of macro, so that the ledger gets the function's name and not how it was built.
#define EXPANDED(...) MOVES(__VA_ARGS__)
#define UNSIZED(name) name
#define COLLECTIVE(sent, received, ...) FORM(sent, received, SIZED, __VA_ARGS__)

enum { RANKS = 3, ROOT = 1 };

// Arguments that MPI ignores are given values that would crash or mislead whoever used them.
#define NO_TYPE MPI_DATATYPE_NULL
#define NO_COUNT 12345

static const Count growing[RANKS] = {1, 2, 3};
static const Offset offsets[RANKS] = {0, 64, 128};

static void rooted(void) {
    int mine = growing[me];
    if (me == ROOT) {
        COLLECTIVE(40, 0, Bcast, Ibcast, out, 10, MPI_INT, ROOT, WORLD);
        COLLECTIVE(24, 24, Reduce, Ireduce, out, in, 6, MPI_INT, MPI_SUM, ROOT, WORLD);
        COLLECTIVE(8, 24, Gather, Igather, out, 2, MPI_INT, in, 2, MPI_INT, ROOT, WORLD);
        COLLECTIVE(60, 20, Scatter, Iscatter, out, 5, MPI_INT, in, 5, MPI_INT, ROOT, WORLD);
        COLLECTIVE(8, 24, Gatherv, Igatherv, out, 2, MPI_INT, in, growing, offsets, MPI_INT, ROOT, WORLD);
        COLLECTIVE(24, 8, Scatterv, Iscatterv, out, growing, offsets, MPI_INT, in, 2, MPI_INT, ROOT, WORLD);

        COLLECTIVE(24, 24, Reduce, Ireduce, MPI_IN_PLACE, in, 6, MPI_INT, MPI_SUM, ROOT, WORLD);
        COLLECTIVE(8, 24, Gather, Igather, MPI_IN_PLACE, NO_COUNT, NO_TYPE, in, 2, MPI_INT, ROOT, WORLD);
        COLLECTIVE(60, 20, Scatter, Iscatter, out, 5, MPI_INT, MPI_IN_PLACE, NO_COUNT, NO_TYPE, ROOT, WORLD);
        COLLECTIVE(8, 24, Gatherv, Igatherv, MPI_IN_PLACE, NO_COUNT, NO_TYPE, in, growing, offsets, MPI_INT, ROOT, WORLD);
        COLLECTIVE(24, 8, Scatterv, Iscatterv, out, growing, offsets, MPI_INT, MPI_IN_PLACE, NO_COUNT, NO_TYPE, ROOT, WORLD);
        return;
    }
    COLLECTIVE(0, 40, Bcast, Ibcast, in, 10, MPI_INT, ROOT, WORLD);
    for (int round = 0; round < 2; round++) {
        COLLECTIVE(24, 0, Reduce, Ireduce, out, NULL, 6, MPI_INT, MPI_SUM, ROOT, WORLD);
        COLLECTIVE(8, 0, Gather, Igather, out, 2, MPI_INT, NULL, NO_COUNT, NO_TYPE, ROOT, WORLD);
        COLLECTIVE(0, 20, Scatter, Iscatter, NULL, NO_COUNT, NO_TYPE, in, 5, MPI_INT, ROOT, WORLD);
        COLLECTIVE(4 * mine, 0, Gatherv, Igatherv, out, mine, MPI_INT, NULL, NULL, NULL, NO_TYPE, ROOT, WORLD);
        COLLECTIVE(0, 4 * mine, Scatterv, Iscatterv, NULL, NULL, NULL, NO_TYPE, in, mine, MPI_INT, ROOT, WORLD);
    }
}

static void reductions(const void *input) {
    int mine = growing[me];
    COLLECTIVE(56, 56, Allreduce, Iallreduce, input, in, 7, MPI_DOUBLE, MPI_SUM, WORLD);
    COLLECTIVE(12, 12, Scan, Iscan, input, in, 3, MPI_INT, MPI_SUM, WORLD);
    COLLECTIVE(20, me == 0 ? 0 : 20, Exscan, Iexscan, input, in, 5, MPI_INT, MPI_SUM, WORLD);
    COLLECTIVE(48, 16, Reduce_scatter_block, Ireduce_scatter_block, input, in, 4, MPI_INT, MPI_SUM, WORLD);
    COLLECTIVE(24, 4 * mine, Reduce_scatter, Ireduce_scatter, input, in, growing, MPI_INT, MPI_SUM, WORLD);
}

static void all_to_all(void) {
    int mine = growing[me];
    Count same[RANKS] = {mine, mine, mine}, ones[RANKS] = {1, 1, 1};
    MPI_Datatype by_rank[RANKS] = {MPI_CHAR, MPI_SHORT, MPI_DOUBLE};
    MPI_Datatype own[RANKS] = {by_rank[me], by_rank[me], by_rank[me]};
    int own_size = (int[]){1, 2, 8}[me];

    COLLECTIVE(8, 24, Allgather, Iallgather, out, 2, MPI_INT, in, 2, MPI_INT, WORLD);
    COLLECTIVE(4 * mine, 24, Allgatherv, Iallgatherv, out, mine, MPI_INT, in, growing, offsets, MPI_INT, WORLD);
    COLLECTIVE(36, 36, Alltoall, Ialltoall, out, 3, MPI_INT, in, 3, MPI_INT, WORLD);
    COLLECTIVE(24, 12 * mine, Alltoallv, Ialltoallv, out, growing, offsets, MPI_INT, in, same, offsets, MPI_INT, WORLD);
    COLLECTIVE(11, 3 * own_size, Alltoallw, Ialltoallw, out, ones, offsets, by_rank, in, ones, offsets, own, WORLD);
}

static void all_to_all_in_place(void) {
    Count symmetric[RANKS] = {me + 1, me + 2, me + 3};
    MPI_Datatype ints[RANKS] = {MPI_INT, MPI_INT, MPI_INT};
    int mine = 4 * growing[me], all = 4 * (3 * me + 6);

    COLLECTIVE(8, 24, Allgather, Iallgather, MPI_IN_PLACE, NO_COUNT, NO_TYPE, in, 2, MPI_INT, WORLD);
    COLLECTIVE(mine, 24, Allgatherv, Iallgatherv, MPI_IN_PLACE, NO_COUNT, NO_TYPE, in, growing, offsets, MPI_INT, WORLD);
    COLLECTIVE(36, 36, Alltoall, Ialltoall, MPI_IN_PLACE, NO_COUNT, NO_TYPE, in, 3, MPI_INT, WORLD);
    COLLECTIVE(all, all, Alltoallv, Ialltoallv, MPI_IN_PLACE, NULL, NULL, NO_TYPE, in, symmetric, offsets, MPI_INT, WORLD);
    COLLECTIVE(all, all, Alltoallw, Ialltoallw, MPI_IN_PLACE, NULL, NULL, NULL, in, symmetric, offsets, ints, WORLD);
}

static void neighbours(MPI_Comm comm, int sources, int destinations) {
    Count twos[] = {2, 2};
    MPI_Aint addresses[] = {0, 64};
    MPI_Datatype ints[] = {MPI_INT, MPI_INT};
    int sent = 8 * destinations, received = 8 * sources;

    COLLECTIVE(8, received, Neighbor_allgather, Ineighbor_allgather, out, 2, MPI_INT, in, 2, MPI_INT, comm);
    COLLECTIVE(8, received, Neighbor_allgatherv, Ineighbor_allgatherv, out, 2, MPI_INT, in, twos, offsets, MPI_INT, comm);
    COLLECTIVE(sent, received, Neighbor_alltoall, Ineighbor_alltoall, out, 2, MPI_INT, in, 2, MPI_INT, comm);
    COLLECTIVE(sent, received, Neighbor_alltoallv, Ineighbor_alltoallv, out, twos, offsets, MPI_INT, in, twos, offsets, MPI_INT, comm);
    COLLECTIVE(sent, received, Neighbor_alltoallw, Ineighbor_alltoallw, out, twos, addresses, ints, in, twos, addresses, ints, comm);
    CALL(MPI_Comm_free(&comm));
}

static void topologies(void) {
    MPI_Comm comm;
    int size = RANKS, periodic = 1, weights[] = {1, 1};
    CALL(MPI_Cart_create(WORLD, 1, &size, &periodic, 0, &comm));
    neighbours(comm, 2, 2);

    int ends[] = {2, 3, 4}, star[] = {1, 2, 0, 0};
    CALL(MPI_Graph_create(WORLD, RANKS, ends, star, 0, &comm));
    neighbours(comm, me == 0 ? 2 : 1, me == 0 ? 2 : 1);

    // The ring 0 -> 1 -> 2 -> 0, and the short cut 0 -> 2.
    int from[] = {(me + 2) % RANKS, 0}, to[] = {(me + 1) % RANKS, 2};
    int sources = me == 2 ? 2 : 1, destinations = me == 0 ? 2 : 1;
    CALL(MPI_Dist_graph_create_adjacent(WORLD, sources, from, weights, destinations, to, weights, MPI_INFO_NULL, 0, &comm));
    neighbours(comm, sources, destinations);
}

#ifdef PERSISTENT
// The others are started only once, because MPICH 4.0 fails to restart a scatter.
static void restarted(void) {
    CALL(MPI_Allgather_init(out, 2, MPI_INT, in, 2, MPI_INT, WORLD, MPI_INFO_NULL, &request));
    for (int round = 0; round < 3; round++) {
        MOVES(8, 24, MPI_Startall(1, &request));
        CALL(MPI_Wait(&request, IGNORE));
    }
    CALL(MPI_Request_free(&request));
}
#endif

int main(int argc, char **argv) {
    CALL(MPI_Init(&argc, &argv));
    FORM(0, 0, UNSIZED, Barrier, Ibarrier, WORLD);
    rooted();
    reductions(out);
    reductions(MPI_IN_PLACE);
    all_to_all();
    all_to_all_in_place();
    topologies();
#ifdef PERSISTENT
    restarted();
#endif
    CALL(MPI_Finalize());
}
