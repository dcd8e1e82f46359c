// whatif PATTERN STEPS MS...
//
// Each rank works for its own number of milliseconds in a step. Work is sleep, so a fault is planted
// by giving a rank more, and mended by giving it the same as the others.
//
// Rank 0 prints the loop's length as `loop_ns=`. Each rank writes to `times.RANK` when it worked and
// when it was in one-sided calls, as lines of a kind, a start, an end and the planned length.

#define _GNU_SOURCE
#include <mpi.h>
#include <rankscope.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "naps.h"

#define WORLD MPI_COMM_WORLD
#define TIMED(kind, planned, ...)                                    \
    do {                                                             \
        long start = now();                                          \
        __VA_ARGS__;                                                 \
        spans[noted++] = (struct span){kind, start, now(), planned}; \
    } while (0)
#define ONE_SIDED(...) TIMED("one_sided", 0, __VA_ARGS__)

enum { CHUNK = 2 * MILLISECOND, OUTSIDE = 10 * MILLISECOND };
enum { STALL_EVERY = 8, LARGE = 1 << 20, MOST_SPANS = 1 << 16 };
enum { TASK, STOP };

static int rank, size, steps, noted, word, cell;
static long own_ns, least_ns;
static MPI_Win window;
static struct span {
    const char *kind;
    long start, end, planned;
} spans[MOST_SPANS];

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static void work(long ns) { TIMED("work", ns, sleep_for(ns)); }

static void meet(void) { MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_MAX, WORLD); }

static void all_reduce(int step) {
    work(own_ns);
    meet();
}

// A rank has its extra work only in every few steps.
static void stalls(int step) {
    work(step % STALL_EVERY == STALL_EVERY / 2 ? own_ns : least_ns);
    meet();
}

// The region `forces` has the rank's own work. Some more is outside it.
static void region(int step) {
    rankscope_push("forces");
    work(own_ns);
    rankscope_pop();
    work(OUTSIDE);
    meet();
}

static void pipeline(int step) {
    if (rank > 0)
        MPI_Recv(&word, 1, MPI_INT, rank - 1, 0, WORLD, MPI_STATUS_IGNORE);
    work(own_ns);
    if (rank + 1 < size)
        MPI_Send(&word, 1, MPI_INT, rank + 1, 0, WORLD);
}

static int do_task(void) {
    MPI_Status status;
    MPI_Recv(&word, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD, &status);
    if (status.MPI_TAG == STOP)
        return 0;
    work(own_ns);
    MPI_Send(&word, 1, MPI_INT, 0, 0, WORLD);
    return 1;
}

static void give(int worker, int tag) { MPI_Send(&word, 1, MPI_INT, worker, tag, WORLD); }

static int next_to_finish(void) {
    MPI_Status status;
    MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &status);
    return status.MPI_SOURCE;
}

// Rank 0 gives each worker one task, and waits for them all.
static void rounds(int step) {
    if (rank > 0) {
        do_task();
        return;
    }
    for (int worker = 1; worker < size; worker++)
        give(worker, TASK);
    for (int worker = 1; worker < size; worker++)
        next_to_finish();
}

// As many tasks as in `rounds`, but each goes to whoever is free. It is all one step.
static void on_demand(int step) {
    if (step > 0)
        return;
    if (rank > 0) {
        while (do_task()) {}
        return;
    }
    int workers = size - 1, tasks = steps * workers;
    for (int worker = 1; worker < size; worker++)
        give(worker, TASK);
    for (int done = 1; done <= tasks; done++)
        give(next_to_finish(), done + workers <= tasks ? TASK : STOP);
}

static void work_between_tests(MPI_Request *request) {
    int done = 0;
    stays_awake = 1;
    for (long left = own_ns; left > 0; left -= CHUNK) {
        sleep_for(left < CHUNK ? left : CHUNK);
        if (!done)
            MPI_Test(request, &done, MPI_STATUS_IGNORE);
    }
    stays_awake = 0;
}

