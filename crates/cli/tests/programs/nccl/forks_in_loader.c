// Forks while another thread is inside the dynamic loader, and makes traced calls in the child.
// That thread is walking the list of modules or, given a library, is in the middle of loading it.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/wait.h>

#include "common.h"

static sem_t is_inside, may_leave;

static int stay(struct dl_phdr_info *module, size_t size, void *unused) {
    sem_post(&is_inside);
    sem_wait(&may_leave);
    return 1;
}

static void *enter_loader(void *library) {
    if (library)
        dlopen(library, RTLD_NOW);
    else
        dl_iterate_phdr(stay, NULL);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_create(&thread, NULL, enter_loader, argv[1]);
    // The library needs another, which is this pipe.
    int pipe = argv[1] ? open("pipe.so", O_WRONLY) : sem_wait(&is_inside);
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        assert(dlsym(RTLD_DEFAULT, "ncclAllReduce") && !dlsym(RTLD_DEFAULT, "MPI_Send"));
        ncclComm_t comm = join(1, 0);
        MOVES(4, 4, ncclAllReduce(out, in, 1, ncclFloat32, ncclSum, comm, STREAM));
        OK(CALL(ncclCommDestroy(comm)));
        _exit(0);
    }
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
    argv[1] ? close(pipe) : sem_post(&may_leave);
    pthread_join(thread, NULL);
}
