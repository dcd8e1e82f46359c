// Makes the process's first calls, of every kind, on a thread that can bear little. The argument
// says in which way. Link it with -z now: the loader's lazy binding takes kilobytes of stack.

#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <fenv.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <rankscope.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "stand_in.h"

enum { PAGE = 4096, NAMES = 3000, CALLS = 200000 };

// It takes room from every thread's stack, ours too.
#ifdef HUGE_TLS
__thread char huge[8 << 20];
#endif

static atomic_int is_done;

// None of this is a cancellation point.
static void work(void) {
    ncclUniqueId id;
    ncclComm_t comm, part;
    assert(ncclGetUniqueId(&id) == ncclSuccess);
    assert(ncclCommInitRank(&comm, 1, id, 0) == ncclSuccess);
    assert(ncclCommSplit(comm, 0, 0, &part, NULL) == ncclSuccess);
    // More than the lane for definitions holds.
    for (int i = 0; i < NAMES; i++) {
        char name[] = "a region whose name is long, and ends in ...";
        for (int digit = 0, rest = i; digit < 3; digit++, rest /= 26)
            name[sizeof name - 2 - digit] = 'a' + rest % 26;
        rankscope_push(name);
        rankscope_pop();
    }
    rankscope_counter("residual", NAN);
    rankscope_counter("residual", NAN);
    rankscope_counter("energy", DBL_MAX);
    rankscope_counter("energy", DBL_MAX);
    rankscope_pause();
    rankscope_resume();
    rankscope_step();
    // More than the thread's lane holds.
    for (int i = 0; i < CALLS; i++)
        assert(ncclAllReduce(NULL, NULL, i, ncclFloat32, ncclSum, comm, STREAM) == ncclSuccess);
    assert(ncclCommDestroy(part) == ncclSuccess && ncclCommDestroy(comm) == ncclSuccess);
    is_done = 1;
}

static void *work_on_thread(void *unused) {
    work();
    return NULL;
}

static void small_thread(void) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    assert(pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN) == 0);
    assert(pthread_create(&thread, &attributes, work_on_thread, NULL) == 0);
    pthread_join(thread, NULL);
}

static void small_context(void) {
    enum { GUARD = 64 * PAGE, SIZE = 2 * PAGE };
    char *pages = mmap(NULL, GUARD + SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(mprotect(pages + GUARD, SIZE, PROT_READ | PROT_WRITE) == 0);
    static ucontext_t outside, inside;
    getcontext(&inside);
    inside.uc_stack = (stack_t){.ss_sp = pages + GUARD, .ss_size = SIZE};
    inside.uc_link = &outside;
    makecontext(&inside, work, 0);
    swapcontext(&outside, &inside);
}

static void *work_while_cancelled(void *unused) {
    pthread_cancel(pthread_self());
    work();
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    pthread_testcancel();
    return NULL;
}

static void cancelled(void) {
    pthread_t thread;
    void *result;
    int status;
    pthread_create(&thread, NULL, work_while_cancelled, NULL);
    pthread_join(thread, &result);
    assert(result == PTHREAD_CANCELED && wait(&status) > 0 && status == 0);
}

static void traps(void) {
    feclearexcept(FE_ALL_EXCEPT);
    fesetround(FE_UPWARD);
    feenableexcept(FE_ALL_EXCEPT);
    work();
    // Long enough for the samplers to have their turn.
    usleep(1100000);
    assert(fetestexcept(FE_ALL_EXCEPT) == 0 && fegetexcept() == FE_ALL_EXCEPT);
    assert(__builtin_ia32_stmxcsr() == 0x4100 && fegetround() == FE_UPWARD);
}

int main(int argc, char **argv) {
    void (*way)(void) = strcmp(argv[1], "small_thread") == 0    ? small_thread
                        : strcmp(argv[1], "small_context") == 0 ? small_context
                        : strcmp(argv[1], "cancelled") == 0     ? cancelled
                        : strcmp(argv[1], "traps") == 0         ? traps
                                                                : work;
    way();
    assert(is_done);
}
