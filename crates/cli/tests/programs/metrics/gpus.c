// Uses the stand-in GPUs in the way that its argument names, until the sampler has seen that.

#include <dlfcn.h>
#include <sys/wait.h>

#include "../nccl/common.h"
#include "stand_in.h"

static void await(atomic_int *calls, int count) {
    while (*calls < count)
        usleep(1000);
}

static void use_none(void) {
    await(&stand_in.device_counts, 1);
    stand_in.is_initialised = 1;
    await(&stand_in.context_checks, DEVICES);
    assert(!dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_NOLOAD));
}

static void use_two(unsigned delay_us, int readings) {
    stand_in.delay_us = delay_us;
    stand_in.is_initialised = stand_in.has_context[1] = stand_in.has_context[2] = 1;
    await(&stand_in.power_readings, readings);
}

// The child runs NVML's exit handler, which fails if it was born in the middle of a call.
static void fork_during_a_reading(void) {
    int status;
    use_two(50000, 1);
    if (fork() == 0)
        exit(0);
    assert(wait(&status) > 0 && status == 0);
}

int main(int argc, char **argv) {
    ncclComm_t comm = join(1, 0);
    if (strcmp(argv[1], "none") == 0)
        use_none();
    if (strcmp(argv[1], "two") == 0)
        use_two(0, 5);
    if (strcmp(argv[1], "slow") == 0)
        use_two(50000, 1);
    if (strcmp(argv[1], "stuck") == 0)
        use_two(-1, 1);
    if (strcmp(argv[1], "fork") == 0)
        fork_during_a_reading();
    OK(CALL(ncclCommDestroy(comm)));
}
