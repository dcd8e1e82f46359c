// Lets more ranks than there are cores keep time. Link with -rdynamic -ldl, and define _GNU_SOURCE.

#include <dlfcn.h>
#include <time.h>

enum { NAP = 200000, MILLISECOND = 1000000, SECOND = 1000 * MILLISECOND };

static void sleep_for(long ns) { nanosleep(&(struct timespec){ns / SECOND, ns % SECOND}, NULL); }

// Set while the program polls between pieces of its work, where a nap would hold that up.
static int stays_awake;

static void nap(void) {
    if (!stays_awake)
        sleep_for(NAP);
}

// Ranks that spin take the cores from those that have woken, and would make those late too. So an
// idle MPI naps: Open MPI where it would yield, and MPICH, which never does, where it polls UCX.
int sched_yield(void) {
    nap();
    return 0;
}

unsigned ucp_worker_progress(void *worker) {
    static unsigned (*real)(void *), idle;
    if (!real)
        real = dlsym(RTLD_NEXT, "ucp_worker_progress");
    unsigned progress = real(worker);
    if (!progress && ++idle % 64 == 0)
        nap();
    return progress;
}
