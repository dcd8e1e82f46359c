// Two healthy ranks that can look stuck. They go on until there is a file named go.
// Usage: busy threads|named_threads|silent_threads|sleeping_threads|ticking_threads|probes|tight_probes|slow_probes|tests|steps

#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "common.h"

static MPI_Comm work;

static int is_over(void) { return access("go", F_OK) == 0; }

static void agree_on_the_end(void) {
    for (int all = 0, own; !all; usleep(20000)) {
        own = is_over();
        MPI_Allreduce(&own, &all, 1, MPI_INT, MPI_LAND, work);
    }
}

static void *work_and_report(void *unused) {
    agree_on_the_end();
    MPI_Send(&me, 1, MPI_INT, 1 - me, 0, WORLD);
    return NULL;
}

static void compute(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 1000; clock() < end;)
        ;
}

static void *compute_and_report(void *unused) {
    while (!is_over())
        compute();
    MPI_Send(&me, 1, MPI_INT, 1 - me, 0, WORLD);
    return NULL;
}

static void wake(int number) {}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

// It falls asleep just after the recorder has saved its stack for the second time.
static void *sleep_and_report(void *unused) {
    for (double end = seconds() + 1.8; seconds() < end;)
        compute();
    sleep(1000);
    MPI_Send(&me, 1, MPI_INT, 1 - me, 0, WORLD);
    return NULL;
}

// The file ends the other thread's sleep.
static void *wake_at_the_end(void *sleeper) {
    signal(SIGUSR1, wake);
    while (!is_over())
        usleep(20000);
    pthread_kill(*(pthread_t *)sleeper, SIGUSR1);
    return NULL;
}

// It never sends, so with this thread the ranks are stuck indeed.
static void *tick(void *unused) {
    for (;;)
        usleep(100000);
}

int main(int argc, char **argv) {
    int level, word, found;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(WORLD, &me);
    MPI_Comm_dup(WORLD, &work);
    if (strstr(argv[1], "threads")) {
        pthread_t worker, waker;
        void *(*run)(void *) = strstr(argv[1], "silent")     ? compute_and_report
                               : strstr(argv[1], "sleeping") ? sleep_and_report
                               : strstr(argv[1], "ticking")  ? tick
                                                             : work_and_report;
        pthread_create(&worker, NULL, run, NULL);
        if (run == sleep_and_report)
            pthread_create(&waker, NULL, wake_at_the_end, &worker);
        MPI_Recv(&word, 1, MPI_INT, strchr(argv[1], '_') ? 1 - me : MPI_ANY_SOURCE, 0, WORLD, IGNORE);
        pthread_join(worker, NULL);
    } else if (strcmp(argv[1], "probes") == 0) {
        for (; !is_over(); usleep(50000))
            MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, IGNORE);
    } else if (strcmp(argv[1], "tight_probes") == 0) {
        while (!is_over())
            MPI_Iprobe(1 - me, 0, WORLD, &found, IGNORE);
    } else if (strcmp(argv[1], "slow_probes") == 0) {
        for (; me == 1 && !is_over(); usleep(100000))
            MPI_Iprobe(0, 9, WORLD, &found, IGNORE);
        me == 1 ? MPI_Send(&me, 1, MPI_INT, 0, 0, WORLD) : MPI_Recv(&word, 1, MPI_INT, 1, 0, WORLD, IGNORE);
    } else if (strcmp(argv[1], "tests") == 0) {
        MPI_Request stop;
        for (MPI_Irecv(&word, 1, MPI_INT, 1 - me, 0, WORLD, &stop); !is_over(); compute())
            MPI_Test(&stop, &found, IGNORE);
        MPI_Send(&me, 1, MPI_INT, 1 - me, 0, WORLD);
        MPI_Wait(&stop, IGNORE);
    } else {
        agree_on_the_end();
    }
    MPI_Finalize();
}
