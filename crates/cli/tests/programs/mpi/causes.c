// causes FAULT RANK MILLISECONDS: in each step, that rank loses about so much time to the fault.
//
// All ranks compute a little, and then sleep, so that many fit on few cores. With the fault `busy`
// they only compute, for a launcher that makes them share a core. Build with -fopenmp.

#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <mpi.h>
#include <omp.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline, noclone))
#define PLAIN __attribute__((no_instrument_function))

enum { STEPS = 24, MIB = 1 << 20 };

static volatile double sink;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_spinlock_t spinlock;
static sem_t asked, taken;
static int milliseconds;

PLAIN static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return 1e3 * time.tv_sec + 1e-6 * time.tv_nsec;
}

APART static void add(int number) { sink += number; }

APART static void spin(double time) {
    for (double start = now(CLOCK_THREAD_CPUTIME_ID); now(CLOCK_THREAD_CPUTIME_ID) - start < time;)
        for (int number = 0; number < 10000; number++)
            add(number);
}

APART static void extra_work(void) { spin(milliseconds), sink = 0; }

APART static void take_a_nap(void) { usleep(1000 * milliseconds), sink = 0; }

APART static void write_dump(void) {
    static char block[MIB];
    int file = open("dump.bin", O_WRONLY | O_CREAT, 0644);
    for (double start = now(CLOCK_MONOTONIC); now(CLOCK_MONOTONIC) - start < milliseconds;)
        assert(pwrite(file, block, MIB, 0) == MIB && fsync(file) == 0);
    close(file);
}

APART static void touch_fresh_pages(void) {
    for (double start = now(CLOCK_MONOTONIC); now(CLOCK_MONOTONIC) - start < milliseconds;) {
        char *pages = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (int at = 0; at < MIB; at += 4096)
            pages[at] = 1;
        munmap(pages, MIB);
    }
}

static void *hold_the_lock(void *nothing) {
    while (sem_wait(&asked) == 0) {
        pthread_mutex_lock(&mutex), pthread_spin_lock(&spinlock);
        sem_post(&taken);
        usleep(1000 * milliseconds);
        pthread_spin_unlock(&spinlock), pthread_mutex_unlock(&mutex);
    }
    return nothing;
}

APART static void update_table(void) {
    sem_post(&asked);
    sem_wait(&taken);
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
    sink = 0;
}

APART static void update_counter(void) {
    sem_post(&asked);
    sem_wait(&taken);
    pthread_spin_lock(&spinlock);
    pthread_spin_unlock(&spinlock);
    sink = 0;
}

// One of two ranks is slow, and the other waits for it on a pipe.
APART static void hand_over(int is_slow) {
    static int pipe;
    char token = 0;
    if (!pipe)
        mkfifo("tokens", 0600), pipe = open("tokens", O_RDWR);
    if (is_slow)
        take_a_nap();
    assert((is_slow ? write(pipe, &token, 1) : read(pipe, &token, 1)) == 1);
}

// The last thread has the extra work, and a barrier in the middle of it.
APART static void threaded_loop(int extra) {
#pragma omp parallel num_threads(3)
    for (int half = 0; half < 2; half++) {
        usleep(2000 + (omp_get_thread_num() == 2 ? 500 * extra : 0));
#pragma omp barrier
    }
}

APART static void threaded_tasks(void) {
#pragma omp parallel num_threads(3)
#pragma omp single
    for (int task = 0; task < 6; task++)
#pragma omp task
        usleep(5000);
}

// A message from rank 0 comes in the middle of this work, which polls for it until then.
APART static void overlap(int rank) {
    int found = rank == 0, size;
    MPI_Request request;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank != 0)
        MPI_Irecv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
    for (int part = 0; part < milliseconds; part++) {
        spin(1);
        for (int other = 1; rank == 0 && part == milliseconds / 2 && other < size; other++)
            MPI_Send(NULL, 0, MPI_INT, other, 0, MPI_COMM_WORLD);
        if (!found)
            MPI_Test(&request, &found, MPI_STATUS_IGNORE);
    }
    if (!found)
        MPI_Wait(&request, MPI_STATUS_IGNORE);
}

APART static void checkpoint(int rank) {
    static char block[4 * MIB];
    MPI_File file;
    MPI_File_open(MPI_COMM_WORLD, "state.bin", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, (MPI_Offset)rank * sizeof block, block, sizeof block, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_sync(file);
    MPI_File_close(&file);
}

APART static void global_sum(void) {
    double value = 1;
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    sink = value;
}

// Both of two ranks work. The slower then sends and receives, and the other does the reverse.
APART static void exchange(int rank, int is_slow) {
    spin(is_slow ? 3 * milliseconds : milliseconds);
    if (is_slow)
        MPI_Send(NULL, 0, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD);
    MPI_Recv(NULL, 0, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (!is_slow)
        MPI_Send(NULL, 0, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD);
}

APART static void density(const char *fault) {
    if (!strcmp(fault, "busy"))
        spin(milliseconds);
    else if (strcmp(fault, "mpi-io"))
        spin(0.5), usleep(4000);
    global_sum(), sink = 0;
}

APART static void forces(const char *fault, int rank, int has_it) {
    if (!strcmp(fault, "threads"))
        threaded_loop(has_it ? milliseconds : 0);
    else if (!strcmp(fault, "tasks"))
        threaded_tasks();
    else if (!strcmp(fault, "overlap"))
        overlap(rank);
    else if (!strcmp(fault, "mpi-io"))
        checkpoint(rank);
    else if (has_it && !strcmp(fault, "work"))
        extra_work();
    else if (has_it && !strcmp(fault, "fsync"))
        write_dump();
    else if (has_it && !strcmp(fault, "faults"))
        touch_fresh_pages();
    else if (has_it && !strcmp(fault, "sleep"))
        take_a_nap();
    else if (has_it && !strcmp(fault, "lock"))
        update_table();
    else if (has_it && !strcmp(fault, "spinlock"))
        update_counter();
    else if (!strcmp(fault, "pipe"))
        hand_over(has_it);
    else if (!strcmp(fault, "exchange"))
        exchange(rank, has_it);
    global_sum(), sink = 0;
}

int main(int argc, char **argv) {
    int rank, provided;
    pthread_t holder;
    if (!strcmp(argv[1], "rendezvous"))
        poll(NULL, 0, 1500), argv[1] = "sleep";
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    milliseconds = atoi(argv[3]);
    sem_init(&asked, 0, 0), sem_init(&taken, 0, 0), pthread_spin_init(&spinlock, 0);
    pthread_create(&holder, NULL, hold_the_lock, NULL);
    for (int step = 0; step < STEPS; step++) {
        density(argv[1]);
        forces(argv[1], rank, rank == atoi(argv[2]));
    }
    MPI_Finalize();
}
