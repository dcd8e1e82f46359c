// late_rank PATTERN ROUNDS WORK_MS DELAY_MS FIRST SECOND
//
// Rank FIRST is delayed in each of the first half of the rounds, and rank SECOND in the others.
// Work and delays are sleeps. Each rank prints when it began and ended, and how long its delays
// really took, in nanoseconds.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define WORLD MPI_COMM_WORLD
#define IS(name) (strcmp(pattern, name) == 0)

enum { MILLISECOND = 1000000, NAP = 200000 };

static int rank, size;
static const char *pattern;
static MPI_File file;
static long work_ns, delay_ns, delayed;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

static long sleep_for(long ns) {
    long start = now();
    nanosleep(&(struct timespec){.tv_nsec = ns}, NULL);
    return now() - start;
}

// Ranks that spin take the cores from those that have woken, and would make those late too. So an
// idle MPI naps: Open MPI where it would yield, and MPICH, which never does, where it polls UCX.
int sched_yield(void) {
    sleep_for(NAP);
    return 0;
}

unsigned ucp_worker_progress(void *worker) {
    static unsigned (*real)(void *), idle;
    if (!real)
        real = dlsym(RTLD_NEXT, "ucp_worker_progress");
    unsigned progress = real(worker);
    if (!progress && ++idle % 64 == 0)
        sleep_for(NAP);
    return progress;
}

static void work(int slow_rank) {
    sleep_for(work_ns);
    if (rank == slow_rank)
        delayed += sleep_for(delay_ns);
}

static void pipeline(int slow_rank, int is_synchronous) {
    int item = 0;
    if (rank > 0)
        MPI_Recv(&item, 1, MPI_INT, rank - 1, 0, WORLD, MPI_STATUS_IGNORE);
    work(slow_rank);
    if (rank + 1 < size)
        (is_synchronous ? MPI_Ssend : MPI_Send)(&item, 1, MPI_INT, rank + 1, 0, WORLD);
}

static void tell_listener(int word) { MPI_Send(&word, 1, MPI_INT, 0, 0, MPI_COMM_SELF); }

static void all_reduce(int slow_rank) {
    int sum = 0;
    work(slow_rank);
    if (IS("Listener"))
        tell_listener(0), sleep_for(NAP);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD);
}

// Everything is posted before the work, so the slow rank is late only to its wait.
static void early_all_reduce(int slow_rank) {
    int sum = 0;
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request);
    work(slow_rank);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void write_together(int slow_rank) {
    work(slow_rank);
    MPI_File_write_at_all(file, rank * sizeof rank, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
}

static void halo(int slow_rank) {
    int out = 0, in[2], neighbours[2] = {(rank + 1) % size, (rank + size - 1) % size}, done = 0;
    MPI_Request requests[4];
    MPI_Status statuses[4];
    work(slow_rank);
    for (int side = 0; side < 2; side++) {
        MPI_Irecv(&in[side], 1, MPI_INT, neighbours[side], side, WORLD, &requests[side]);
        MPI_Isend(&out, 1, MPI_INT, neighbours[side], !side, WORLD, &requests[2 + side]);
    }
    if (IS("Halo"))
        MPI_Waitall(4, requests, statuses);
    while (IS("PolledHalo") && (MPI_Testall(4, requests, &done, statuses), !done))
        sleep_for(NAP);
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
    MPI_Init_thread(&argc, &argv, IS("Listener") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    if (IS("File"))
        MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    if (IS("Listener"))
        pthread_create(&listener, NULL, listen_for_words, NULL);

    long began = now();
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
    printf("%d %ld %ld %ld\n", rank, began, now(), delayed);
    if (IS("File"))
        MPI_File_close(&file);
    if (IS("Listener"))
        tell_listener(1), pthread_join(listener, NULL);
    MPI_Finalize();
}
