// An NCCL profiler plugin that writes each event as a line of $EVENT_LOG.RANK, which replay.c can
// play back. Without $EVENT_LOG it does nothing, which is the least that a plugin can cost.
// Compile it with -DSPEAKS=4 or 5, and optionally -DMASK=...

#include "profiler.h"

#include <stdio.h>
#include <stdlib.h>

#ifndef MASK
#define MASK (COLL | P2P | KERNEL_CH)
#endif

static FILE *out;
static size_t last_handle;

static int init(void **context, uint64_t hash, int *mask, const char *name, int nodes, int size, int rank, void *logger) {
    *context = &last_handle;
    *mask = MASK;
    if (getenv("EVENT_LOG") && !out) {
        char path[4096];
        snprintf(path, sizeof path, "%s.%d", getenv("EVENT_LOG"), rank);
        out = fopen(path, "w");
    }
    return out && fprintf(out, "init %lu %d %d\n", hash, size, rank) < 0;
}

static int start(void *context, void **handle, Event *e) {
    if (!out)
        return *handle = context, 0;
    if (context != &last_handle)
        abort();
    int type = SPEAKS == 4 ? (uint8_t)e->type : e->type;
    flockfile(out);
    *handle = (void *)++last_handle;
    fprintf(out, "start %zu %d %zu", last_handle, type, (size_t)e->parent);
    if (type == COLL_API)
        fprintf(out, " %s %zu %s %d %d", e->coll_api.function, e->coll_api.count, e->coll_api.datatype, e->coll_api.root, e->coll_api.captured);
    if (type == P2P_API)
        fprintf(out, " %s %zu %s 0 %d", e->p2p_api.function, e->p2p_api.count, e->p2p_api.datatype, e->p2p_api.captured);
    if (type == COLL)
        fprintf(out, " %s %zu %s %d %d %zu %zu %s %s", e->coll.function, e->coll.count, e->coll.datatype, e->coll.root, e->coll.channels,
                (size_t)e->coll.from, SPEAKS == 4 ? 0 : (size_t)e->coll.group, e->coll.algorithm, e->coll.protocol);
    if (type == P2P)
        fprintf(out, " %s %zu %s %d %d %zu %zu", e->p2p.function, e->p2p.count, e->p2p.datatype, e->p2p.peer, e->p2p.channels,
                (size_t)e->p2p.buffer, SPEAKS == 4 ? 0 : (size_t)e->p2p.group);
    if (type == KERNEL_CH)
        fprintf(out, " %d %lu", e->kernel_ch.channel, e->kernel_ch.timer);
    if (type == PROXY_OP)
        fprintf(out, " %d %d %d", e->proxy_op.channel, e->proxy_op.peer, e->proxy_op.is_send);
    if (type == PROXY_STEP)
        fprintf(out, " %d", e->proxy_step.step);
    fputc('\n', out);
    funlockfile(out);
    return 0;
}

static int state(void *handle, int state, uint64_t *argument) {
    return out && fprintf(out, "state %zu %d %lu\n", (size_t)handle, state, argument ? *argument : 0) < 0;
}

static int stop(void *handle) { return out && fprintf(out, "stop %zu\n", (size_t)handle) < 0; }
static int finalize(void *context) { return out && (fprintf(out, "finalize\n") < 0 || fflush(out)); }

#if SPEAKS == 4
static int init_v4(void **context, int *mask, const char *name, uint64_t hash, int nodes, int size, int rank, void *logger) {
    return init(context, hash, mask, name, nodes, size, rank, logger);
}

Plugin ncclProfiler_v4 = {"event_logger", {.init_v4 = init_v4}, start, stop, state, finalize};
#else
Plugin ncclProfiler_v5 = {"event_logger", {init}, start, stop, state, finalize};
#endif
