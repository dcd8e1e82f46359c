// Three ranks on the stand-ins for NCCL and for a GPU, without any plugin. A collective's kernel ends
// when all ranks have started it. Arguments: how it launches, and its fault. It launches plain, nonblocking,
// as replays, or with "graph" as both plain calls and replays.

#include "common.h"
#include "gpu.h"

#include <sys/mman.h>

enum { RANKS = 3, STEPS = 20, FAULTY_STEP = 10, WORK_US = 2000, DELAY_US = 40000 };

static _Atomic long *started;
static _Atomic int is_aborted;
static const char *fault;
static ncclComm_t comm;

static int is(const char *name) { return !strcmp(fault, name); }

static void collective_kernel(long unused) {
    long number = ++started[me];
    for (int rank = 0; rank < RANKS; rank++)
        while (started[rank] < number && !is_aborted)
            usleep(100);
}

static void launch_collective(void) { gpu_launch(collective_kernel, 0); }

static void compute_kernel(long unused) {
    static int step;
    while (is("stuck_gpu") && me == 1 && step == FAULTY_STEP)
        pause();
    step++;
    usleep(WORK_US + (is("slow_gpu") && me == 1) * DELAY_US);
}

static void complete(ncclResult_t result) {
    while (result == ncclInProgress)
        OK(ncclCommGetAsyncError(comm, &result));
    OK(result);
}

static void step(void) {
    gpu_launch(compute_kernel, 0);
    complete(ncclAlltoAll(out, in, 100, ncclInt8, comm, STREAM)); // the all-to-all
    complete(ncclAllReduce(out, in, 64, ncclInt8, ncclSum, comm, STREAM));
}

static void load_batch(void) {
    gpu_synchronize();
    usleep((me == 1) * DELAY_US);
}

static void run(const char *way) {
    ncclUniqueId id;
    ncclConfig_t config = {.blocking = strcmp(way, "nonblocking")};
    OK(ncclGetUniqueId(&id));
    complete(ncclCommInitRankConfig(&comm, RANKS, id, me, &config));
    Graph *graph = NULL;
    int only_replays = !strcmp(way, "replays");
    if (only_replays || !strcmp(way, "graph"))
        gpu_begin_capture(), step(), graph = gpu_end_capture();

    for (int number = 0; number < STEPS; number++) {
        while ((is("absent") || is("abort")) && me == 1 && number == FAULTY_STEP)
            pause();
        if (is("slow_host"))
            load_batch();
        graph && (only_replays || number % 3 != 2) ? gpu_replay(graph) : step();
        if (is("abort") && number == FAULTY_STEP) {
            while (started[me] <= 2 * FAULTY_STEP)
                usleep(1000);
            sleep(2);
            OK(ncclCommAbort(comm));
            is_aborted = 1;
            gpu_synchronize();
            exit(1);
        }
        // Only rank 0's host stays behind its GPU.
        if (me == 0)
            gpu_synchronize();
    }
    gpu_synchronize();
    OK(ncclCommDestroy(comm));
}

int main(int argc, char **argv) {
    int file = open("started", O_RDWR | O_CREAT, 0600);
    assert(ftruncate(file, RANKS * sizeof *started) == 0);
    started = mmap(NULL, RANKS * sizeof *started, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    fault = argv[2];
    stand_in_on_launch(launch_collective);
    run(argv[1]);
    if (is("reset"))
        gpu_reset(), run(argv[1]);
    printf("%d\n", gpu_stamps());
}
