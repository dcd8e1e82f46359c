// Hangs in the way that its argument names, on four ranks, after a few healthy steps.

#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define IS(name) (strcmp(argv[1], name) == 0)

static int me, out[1 << 18], in[1 << 18];
static MPI_Comm other;

// The child holds the launcher's pipes for a moment. On a busy machine, the launcher could otherwise
// kill the others before the exit monitor has run, and deaths that are found together have no
// order.
static void be_shot(void) {
    if (fork() == 0)
        _exit(usleep(500000));
    raise(SIGKILL);
}

// The child goes on as the rank, and its parent is slow to collect its status.
static void get_a_slow_parent(void) {
    siginfo_t info;
    pid_t child = fork();
    if (child != 0)
        waitid(P_PID, child, &info, WEXITED | WNOWAIT), sleep(1), _exit(0);
}

static void stay_away(void) {
    for (;;)
        pause();
}

static void abort_the_job(int number) { MPI_Abort(WORLD, 9); }

// Only rank 0 loses its patience.
static void test_and_give_up(void) {
    int done;
    MPI_Request request;
    MPI_Ibarrier(WORLD, &request);
    for (double end = MPI_Wtime() + 6; me != 0 || MPI_Wtime() < end; usleep(10000))
        MPI_Test(&request, &done, IGNORE);
    MPI_Abort(WORLD, 2);
}

static void receive(int from) { MPI_Recv(in, 1, MPI_INT, from, 7, WORLD, IGNORE); }
static void sum(MPI_Comm comm) { MPI_Allreduce(out, in, 1, MPI_INT, MPI_SUM, comm); }
static void never_combine(void *a, void *b, int *count, MPI_Datatype *type) { stay_away(); }

static void *chatter(void *unused) {
    for (int word;; usleep(5000))
        MPI_Sendrecv_replace(&word, 1, MPI_INT, me ^ 1, 0, me ^ 1, 0, other, IGNORE);
}

static void *listen_to_all(void *unused) {
    int word;
    MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, other, IGNORE);
    return NULL;
}

static void exchange_halos(void) {
    MPI_Request requests[4];
    MPI_Status statuses[4];
    for (int side = 0; side < 2; side++) {
        int peer = side ? me + 1 : me - 1;
        peer = peer < 0 || peer > 3 ? MPI_PROC_NULL : peer;
        MPI_Irecv(in + side, 1, MPI_INT, peer, 1, WORLD, &requests[side]);
        MPI_Isend(out, 1, MPI_INT, peer, 1, WORLD, &requests[2 + side]);
    }
    MPI_Waitall(4, requests, statuses);
}

