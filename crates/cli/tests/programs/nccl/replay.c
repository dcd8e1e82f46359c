// Plays back what event_logger.c wrote on a real GPU, as NCCL would: it finds a plugin, makes each
// call on the stand-in, and raises the events that the plugin's mask asks for.
// Usage: replay FILE NEWEST, the latest version of the profiler interface that it is to know.
// With $STALE, the times of operations of that count are a second old.

#include "common.h"
#include "profiler.h"

#include <dlfcn.h>
#include <string.h>
#include <time.h>

enum { MOST = 20000, LAP_NS = 1234, IN_OPERATION = PROXY_OP | PROXY_STEP | KERNEL_CH };

typedef struct {
    char verb[16], function[32], datatype[32], algorithm[32], protocol[32];
    size_t id, type, parent, count, buffer, group;
    long words[3];
    int peer, flag;
} Line;

static Line lines[MOST];
static void *handles[MOST], *context;
static int total, next, last_in_call, version, mask, capturing;
static Plugin *plugin;
// By event: what moves its GPU times to the present.
static long shifts[MOST];

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

#ifdef AS_RCCL
enum { TICK_NS = 10 };
#define cuCtxGetDevice hipGetDevice
int hipDeviceGetAttribute(int *kilohertz, int which, int device) { return *kilohertz = 1000000 / TICK_NS, 0; }
#else
enum { TICK_NS = 1 };
#endif

// As much of CUDA's driver as the recorder asks for.
int cuCtxGetDevice(int *device) { return *device = 3, 0; }
int cuStreamIsCapturing(void *stream, int *status) { return *status = capturing, 0; }
int cuCtxGetCurrent(void **current) { return *current = lines, 0; }
int cuCtxSetCurrent(void *current) { return 0; }
int cuThreadExchangeStreamCaptureMode(int *mode) { return 0; }

// Events come in pairs, around a kernel that takes LAP_NS.
typedef struct { long time; int flags; } CudaEvent;
int cuEventCreate(CudaEvent **event, int flags) { return (*event = malloc(sizeof **event))->flags = flags, 0; }
int cuEventDestroy_v2(CudaEvent *event) { return free(event), 0; }
int cuEventQuery(CudaEvent *event) { return 0; }

int cuEventRecord(CudaEvent *event, void *stream) {
    static long start;
    OK(stream != STREAM || capturing);
    event->time = start ? start + LAP_NS : now();
    return start = start ? 0 : event->time, 0;
}

int cuEventElapsedTime(float *milliseconds, CudaEvent *start, CudaEvent *end) {
    OK(start->flags || end->flags);
    return *milliseconds = (end->time - start->time) / 1e6, 0;
}

static void read_lines(FILE *file) {
    for (char text[256]; fgets(text, sizeof text, file); total++) {
        Line *l = &lines[total];
        sscanf(text, "%s %zu %zu %zu %ld %ld %ld", l->verb, &l->id, &l->type, &l->parent, l->words, l->words + 1, l->words + 2);
        sscanf(text, "start %*s %*s %*s %s %zu %s %d %d %zu %zu %s %s", l->function, &l->count, l->datatype, &l->peer, &l->flag,
               &l->buffer, &l->group, l->algorithm, l->protocol);
    }
}

static void load_plugin(int newest) {
    const char *name = getenv("NCCL_PROFILER_PLUGIN");
    void *library = dlopen(name ? name : "libnccl-profiler.so", RTLD_NOW);
    for (version = newest + 1; library && !plugin && --version;) {
        char table[32];
        sprintf(table, "ncclProfiler_v%d", version);
        plugin = dlsym(library, table);
    }
    // NCCL 2.32 has room for a second, and looks in the network's plugin.
    void *network = dlopen("libm.so.6", RTLD_NOW);
    if (plugin && (dlsym(network, "ncclProfiler_v5") || dlsym(network, "ncclProfiler_v4")))
        abort();
}

static int is_start(const Line *l, int types) { return !strcmp(l->verb, "start") && l->type & types; }

static int is_wanted(size_t type) {
    if (type == KERNEL_LAUNCH)
        return version > 4 && mask & type;
    if (type >= GROUP_API)
        return version > 4 && mask & (type == COLL_API ? COLL | IN_OPERATION : type == P2P_API ? P2P | IN_OPERATION : ~0);
    if (type & (GROUP | COLL | P2P))
        return mask & (type | IN_OPERATION | (type == GROUP ? COLL | P2P : 0));
    return mask & (type | (type == PROXY_OP ? PROXY_STEP : 0));
}

// A GPU's time cannot be seen before it has come.
static long when_due(long time) {
    while (now() < time)
        usleep((time - now() > 0 ? time - now() : 0) / 1000);
    return time;
}

// An operation starts when its first channel is reported, and takes as long as it did.
static long channel_start(Line *l) {
    if (!shifts[l->parent]) {
        long first = l->words[1], count = 0;
        for (Line *other = lines; other < lines + total; other++) {
            if (is_start(other, KERNEL_CH) && other->parent == l->parent && other->words[1] < first)
                first = other->words[1];
            if (is_start(other, COLL) && other->id == l->parent)
                count = other->count;
        }
        shifts[l->parent] = now() - first - (getenv("STALE") && count == atol(getenv("STALE"))) * 1000000000;
    }
    return when_due(l->words[1] + (shifts[l->id] = shifts[l->parent])) / TICK_NS;
}

