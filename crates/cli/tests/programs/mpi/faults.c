// Things that go wrong around a job, one for each argument. On 2 ranks, in the recording's parent.

#define _GNU_SOURCE
#include <link.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "common.h"

#define NULL_SEND MPI_Send(out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD)

// Several times what a lane holds.
static void work(void) { REPEAT(100000, MPI_Send(out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD)); }

static void *one_call(void *crowd) {
    CALL(NULL_SEND);
    if (crowd)
        pthread_barrier_wait(crowd);
    return NULL;
}

static void run_threads(int count, void *(*body)(void *), void *argument) {
    static pthread_t threads[1000];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 17);
    for (int i = 0; i < count; i++)
        assert(pthread_create(&threads[i], &small, body, argument) == 0);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static void on_threads(int count, pthread_barrier_t *crowd) { run_threads(count, one_call, crowd); }

static void once(const char *command) {
    CALL(MPI_Barrier(WORLD));
    assert(me != 0 || system(command) == 0);
    CALL(MPI_Barrier(WORLD));
}

static void limit(int resource, rlim_t most) {
    struct rlimit limit;
    getrlimit(resource, &limit);
    limit.rlim_cur = most;
    assert(setrlimit(resource, &limit) == 0);
}

static void deleted(void) {
    // A rank may begin a file after rm has listed the folder.
    once("rm -r recording || rm -r recording || rm -r recording");
    on_threads(1, NULL);
}

static void logs_deleted(void) {
    once("while rm recording/*.log 2> /dev/null; do :; done");
    work();
}

static void disk_fills(void) {
    once("cat /dev/zero > disk/ballast 2> /dev/null; true");
    // The log's last page still has room, and the thread's call must not get into it.
    work();
    on_threads(1, NULL);
}

static void disk_fills_for_a_while(void) {
    disk_fills();
    work();
    once("rm disk/ballast");
    sleep(2);
}

static void read_only(void) {
    once("chmod a-w recording");
    on_threads(1, NULL);
}

// See stall.c.
static void stalls(void) {
    once("touch stalled");
    work();
    once(getenv("STALL_ENDS"));
}

static void file_size(void) {
    limit(RLIMIT_FSIZE, 40000);
    on_threads(1, NULL);
}

static void no_descriptors(void) {
    limit(RLIMIT_NOFILE, 100);
    int first = dup(ledger), last = first;
    for (int next; (next = dup(ledger)) >= 0;)
        last = next;
    on_threads(1, NULL);
    work();
    limit(RLIMIT_NOFILE, last + 100);
}

// Takes every last page, and makes calls from new places meanwhile.
static void no_memory(void) {
    note_calls("MPI_Waitall", __FILE__, __LINE__ + 9, 1, 0, 0);
    note_calls("MPI_Send", __FILE__, __LINE__ + 10, 100000, 0, 0);
    static MPI_Request requests[3000];
    for (int i = 0; i < 3000; i++)
        requests[i] = MPI_REQUEST_NULL;
    limit(RLIMIT_AS, 4096);
    void **held = NULL;
    for (void **next; (next = malloc(16)); held = next)
        *next = held;
    MPI_Waitall(3000, requests, IGNORE_ALL);
    for (int i = 0; i < 100000; i++)
        NULL_SEND;
    limit(RLIMIT_AS, RLIM_INFINITY);
}

static void address_space(void) {
    long pages;
    assert(fscanf(fopen("/proc/self/statm", "r"), "%ld", &pages) == 1);
    if (me == 0)
        printf("%ld\n", pages * 4096);
}

static void changes_folder(void) {
    assert(chdir("/") == 0);
    on_threads(1, NULL);
}

static void short_threads(void) {
    for (int round = 0; round < 2000; round++)
        on_threads(5, NULL);
    pthread_barrier_t crowd;
    pthread_barrier_init(&crowd, NULL, 500);
    on_threads(500, &crowd);
}

static void *poll_and_send(void *unused) {
    int found;
    REPEAT(30000, MPI_Iprobe(me, 0, WORLD, &found, IGNORE));
    REPEAT(30000, MPI_Send(out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD));
    return NULL;
}

static void busy_threads(void) { run_threads(16, poll_and_send, NULL); }

static void *send_with_the_crowd(void *crowd) {
    pthread_barrier_wait(crowd);
    REPEAT(2000, MPI_Send(out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD));
    pthread_barrier_wait(crowd);
    return NULL;
}

// Each fills its lane several times. The job is given one core.
static void busy_crowd(void) {
    pthread_barrier_t crowd;
    pthread_barrier_init(&crowd, NULL, 1000);
    if (me == 0)
        run_threads(1000, send_with_the_crowd, &crowd);
}

static atomic_int is_forking = 1;

static void *keep_busy(void *unused) {
    while (is_forking)
        on_threads(1, NULL);
    return NULL;
}

static int look_no_further(struct dl_phdr_info *module, size_t size, void *unused) { return 1; }

static void forks(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, keep_busy, NULL);
    for (int round = 0, status; round < 100; round++) {
        pid_t child = fork();
        // It hangs if the fork came while the recorder held the loader's lock.
        if (child == 0)
            dl_iterate_phdr(look_no_further, NULL);
        if (child == 0 && round % 10 == 0)
            NULL_SEND;
        if (child == 0)
            _exit(round % 4 == 0 ? execlp("true", "true", NULL) : 0);
        assert(waitpid(child, &status, 0) == child && status == 0);
    }
    is_forking = 0;
    pthread_join(thread, NULL);
}

static jmp_buf out_of_handler;

static void call_and_jump(MPI_Comm *comm, int *error, ...) {
    CALL(NULL_SEND);
    longjmp(out_of_handler, 1);
}

static void jumps(void) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(call_and_jump, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    // More than calls may nest.
    for (volatile int round = 0; round < 40; round++)
        if (!setjmp(out_of_handler))
            assert(!CALL(MPI_Barrier(MPI_COMM_NULL)) && 0);
}

static void finish(void) {
    int sum = me + 1;
    work();
    MOVES(4, 4, MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD));
    assert(sum == 3);
    CALL(MPI_Finalize());
}

static void exit_handler(void) {
    atexit(finish);
    exit(0);
}

static const struct {
    const char *name;
    void (*happen)(void);
} faults[] = {
#define FAULT(name) {#name, name}
    FAULT(deleted),        FAULT(disk_fills),    FAULT(disk_fills_for_a_while), FAULT(read_only),
    FAULT(stalls),         FAULT(file_size),     FAULT(no_descriptors),         FAULT(no_memory),
    FAULT(address_space),  FAULT(changes_folder), FAULT(short_threads),         FAULT(forks),
    FAULT(jumps),          FAULT(exit_handler),  FAULT(busy_threads),          FAULT(work),
    FAULT(logs_deleted),   FAULT(busy_crowd),
};

int main(int argc, char **argv) {
    int provided, fault = 0;
    while (strcmp(faults[fault].name, argv[1]) != 0)
        fault++;
    // MPICH's lock would stay held after a jump.
    int level = faults[fault].happen == jumps ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE;
    CALL(MPI_Init_thread(&argc, &argv, level, &provided));
    work();
    faults[fault].happen();
    finish();
}