int main(int argc, char **argv) {
    int provided, done = 0;
    pthread_t thread;
    MPI_Request requests[40];
    if (IS("slow_parent"))
        get_a_slow_parent();
    MPI_Init_thread(&argc, &argv, strstr(argv[1], "thread") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(WORLD, &me);
    MPI_Comm_dup(WORLD, &other);
    if (IS("listening_thread"))
        pthread_create(&thread, NULL, listen_to_all, NULL), usleep(100000);
    for (int step = 0; step < 3; step++)
        MPI_Bcast(out, 1, MPI_INT, 0, WORLD), sum(WORLD);

    if (IS("absent") || IS("listening_thread")) {
        me == 2 ? stay_away() : sum(WORLD);
    } else if (IS("most_absent")) {
        me != 1 ? stay_away() : sum(WORLD);
    } else if (IS("chain")) {
        me == 3 ? stay_away() : me == 2 ? receive(3) : sum(WORLD);
    } else if (IS("halo")) {
        for (int step = 0;; step++)
            me == 3 && step == 2 ? stay_away() : exchange_halos();
    } else if (IS("finalized")) {
        if (me != 2)
            sum(WORLD);
    } else if (IS("fence")) {
        MPI_Win window;
        MPI_Win_create(in, 4, 4, MPI_INFO_NULL, WORLD, &window);
        me == 1 ? stay_away() : (void)MPI_Win_fence(0, window);
        MPI_Win_free(&window);
    } else if (IS("file")) {
        MPI_File file;
        MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
        me == 1 ? stay_away() : (void)MPI_File_write_at_all(file, 4 * me, out, 1, MPI_INT, IGNORE);
        MPI_File_close(&file);
    } else if (IS("two_groups")) {
        MPI_Comm half, between;
        MPI_Comm_split(WORLD, me % 2, 0, &half);
        MPI_Intercomm_create(half, 0, WORLD, 1 - me % 2, 0, &between);
        me == 3 ? stay_away() : (void)MPI_Barrier(between);
#if MPI_VERSION >= 4
    } else if (IS("persistent")) {
        MPI_Allreduce_init(out, in, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, requests);
        for (int step = 0; me != 2 || step < 2; step++)
            MPI_Start(requests), MPI_Wait(requests, IGNORE);
        stay_away();
    } else if (IS("start_order")) {
        MPI_Request sum, barrier;
        MPI_Allreduce_init(out, in, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &sum);
        MPI_Barrier_init(WORLD, MPI_INFO_NULL, &barrier);
        for (int step = 0; me != 2 || step < 2; step++) {
            MPI_Start(me % 2 ? &sum : &barrier), MPI_Start(me % 2 ? &barrier : &sum);
            MPI_Wait(&sum, IGNORE), MPI_Wait(&barrier, IGNORE);
        }
        MPI_Request_free(&sum);
        MPI_Start(&barrier);
        stay_away();
#endif
    } else if (IS("receives")) {
        me < 2 ? receive(1 - me) : receive(0);
    } else if (IS("sends")) {
        MPI_Send(out, 1 << 18, MPI_INT, (me + 1) % 4, 0, WORLD);
    } else if (IS("opposite_order")) {
        MPI_Comm pair, again;
        MPI_Comm_split(WORLD, me / 2, 0, &pair);
        MPI_Comm_dup(pair, &again);
        sum(WORLD);
        sum(me == 3 ? again : pair), sum(me == 3 ? pair : again);
    } else if (IS("polling")) {
        if (me == 0)
            for (MPI_Irecv(in, 1, MPI_INT, 1, 0, WORLD, requests); !done; usleep(20000))
                MPI_Test(requests, &done, IGNORE);
        while (me == 1 && !done)
            MPI_Iprobe(0, 0, WORLD, &done, IGNORE);
    } else if (IS("spinning")) {
        for (MPI_Irecv(in, 1, MPI_INT, me ^ 1, 0, WORLD, requests); !done; me ? usleep(200) : 0)
            MPI_Test(requests, &done, IGNORE);
    } else if (IS("long_list")) {
        for (int at = 0; me == 0 && at < 40; at++)
            MPI_Irecv(in + at, 1, MPI_INT, 1 + at % 2, at, WORLD, &requests[at]);
        me == 0 ? (void)MPI_Waitany(40, requests, &done, IGNORE) : receive(0);
    } else if (IS("wildcard_knot")) {
        receive(me == 0 ? MPI_ANY_SOURCE : 0);
    } else if (IS("wildcard_way_out")) {
        me == 3 ? stay_away() : receive(me == 0 ? MPI_ANY_SOURCE : 0);
    } else if (IS("busy_thread")) {
        pthread_create(&thread, NULL, chatter, NULL);
        me < 2 ? receive(1 - me) : receive(0);
    } else if (IS("busy_pair")) {
        me < 2 ? receive(1 - me) : (void)chatter(NULL);
    } else if (IS("other_function")) {
        me == 0 ? (void)MPI_Bcast(out, 1, MPI_INT, 0, WORLD) : sum(WORLD);
    } else if (IS("other_root")) {
        MPI_Bcast(out, 1, MPI_INT, me == 0 ? 3 : 0, WORLD);
    } else if (IS("stalled")) {
        MPI_Op never;
        MPI_Op_create(never_combine, 1, &never);
        MPI_Allreduce(out, in, 1, MPI_INT, never, WORLD);
    } else if (IS("stopped")) {
        me == 2 ? (void)raise(SIGSTOP) : sum(WORLD);
    } else if (IS("healthy")) {
        for (;; usleep(1000))
            sum(WORLD);
    } else if (IS("patient")) {
        me < 2 ? receive(2) : (void)chatter(NULL);
    } else if (IS("crash")) {
        me == 2 ? (void)raise(SIGSEGV) : sum(WORLD);
    } else if (IS("abort")) {
        me == 2 ? (void)MPI_Abort(WORLD, 5) : sum(WORLD);
    } else if (IS("give_up")) {
        me == 2 ? stay_away() : test_and_give_up();
    } else if (IS("alarm") || IS("alarm_handler")) {
        signal(SIGALRM, IS("alarm") ? SIG_DFL : abort_the_job);
        alarm(me == 0 ? 6 : 0);
        me == 2 ? stay_away() : sum(WORLD);
    } else if (IS("exit")) {
        me == 2 ? exit(0) : sum(WORLD);
    } else if (IS("shot")) {
        me == 2 ? be_shot() : sum(WORLD);
    }
    MPI_Finalize();
    if (IS("slow_parent"))
        _exit(0);
    if (IS("exec_at_the_end") && me == 2)
        execl("/bin/sh", "sh", "-c", "sleep 1; exit 6", NULL);
}
