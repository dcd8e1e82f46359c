// Hangs whose cause is not where the ranks wait, on four ranks. Tests find lines by their comments.

#include <fcntl.h>
#include <mpi.h>
#include <poll.h>
#include <pthread.h>
#include <rankscope.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define IS(name) (strcmp(argv[1], name) == 0)
#define NOINLINE __attribute__((noinline))

enum { TASK = 1, RESULT, STOP };

static int me, out[1 << 18], in[1 << 18];
static MPI_Comm other;
static MPI_Win window;
static volatile int sums, is_ready;

static NOINLINE void sum_all(void) {
    MPI_Allreduce(out, in, 1, MPI_INT, MPI_SUM, WORLD);
    sums++;
}

// Rank 0 has a call of its own in every step.
static NOINLINE void print_total(void) {
    if (me == 0)
        MPI_Reduce(MPI_IN_PLACE, in, 1, MPI_INT, MPI_SUM, 0, other);
    else
        MPI_Reduce(out, NULL, 1, MPI_INT, MPI_SUM, 0, other);
    sums++;
}

// They differ, so that the optimiser does not fold them into one.
static NOINLINE void norm(void) { sum_all(), sums++; }
static NOINLINE void energy(void) { sum_all(), sums += 2; }
static NOINLINE void rebalance(void) { sum_all(), sums += 3; }

static void solve(void (*extra)(void)) {
    for (int step = 0; step < 150; step++) {
        if (step == 20 && me == 2)
            extra(); // the extra call
        norm(); // the usual call
        energy();
    }
}

static void lock_rank_0(void) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window); // the lock
    MPI_Put(out, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
    MPI_Win_flush(0, window);
}

// Worker 1 is told to stop, worker 2 leaves with its task, and worker 3 waits for its next.
static void pool(void) {
    MPI_Status status;
    if (me == 0) {
        for (int round = 0; round < 3; round++) {
            for (int worker = 1; worker < 4; worker++)
                MPI_Send(&round, 1, MPI_INT, worker, round == 2 && worker == 1 ? STOP : TASK, WORLD);
            for (int results = 0; results < (round == 2 ? 2 : 3); results++)
                MPI_Recv(in, 1, MPI_INT, MPI_ANY_SOURCE, RESULT, WORLD, IGNORE);
        }
    }
    while (me != 0) {
        MPI_Recv(in, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD, &status);
        if (status.MPI_TAG == STOP || (me == 2 && *in == 2))
            return;
        MPI_Send(out, 1, MPI_INT, 0, RESULT, WORLD);
    }
}

static void *negotiate(void *unused) {
    for (;;) {
        int are_ready = is_ready;
        usleep(2000);
        MPI_Allreduce(MPI_IN_PLACE, &are_ready, 1, MPI_INT, MPI_MIN, other);
        if (are_ready) {
            MPI_Allreduce(out, in, 1024, MPI_INT, MPI_SUM, other);
            is_ready = 0;
        }
    }
}

static void train(int steps) {
    pthread_t thread;
    pthread_create(&thread, NULL, negotiate, NULL);
    for (int step = 0; step != steps || me != 0; step++)
        for (is_ready = 1; is_ready;)
            usleep(1000);
    pause();
}

static void spin_on_flag(int places) {
    MPI_Win_lock_all(0, window);
    for (int flag = 0, place = 0; !flag; place = (place + 1) % places) {
        MPI_Get(&flag, 1, MPI_INT, 0, place, 1, MPI_INT, window); // the spin
        MPI_Win_flush(0, window);
    }
}

static void take_tasks(void) {
    MPI_Win_lock_all(0, window);
    for (int one = 1, task;; usleep(1000)) {
        MPI_Fetch_and_op(&one, &task, MPI_INT, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
    }
}

static NOINLINE void next_request(void) {
    if (me == 0)
        pause();
    MPI_Bcast(in, 1, MPI_INT, 0, WORLD); // the idle wait
}

static NOINLINE void read_mesh(void) {
    mkfifo("mesh", 0600);
    read(open("mesh", O_RDWR), in, 1); // the read
}

static void *watch_input(void *unused) {
    poll(NULL, 0, -1); // the second thread
    return NULL;
}

int main(int argc, char **argv) {
    int provided, *base, ones[] = {1, 1, 1, 1}, places[] = {0, 2, 4, 6};
    pthread_t thread;
    MPI_Init_thread(&argc, &argv, strstr(argv[1], "thread") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(WORLD, &me);
    MPI_Comm_dup(WORLD, &other); // the copy
    MPI_Win_allocate(4096, sizeof *base, MPI_INFO_NULL, WORLD, &base, &window);
    memset(base, 0, 4096);
    MPI_Barrier(WORLD);

    if (IS("extra_sum") || IS("extra_norm"))
        solve(IS("extra_sum") ? rebalance : norm);
    if (IS("extra_norm"))
        pause();
    if (IS("odd_one")) {
        for (int step = 0; step < 30; step++)
            print_total();
        if (me == 1)
            MPI_Barrier(other); // the odd call
    }
    if (IS("held_lock") || IS("absent_holder")) {
        if (me == 2)
            lock_rank_0();
        MPI_Barrier(WORLD);
        if (me == 1)
            lock_rank_0();
        if (me == 2 && IS("absent_holder"))
            pause();
        MPI_Barrier(WORLD);
    }
    if (IS("pool"))
        pool();
    for (int tag = 0; IS("many_tags") && tag < 9000; tag++) {
        if (me == 0)
            MPI_Send(out, 1, MPI_INT, 1, tag == 8999 ? 77777 : tag, WORLD); // the wrong tag
        if (me == 1)
            MPI_Recv(in, 1, MPI_INT, 0, tag, WORLD, IGNORE);
    }
    if (IS("named") || IS("unnamed")) {
        if (IS("named"))
            MPI_Comm_set_name(other, "ocean");
        if (me == 3)
            MPI_Send(out, 1, MPI_INT, 1, 7, other);
        if (me == 1)
            MPI_Recv(in, 1, MPI_INT, 3, 7, WORLD, IGNORE);
    }
    if (IS("gatherv")) {
        MPI_Gatherv(out, me == 3 ? 0 : 1, MPI_INT, in, ones, places, MPI_INT, 1, WORLD);
        MPI_Barrier(WORLD);
    }
    if (IS("large_sends") && me < 2)
        MPI_Send(out, 1 << 18, MPI_INT, 1 - me, 0, WORLD);
    if (IS("negotiating_threads") || IS("working_threads"))
        train(IS("working_threads") ? -1 : 5);
    if (IS("flag") || IS("table") || IS("task_counter")) {
        if (me == 2 && IS("task_counter"))
            take_tasks();
        if (me == 2)
            spin_on_flag(IS("flag") ? 1 : 1000);
        MPI_Barrier(WORLD);
    }
    if (IS("idle_region"))
        rankscope_push_idle();
    if (IS("server") || IS("idle_region") || (IS("server_gone") && me != 0))
        next_request();
    if (IS("reading")) {
        for (int step = 0; step < 4; step++)
            rankscope_step(), sum_all();
        if (me == 3)
            pthread_create(&thread, NULL, watch_input, NULL), read_mesh();
        sum_all();
    }
    MPI_Finalize();
}