static void start(Line *l) {
    // Version 4 leaves the bytes after its type alone.
    Event e = {version == 4 ? l->type | 0xff00 : l->type, handles[version == 4 && l->group ? l->group : l->parent]};
    void *buffer = (void *)l->buffer, *group = handles[l->group];
    if (l->type == COLL_API)
        e.coll_api = (typeof(e.coll_api)){l->function, l->count, l->datatype, l->peer, STREAM, l->flag};
    if (l->type == P2P_API)
        e.p2p_api = (typeof(e.p2p_api)){l->function, l->count, l->datatype, STREAM, l->flag};
    if (l->type == COLL)
        e.coll = (typeof(e.coll)){0, l->function, buffer, 0, l->count, l->peer, l->datatype, l->flag, 0, l->algorithm, l->protocol, group};
    if (l->type == P2P)
        e.p2p = (typeof(e.p2p)){l->function, buffer, l->datatype, l->count, l->peer, l->flag, group};
    if (l->type == KERNEL_CH)
        e.kernel_ch = (typeof(e.kernel_ch)){l->words[0], channel_start(l)};
    if (l->type == KERNEL_LAUNCH)
        e.kernel_launch.stream = STREAM;
    if (l->type == PROXY_OP)
        e.proxy_op = (typeof(e.proxy_op)){getpid(), l->words[0], l->words[1], 0, 0, l->words[2]};
    if (l->type == PROXY_STEP)
        e.proxy_step.step = l->words[0];
    plugin->start(context, &handles[l->id], &e);
}

static void raise_event(Line *l) {
    if (!strcmp(l->verb, "start") && is_wanted(l->type))
        start(l);
    if (!strcmp(l->verb, "state") && handles[l->id])
        plugin->state(handles[l->id], l->type, &(uint64_t){shifts[l->id] ? when_due(l->parent + shifts[l->id]) / TICK_NS : l->parent});
    if (!strcmp(l->verb, "stop") && handles[l->id])
        plugin->stop(handles[l->id]);
    if (!strcmp(l->verb, "finalize") && plugin)
        plugin->finalize(context);
}

static void play_inside_call(void) {
    while (next <= last_in_call)
        raise_event(&lines[next++]);
}

static ncclDataType_t datatype(const char *name) {
    const char *names[] = {"ncclInt8", "Unknown", "ncclInt32", "", "", "", "", "ncclFloat32", "ncclFloat64", "ncclBfloat16"};
    int code = 0;
    while (strcmp(names[code], name))
        code++;
    return code;
}

// Makes the call whose first event is the next line.
static void call(ncclComm_t comm) {
    Line *api = &lines[next], *launch = api;
    while (!is_start(launch, COLL | P2P) || launch->parent != api->id)
        launch++;
    int parts = 0, last_part = next;
    for (int at = next; at < total; at++)
        if (is_start(&lines[at], P2P_API) && lines[at].parent == api->parent)
            parts++, last_part = at;
    last_in_call = parts > 2 ? last_part : next;
    capturing = api->flag;

    void *from = (void *)launch->buffer;
    ncclDataType_t type = datatype(api->datatype);
#define IS(name) !strcmp(api->function, name)
    OK(parts > 2           ? ncclAlltoAll(from, in, api->count, type, comm, STREAM)
       : IS("Send")        ? ncclSend(from, api->count, type, launch->peer, comm, STREAM)
       : IS("Recv")        ? ncclRecv(from, api->count, type, launch->peer, comm, STREAM)
       : IS("AllReduce")   ? ncclAllReduce(from, in, api->count, type, ncclSum, comm, STREAM)
       : IS("AllGather")   ? ncclAllGather(from, in, api->count, type, comm, STREAM)
       : IS("Broadcast")   ? ncclBroadcast(from, in, api->count, type, api->peer, comm, STREAM)
       : IS("Reduce")      ? ncclReduce(from, in, api->count, type, ncclSum, api->peer, comm, STREAM)
                           : ncclReduceScatter(from, in, api->count, type, ncclSum, comm, STREAM));
}

int main(int argc, char **argv) {
    read_lines(fopen(argv[1], "r"));
    ncclUniqueId id;
    ncclComm_t comm;
    size_t hash = lines[0].id, size = lines[0].type, rank = lines[0].parent;
    OK(ncclGetUniqueId(&id));
    OK(ncclCommInitRank(&comm, size, id, rank));
    load_plugin(atoi(argv[2]));
    if (plugin && version <= 4)
        OK(plugin->init_v4(&context, &mask, NULL, hash, size, size, rank, NULL));
    else if (plugin)
        OK(plugin->init(&context, hash, &mask, NULL, size, size, rank, NULL));

    stand_in_on_enqueue(play_inside_call);
    for (next = 1; next < total;)
        if (is_start(&lines[next], COLL_API | P2P_API))
            call(comm);
        else
            raise_event(&lines[next++]);
    return ncclCommDestroy(comm);
}
