// Workloads that do one thing each. Usage: calls WORKLOAD REPEATS [pauses]
// Rank 0 prints its figures as name=value.

#include <mpi.h>
#include <rankscope.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

static int rank, size;

static void null_send(long step) {
    MPI_Send(&step, 1, MPI_LONG, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
}

// Cheaper than rand(), which would be most of a bare step.
static unsigned random_below(unsigned limit) {
    static unsigned long state;
    state = state * 6364136223846793005 + 1442695040888963407;
    return (state >> 33) % limit;
}

// Near-free blocking calls in turn, of which hardly any is like the one before it at its site.
static void varied(long step) {
    enum { MOST = 32, TAGS = 64 };
    static double values[MOST];
    int count = 1 + random_below(MOST);
    if (step % 2)
        MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    else
        MPI_Send(values, count, MPI_DOUBLE, MPI_PROC_NULL, random_below(TAGS), MPI_COMM_WORLD);
    // As tail calls, the two would seem to come from one place.
    __asm__ volatile("");
}

// One message of 8 to 64 bytes, one way: the two ranks swap roles at each step.
static void ping_pong(long step) {
    enum { MOST = 8, TAGS = 64 };
    static long values[MOST];
    int count = 1 + random_below(MOST), tag = random_below(TAGS);
    if (step % 2 == rank)
        MPI_Send(values, count, MPI_LONG, 1 - rank, tag, MPI_COMM_WORLD);
    else
        MPI_Recv(values, MOST, MPI_LONG, 1 - rank, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

// Sizes wander as a particle code's do, so that the trace does not compress unrealistically well.
static void halo(long step) {
    enum { MOST = 32 };
    static double outgoing[2][MOST], incoming[2][MOST];
    int neighbours[2] = {(rank + size - 1) % size, (rank + 1) % size};
    MPI_Request requests[4];

    for (int side = 0; side < 2; side++)
        MPI_Irecv(incoming[side], MOST, MPI_DOUBLE, neighbours[side], side, MPI_COMM_WORLD,
                  &requests[side]);
    for (int side = 0; side < 2; side++)
        MPI_Isend(outgoing[side], 1 + rand() % MOST, MPI_DOUBLE, neighbours[side], 1 - side,
                  MPI_COMM_WORLD, &requests[2 + side]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    MPI_Allreduce(MPI_IN_PLACE, &step, 1, MPI_LONG, MPI_MAX, MPI_COMM_WORLD);
}

// The same with tags and a neighbour that change at each step. On two ranks, that is the other rank or
// the rank itself.
static void irregular(long step) {
    enum { MOST = 32, TAGS = 64 };
    static double outgoing[2][MOST], incoming[2][MOST];
    int distances[2] = {1, random_below(4) % size}, tags[2] = {random_below(TAGS), TAGS + step % TAGS};
    MPI_Request requests[4];

    for (int side = 0; side < 2; side++)
        MPI_Irecv(incoming[side], MOST, MPI_DOUBLE, (rank + size - distances[side]) % size, tags[side],
                  MPI_COMM_WORLD, &requests[side]);
    for (int side = 0; side < 2; side++)
        MPI_Isend(outgoing[side], 1 + rand() % MOST, MPI_DOUBLE, (rank + distances[side]) % size,
                  tags[side], MPI_COMM_WORLD, &requests[2 + side]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    MPI_Allreduce(MPI_IN_PLACE, &step, 1, MPI_LONG, MPI_MAX, MPI_COMM_WORLD);
}

static void poll(long step) {
    int is_found;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &is_found, MPI_STATUS_IGNORE);
}

static void region(long step) {
    rankscope_push("region");
    rankscope_pop();
}

// A chain of multiplications, whose time nothing but the loss of its core can change.
static void compute(long step) {
    static volatile unsigned long state;
    unsigned long value = state;
    for (int round = 0; round < 1000; round++)
        value = value * value + step;
    state = value;
}

static const struct workload {
    const char *name;
    void (*step)(long);
    int calls_per_step;
} workloads[] = {
    {"varied", varied, 1}, {"null", null_send, 1},      {"ping-pong", ping_pong, 1},
    {"halo", halo, 6},     {"irregular", irregular, 6}, {"poll", poll, 1},
    {"region", region, 0}, {"compute", compute, 0},     {0},
};

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static long peak_resident_bytes(void) {
    char line[256];
    long kilobytes = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        sscanf(line, "VmHWM: %ld", &kilobytes);
    fclose(status);
    return kilobytes * 1024;
}

// A pause is a stretch of some steps that is over 1 ms late. The machine causes some too, so this
// also finds the most time that the process's other threads took within one stretch.
static void watch_for_pauses(const struct workload *workload, long steps) {
    enum { STRETCH = 32 };
    double start = MPI_Wtime(), before = start, taken_before = 0, longest = 0, most_taken = 0;
    long pauses = 0, turns = 0;
    for (long step = 0; step < steps; step++) {
        workload->step(step);
        if (step % STRETCH != 0)
            continue;
        double now = MPI_Wtime();
        double taken = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - seconds_on(CLOCK_THREAD_CPUTIME_ID);
        if (step > 0) {
            pauses += now - before > 1e-3, turns += taken - taken_before > 1e-3;
            longest = MAX(longest, now - before), most_taken = MAX(most_taken, taken - taken_before);
        }
        before = now, taken_before = taken;
    }
    if (rank == 0)
        printf("pauses=%.1f longest_ms=%.2f turns=%ld most_taken_ms=%.2f ", pauses / (before - start),
               longest * 1e3, turns, most_taken * 1e3);
}

int main(int argc, char **argv) {
    const struct workload *workload = workloads;
    while (argc >= 3 && workload->name && strcmp(workload->name, argv[1]) != 0)
        workload++;
    if (argc < 3 || !workload->name) {
        fprintf(stderr, "usage: calls WORKLOAD REPEATS [pauses]\n");
        return 2;
    }
    long steps = atol(argv[2]), warm_up = steps / 20;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    for (long step = 0; step < warm_up; step++)
        workload->step(step);
    double start = MPI_Wtime(), own_start = seconds_on(CLOCK_THREAD_CPUTIME_ID);
    if (argc > 3)
        watch_for_pauses(workload, steps - warm_up);
    else
        for (long step = warm_up; step < steps; step++)
            workload->step(step);
    double seconds = MPI_Wtime() - start, own = seconds_on(CLOCK_THREAD_CPUTIME_ID) - own_start;

    if (rank == 0)
        printf("ns=%.2f own_ns=%.2f calls=%ld peak_resident_bytes=%ld\n", seconds * 1e9 / (steps - warm_up),
               own * 1e9 / (steps - warm_up),
               steps * workload->calls_per_step * size, peak_resident_bytes());
    MPI_Finalize();
}
