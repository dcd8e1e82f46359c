// Threads that all make near-free calls at once. Usage: threads THREADS CALLS_EACH

#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

static long calls;
static pthread_barrier_t together;

static void *send_nothing(void *unused) {
    pthread_barrier_wait(&together);
    for (long call = 0; call < calls; call++)
        MPI_Send(&call, 1, MPI_LONG, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
    pthread_barrier_wait(&together);
    return unused;
}

int main(int argc, char **argv) {
    int provided, count = atoi(argv[1]);
    calls = atol(argv[2]);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    pthread_barrier_init(&together, NULL, count);

    pthread_t threads[count];
    double start = MPI_Wtime();
    for (int thread = 0; thread < count; thread++)
        pthread_create(&threads[thread], NULL, send_nothing, NULL);
    for (int thread = 0; thread < count; thread++)
        pthread_join(threads[thread], NULL);
    double seconds = MPI_Wtime() - start;

    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("ns=%f peak_resident_bytes=%ld\n", seconds * 1e9 / count / calls, usage.ru_maxrss * 1024);
    return MPI_Finalize();
}
