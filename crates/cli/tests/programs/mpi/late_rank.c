// late_rank PATTERN ROUNDS WORK_MS DELAY_MS FIRST SECOND
//
// Rank FIRST is delayed in each of the first half of the rounds, and rank SECOND in the others.
// Work and delays are sleeps. Each rank writes to `times.RANK` when it was in a call, in a delay,
// and in a nap that a wait could have done without, as lines of a kind, a start and an end.

#define _GNU_SOURCE
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "naps.h"

#define WORLD MPI_COMM_WORLD
#define IS(name) (strcmp(pattern, name) == 0)
#define TIMED(kind, ...)          \
    do {                          \
        long start = now();       \
        __VA_ARGS__;              \
        note(kind, start, now()); \
    } while (0)
#define CALL(...) TIMED("call", __VA_ARGS__)

enum { LAST_NAPS = 3, MOST_SPANS = 1000 };

static int rank, size;
static const char *pattern;
static MPI_File file;
static long work_ns, delay_ns;
static struct span {
    const char *kind;
    long start, end;
} spans[MOST_SPANS], *next_span = spans;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

static void note(const char *kind, long start, long end) { *next_span++ = (struct span){kind, start, end}; }

static void work(int slow_rank) {
    sleep_for(work_ns);
    if (rank == slow_rank)
        TIMED("delay", sleep_for(delay_ns));
}

static void pipeline(int slow_rank, int is_synchronous) {
    int item = 0;
    if (rank > 0)
        CALL(MPI_Recv(&item, 1, MPI_INT, rank - 1, 0, WORLD, MPI_STATUS_IGNORE));
    work(slow_rank);
    if (rank + 1 < size)
        CALL((is_synchronous ? MPI_Ssend : MPI_Send)(&item, 1, MPI_INT, rank + 1, 0, WORLD));
}

static void tell_listener(int word) { CALL(MPI_Send(&word, 1, MPI_INT, 0, 0, MPI_COMM_SELF)); }

static void all_reduce(int slow_rank) {
    int sum = 0;
    work(slow_rank);
    if (IS("Listener"))
        tell_listener(0), sleep_for(NAP);
    CALL(MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD));
}

// Everything is posted before the work, so the slow rank is late only to its wait.
static void early_all_reduce(int slow_rank) {
    int sum = 0;
    MPI_Request request;
    CALL(MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request));
    work(slow_rank);
    CALL(MPI_Wait(&request, MPI_STATUS_IGNORE));
}

static void write_together(int slow_rank) {
    work(slow_rank);
    CALL(MPI_File_write_at_all(file, rank * sizeof rank, &rank, 1, MPI_INT, MPI_STATUS_IGNORE));
}

// What it polls for may have come during any of its last naps.
static void poll_between_naps(MPI_Request requests[4], MPI_Status statuses[4]) {
    long naps[LAST_NAPS] = {0}, count = 0;
    for (int done; MPI_Testall(4, requests, &done, statuses), !done; sleep_for(NAP))
        naps[count++ % LAST_NAPS] = now();
    if (count > 0)
        note("nap", naps[count < LAST_NAPS ? 0 : count % LAST_NAPS], now());
}

static void halo(int slow_rank) {
    int out = 0, in[2], neighbours[2] = {(rank + 1) % size, (rank + size - 1) % size};
    MPI_Request requests[4];
    MPI_Status statuses[4];
    work(slow_rank);
    for (int side = 0; side < 2; side++) {
        CALL(MPI_Irecv(&in[side], 1, MPI_INT, neighbours[side], side, WORLD, &requests[side]));
        CALL(MPI_Isend(&out, 1, MPI_INT, neighbours[side], !side, WORLD, &requests[2 + side]));
    }
    if (IS("Halo"))
        CALL(MPI_Waitall(4, requests, statuses));
    else
        CALL(poll_between_naps(requests, statuses));
}

// Takes words from its own rank's main thread, until one is not 0.
static void *listen_for_words(void *unused) {
    for (int word = 0; !word;)
        MPI_Recv(&word, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    return NULL;
}

int main(int argc, char **argv) {
    int provided;
    pthread_t listener;
    pattern = argv[1];
    CALL(MPI_Init_thread(&argc, &argv, IS("Listener") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided));
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    if (IS("File"))
        CALL(MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file));
    if (IS("Listener"))
        pthread_create(&listener, NULL, listen_for_words, NULL);

    int rounds = atoi(argv[2]);
    work_ns = atol(argv[3]) * MILLISECOND;
    delay_ns = atol(argv[4]) * MILLISECOND;
    for (int round = 0; round < rounds; round++) {
        int slow_rank = atoi(argv[round < rounds / 2 ? 5 : 6]);
        if (IS("AllReduce") || IS("Listener"))
            all_reduce(slow_rank);
        else if (IS("EarlyAllReduce"))
            early_all_reduce(slow_rank);
        else if (IS("File"))
            write_together(slow_rank);
        else if (IS("Halo") || IS("PolledHalo"))
            halo(slow_rank);
        else
            pipeline(slow_rank, IS("SynchronousPipeline"));
    }
    if (IS("File"))
        CALL(MPI_File_close(&file));
    if (IS("Listener"))
        tell_listener(1), pthread_join(listener, NULL);
    CALL(MPI_Finalize());

    char name[32];
    sprintf(name, "times.%d", rank);
    FILE *times = fopen(name, "w");
    for (struct span *span = spans; span < next_span; span++)
        fprintf(times, "%s %ld %ld\n", span->kind, span->start, span->end);
    return fclose(times);
}