static void overlap(int step) {
    MPI_Request request;
    MPI_Irecv(&cell, 1, MPI_INT, (rank + size - 1) % size, 0, WORLD, &request);
    TIMED("work", own_ns, work_between_tests(&request));
    MPI_Send(&word, 1, MPI_INT, (rank + 1) % size, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    meet();
}

static void bounce(int step, int bytes) {
    static char message[LARGE];
    if (step % 2 == rank) {
        work(own_ns);
        MPI_Send(message, bytes, MPI_CHAR, 1 - rank, 0, WORLD);
    } else {
        MPI_Recv(message, bytes, MPI_CHAR, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    }
}

static void ping_pong(int step) { bounce(step, 8); }

static void large_ping_pong(int step) { bounce(step, LARGE); }

static void exchange(int bytes) {
    static char out[LARGE], in[2][LARGE];
    int neighbours[2] = {(rank + 1) % size, (rank + size - 1) % size};
    MPI_Request requests[4];
    MPI_Status statuses[4];
    work(own_ns);
    for (int side = 0; side < 2; side++) {
        MPI_Irecv(in[side], bytes, MPI_CHAR, neighbours[side], side, WORLD, &requests[side]);
        MPI_Isend(out, bytes, MPI_CHAR, neighbours[side], !side, WORLD, &requests[2 + side]);
    }
    MPI_Waitall(4, requests, statuses);
    meet();
}

static void halo(int step) { exchange(1024); }

static void large_halo(int step) { exchange(LARGE / 4); }

// An MPI may put off taking a lock until something needs it, as the flush does.
static void take_lock(int kind) {
    MPI_Win_lock(kind, 0, 0, window);
    MPI_Get(&word, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
    MPI_Win_flush(0, window);
}

// The last rank works while it holds a lock, which the others want after their own work.
static void lock(int step) {
    int is_holder = rank == size - 1;
    if (is_holder)
        ONE_SIDED(take_lock(MPI_LOCK_EXCLUSIVE));
    MPI_Barrier(WORLD);
    work(own_ns);
    if (!is_holder)
        ONE_SIDED(take_lock(MPI_LOCK_EXCLUSIVE));
    ONE_SIDED(MPI_Win_unlock(0, window));
    meet();
}

// Rank 0 exposes its window to all the others.
static void post_start(int step) {
    MPI_Group all, partners;
    MPI_Comm_group(WORLD, &all);
    (rank == 0 ? MPI_Group_excl : MPI_Group_incl)(all, 1, (int[]){0}, &partners);
    work(own_ns);
    if (rank == 0) {
        ONE_SIDED(MPI_Win_post(partners, 0, window));
        ONE_SIDED(MPI_Win_wait(window));
    } else {
        ONE_SIDED(MPI_Win_start(partners, 0, window));
        ONE_SIDED(MPI_Get(&word, 1, MPI_INT, 0, 0, 1, MPI_INT, window));
        ONE_SIDED(MPI_Win_complete(window));
    }
    MPI_Group_free(&partners);
    MPI_Group_free(&all);
    meet();
}

// The others read from rank 0, which under MPICH answers only while it is in a call.
static void passive_target(int step) {
    work(own_ns);
    if (rank > 0) {
        ONE_SIDED(take_lock(MPI_LOCK_SHARED));
        ONE_SIDED(MPI_Win_unlock(0, window));
    }
    meet();
}

#define PATTERN(function) {#function, function}

static const struct pattern {
    const char *name;
    void (*step)(int);
} patterns[] = {
    PATTERN(all_reduce), PATTERN(stalls),          PATTERN(region),         PATTERN(pipeline),
    PATTERN(rounds),     PATTERN(on_demand),       PATTERN(overlap),        PATTERN(ping_pong),
    PATTERN(halo),       PATTERN(large_ping_pong), PATTERN(large_halo),     PATTERN(lock),
    PATTERN(post_start), PATTERN(passive_target),  {NULL},
};

static const struct pattern *read_arguments(int argc, char **argv) {
    const struct pattern *pattern = patterns;
    while (argc > 1 && pattern->name && strcmp(pattern->name, argv[1]) != 0)
        pattern++;
    if (argc != 3 + size || !pattern->name) {
        fprintf(stderr, "usage: whatif PATTERN STEPS MS..., with one MS for each rank\n");
        MPI_Abort(WORLD, 2);
    }
    steps = atoi(argv[2]);
    least_ns = own_ns = atol(argv[3 + rank]) * MILLISECOND;
    for (int other = 0; other < size; other++) {
        long ns = atol(argv[3 + other]) * MILLISECOND;
        least_ns = ns < least_ns ? ns : least_ns;
    }
    return pattern;
}

static int write_times(void) {
    char name[32];
    sprintf(name, "times.%d", rank);
    FILE *times = fopen(name, "w");
    for (struct span *span = spans; span < spans + noted; span++)
        fprintf(times, "%s %ld %ld %ld\n", span->kind, span->start, span->end, span->planned);
    return fclose(times);
}

int main(int argc, char **argv) {
    int *shared;
    MPI_Init(&argc, &argv);
    // Work of no length marks the two ends of the run.
    TIMED("work", 0, );
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    const struct pattern *pattern = read_arguments(argc, argv);
    window = MPI_WIN_NULL;
    if (pattern->step == passive_target)
        MPI_Win_create(&cell, sizeof cell, sizeof cell, MPI_INFO_NULL, WORLD, &window);
    else if (pattern->step == lock || pattern->step == post_start)
        MPI_Win_allocate(sizeof cell, sizeof cell, MPI_INFO_NULL, WORLD, &shared, &window);

    MPI_Barrier(WORLD);
    long begun = now();
    for (int step = 0; step < steps; step++)
        pattern->step(step);
    MPI_Barrier(WORLD);
    if (rank == 0)
        printf("loop_ns=%ld\n", now() - begun);

    if (window != MPI_WIN_NULL)
        MPI_Win_free(&window);
    TIMED("work", 0, );
    MPI_Finalize();
    return write_times();
}
