// As much of NCCL's profiler interface as the tests use. Version 4's type is one byte of `type`,
// and its descriptors end before `group`.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    GROUP = 1, COLL = 2, P2P = 4, PROXY_OP = 8, PROXY_STEP = 16, KERNEL_CH = 64,
    GROUP_API = 256, COLL_API = 512, P2P_API = 1024, KERNEL_LAUNCH = 2048,
};

typedef struct {
    uint64_t type;
    void *parent;
    int rank;
    union {
        struct { const char *function; size_t count; const char *datatype; int root; void *stream; bool captured; } coll_api;
        struct { const char *function; size_t count; const char *datatype; void *stream; bool captured; } p2p_api;
        struct {
            uint64_t sequence; const char *function; void *from, *to; size_t count; int root; const char *datatype;
            uint8_t channels, warps; const char *algorithm, *protocol; void *group;
        } coll;
        struct { const char *function; void *buffer; const char *datatype; size_t count; int peer; uint8_t channels; void *group; } p2p;
        struct { int pid; uint8_t channel; int peer, steps, chunk_size, is_send; } proxy_op;
        struct { void *stream; } kernel_launch;
        struct { int step; } proxy_step;
        struct { uint8_t channel; uint64_t timer; } kernel_ch;
    };
} Event;

typedef struct {
    const char *name;
    union {
        int (*init)(void **context, uint64_t hash, int *mask, const char *name, int nodes, int size, int rank, void *logger);
        int (*init_v4)(void **context, int *mask, const char *name, uint64_t hash, int nodes, int size, int rank, void *logger);
    };
    int (*start)(void *context, void **handle, Event *event);
    int (*stop)(void *handle);
    int (*state)(void *handle, int state, uint64_t *argument);
    int (*finalize)(void *context);
} Plugin;
