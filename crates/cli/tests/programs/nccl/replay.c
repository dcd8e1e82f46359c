// Plays back what event_logger.c wrote on a real GPU, as NCCL would: it finds a plugin, makes each
// call on the stand-in, and raises the events that the plugin's mask asks for.
// Usage: replay FILE NEWEST, the latest version of the profiler interface that it is to know.

#include "common.h"
#include "gpu.h"
#include "profiler.h"

#include <dlfcn.h>
#include <string.h>

enum { MOST = 20000, REPLAYED_COUNT = 16, IN_OPERATION = PROXY_OP | PROXY_STEP | KERNEL_CH };

typedef struct {
    char verb[16], function[32], datatype[32], algorithm[32], protocol[32];
    size_t id, type, parent, count, buffer, group;
    long words[3];
    int peer, flag;
} Line;

static Line lines[MOST];
static void *handles[MOST], *context;
static int total, next, last_in_call, version, mask;
static Plugin *plugin;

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
        e.kernel_ch = (typeof(e.kernel_ch)){l->words[0], l->words[1]};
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
        plugin->state(handles[l->id], l->type, &(uint64_t){l->parent});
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

static int next_of(const char *verb, size_t id) {
    int at = next;
    while (strcmp(lines[at].verb, verb) || lines[at].id != id)
        at++;
    return at;
}

// Makes the call whose event is `api`. With `parts` above 2, those are all one call's.
static void call(ncclComm_t comm, Line *api, int parts) {
    Line *launch = api;
    while (!is_start(launch, COLL | P2P) || launch->parent != api->id)
        launch++;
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

// Makes the calls of the group whose event is the next line. Returns its graph, if it is captured.
static Graph *group(ncclComm_t comm) {
    int end = next_of("stop", lines[next].id), parts = 0;
    Line *apis[8];
    for (int at = next; at < end; at++)
        if (is_start(&lines[at], COLL_API | P2P_API))
            apis[parts++] = &lines[at];
    if (apis[0]->flag)
        gpu_begin_capture();
    if (parts == 2) {
        OK(ncclGroupStart());
        for (int part = 0; part < parts; part++) {
            last_in_call = next_of("stop", apis[part]->id);
            call(comm, apis[part], parts);
        }
        last_in_call = end;
        OK(ncclGroupEnd());
    } else {
        last_in_call = end;
        call(comm, apis[0], parts);
    }
    return gpu_end_capture();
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
    stand_in_on_launch(play_inside_call);
    Graph *graph = NULL;
    for (next = 1; next < total;) {
        if (is_start(&lines[next], GROUP_API)) {
            graph = group(comm) ?: graph;
            continue;
        }
        // A host callback tells of each replay, before its kernel runs.
        Line *line = &lines[next++];
        if (!strcmp(line->verb, "finalize"))
            gpu_synchronize();
        raise_event(line);
        if (is_start(line, COLL) && line->count == REPLAYED_COUNT)
            gpu_replay(graph);
    }
    return ncclCommDestroy(comm);
}
