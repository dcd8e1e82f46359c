// Plays an NCCL that tells its plugin of channels: an all-reduce, broadcasts, and another all-reduce.
// Usage: plugin_detail NEWEST GROUP..., where NEWEST is the latest version of the profiler interface
// that it knows, and a group has a digit for each broadcast's root. A group that ends in "c" is captured.
// With $STALE, the second all-reduce is given the first one's times.
// Prints whether the plugin still asks for the channels' times.

#include "common.h"
#include "gpu.h"
#include "profiler.h"

#include <dlfcn.h>

static Plugin *plugin;
static void *context, *group, *call;
static int mask, version;
static Event announcement;

static void *start(Event event) {
    void *handle = NULL;
    if (version > 4 || event.type < GROUP_API)
        plugin->start(context, &handle, &event);
    return handle;
}

static void announce(void) { call = start(announcement); }

static void kernel(long operation) {
    static uint64_t first, last;
    if (!first || !getenv("STALE"))
        first = gpu_ticks(), usleep(1000), last = gpu_ticks();
    void *channel = start((Event){KERNEL_CH, (void *)operation, .kernel_ch = {0, first}});
    if (channel)
        plugin->state(channel, 22, &last);
}

static void launch_all_reduce(void) {
    void *operation = start((Event){COLL, call, .coll = {0, "AllReduce", out, in, 1, 0, "ncclInt8", 1, 0, "RING", "LL"}});
    if (mask & KERNEL_CH)
        gpu_launch(kernel, (long)operation);
}

static void all_reduce(ncclComm_t comm) {
    announcement = (Event){COLL_API, .coll_api = {"AllReduce", 1, "ncclInt8", 0, STREAM}};
    stand_in_on_launch(launch_all_reduce);
    OK(ncclAllReduce(out, in, 1, ncclInt8, ncclSum, comm, STREAM));
    stand_in_on_launch(NULL);
    gpu_synchronize();
}

static void broadcast(ncclComm_t comm, const char *roots) {
    bool is_captured = strchr(roots, 'c');
    if (is_captured)
        gpu_begin_capture();
    OK(ncclGroupStart());
    group = start((Event){GROUP_API});
    for (; *roots && *roots != 'c'; roots++) {
        int root = *roots - '0';
        announcement = (Event){COLL_API, group, .coll_api = {"Broadcast", 1, "ncclInt8", root, STREAM, is_captured}};
        OK(ncclBroadcast(out, in, 1, ncclInt8, root, comm, STREAM));
    }
    OK(ncclGroupEnd());
    gpu_end_capture();
}

int main(int argc, char **argv) {
    ncclComm_t comm = join(2, 0);
    void *library = dlopen(getenv("NCCL_PROFILER_PLUGIN"), RTLD_NOW);
    for (version = atoi(argv[1]) + 1; !plugin && --version;) {
        char table[32];
        sprintf(table, "ncclProfiler_v%d", version);
        plugin = dlsym(library, table);
    }
    OK(version > 4 ? plugin->init(&context, 7, &mask, NULL, 1, 2, 0, NULL)
                   : plugin->init_v4(&context, &mask, NULL, 7, 1, 2, 0, NULL));
    stand_in_on_enqueue(announce);

    all_reduce(comm);
    for (int at = 2; at < argc; at++)
        broadcast(comm, argv[at]);
    all_reduce(comm);
    puts(mask & KERNEL_CH ? "asks" : "does not ask");
    plugin->finalize(context);
    return ncclCommDestroy(comm);
}
