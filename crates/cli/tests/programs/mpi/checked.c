// A program in which valgrind and the sanitizers find nothing, apart from MPI's own start and end.
// With an argument it has the one fault that each of them is for.

#include <pthread.h>
#include <rankscope.h>

#include "common.h"

void __lsan_disable(void) __attribute__((weak));
void __lsan_enable(void) __attribute__((weak));

static int is_faulty, unguarded;

static void *annotate(void *name) {
    for (int i = 0; i < 100; i++) {
        rankscope_push(i % 2 ? name : "shared");
        rankscope_pop();
    }
    if (is_faulty)
        unguarded++;
    return NULL;
}

static void exchange(void) {
    // MPI leaves parts of these undefined.
    MPI_Status *statuses = malloc(2 * sizeof *statuses);
    MPI_Request requests[2];
    TAKES(4, MPI_Irecv(in, 1, MPI_INT, 0, 0, WORLD, &requests[0]));
    SENDS(0, 4, MPI_Isend(out, 1, MPI_INT, 0, 0, WORLD, &requests[1]));
    CALL(MPI_Waitall(2, requests, statuses));
    if (!is_faulty)
        free(statuses);
}

int main(int argc, char **argv) {
    is_faulty = argc > 1;
    if (__lsan_disable)
        __lsan_disable();
    CALL(MPI_Init(&argc, &argv));
    if (__lsan_enable)
        __lsan_enable();
    for (int round = 0; round < 4; round++) {
        pthread_t threads[2];
        pthread_create(&threads[0], NULL, annotate, "first");
        pthread_create(&threads[1], NULL, annotate, "second");
        exchange();
        usleep(300000);
        pthread_join(threads[0], NULL);
        pthread_join(threads[1], NULL);
    }
    CALL(MPI_Finalize());
}
