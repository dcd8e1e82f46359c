// ThreadSanitizer lists the loaded modules for each report, and holds its own locks meanwhile.
// Here another thread keeps the recorder walking that list.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { RACES = 12 };

static volatile long unguarded[RACES];
static atomic_int is_done;

static void *look_up(void *unused) {
    while (!is_done)
        dlsym(RTLD_DEFAULT, "MPI_Send");
    return unused;
}

static void *add(void *variable) {
    ++*(volatile long *)variable;
    usleep(20000);
    return NULL;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    pthread_t looker, adder;
    pthread_create(&looker, NULL, look_up, NULL);
    for (int i = 0; i < RACES; i++) {
        // It makes the sanitizer's list stale.
        dlclose(dlopen("libm.so.6", RTLD_NOW));
        pthread_create(&adder, NULL, add, (void *)&unguarded[i]);
        add((void *)&unguarded[i]);
        pthread_join(adder, NULL);
    }
    is_done = 1;
    pthread_join(looker, NULL);
    MPI_Finalize();
}
