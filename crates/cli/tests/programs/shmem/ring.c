// OpenSHMEM on four PEs. The argument says what is planted in it.

#include <shmem.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define IS(name) (strcmp(argv[1], name) == 0)

static long flag, lock, syncs[3][SHMEM_SYNC_SIZE];
static double input[8], output[8], work[SHMEM_REDUCE_MIN_WRKDATA_SIZE + 8];

int main(int argc, char **argv) {
    for (int word = 0; word < 3 * SHMEM_SYNC_SIZE; word++)
        syncs[word / SHMEM_SYNC_SIZE][word % SHMEM_SYNC_SIZE] = SHMEM_SYNC_VALUE;
    shmem_init();
    const int me = shmem_my_pe(), next = (me + 1) % 4;
    long *heap = shmem_calloc(256, sizeof *heap);

    for (long step = 1; step <= 10; step++) {
        usleep(me == 2 && strncmp(argv[1], "late", 4) == 0 ? 100000 : 5000);
        while (me == 2 && step == 4 && strncmp(argv[1], "absent", 6) == 0)
            pause();

        if (IS("late at a flag") || IS("absent at a flag")) {
            // PE 2 releases the others, on the heap and in a global variable. They write to each other too.
            for (int pe = 0; me == 2 && pe < 4; pe++)
                shmem_long_p(pe % 2 ? &flag : heap, step, pe);
            shmem_long_atomic_inc(heap + 1, next);
            shmem_long_wait_until(me % 2 ? &flag : heap, SHMEM_CMP_GE, step);
        } else if (IS("absent at a poll")) {
            for (int pe = 0; me == 2 && pe < 4; pe++)
                shmem_long_p(&flag, step, pe);
            while (!shmem_long_test(&flag, SHMEM_CMP_GE, step)) {}
        } else if (IS("flags in a circle")) {
            shmem_long_wait_until(&flag, SHMEM_CMP_GE, step);
            shmem_long_p(&flag, step, next);
        } else if (IS("all calls")) {
            shmem_long_put(heap + 100, heap, 5, next);
            shmem_getmem(output, heap, 24, next);
            shmem_long_atomic_fetch_add(heap + 1, 1, 0);
            shmem_set_lock(&lock);
            shmem_clear_lock(&lock);
            shmem_double_sum_to_all(output, input, 3, 0, 0, 4, work, syncs[0]);
            shmem_broadcast64(heap + 8, heap, 2, 1, me % 2, 1, 2, syncs[1]);
            shmem_fcollect32(heap + 16, heap, 6, 0, 0, 4, syncs[2]);
            shmem_barrier_all();
        } else {
            shmem_barrier_all();
        }
    }
    shmem_finalize();
}
