/* Tools that hear of a job's calls, GPU work and annotations: `rankscope run --tool libmine.so`.
 *
 * A tool is a shared library that links to nothing of ours, and has one RANKSCOPE_TOOL. In its
 * `initialize` it makes contexts, selects what each hears of, and starts them.
 *
 * Each struct begins with its size. Later releases only add fields at the end, so a tool sets `size`
 * in the structs that it fills, and checks it before it reads a field that this version lacks.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */

#ifndef RANKSCOPE_TOOL_H
#define RANKSCOPE_TOOL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RANKSCOPE_TOOL_VERSION 1

typedef enum {
    RANKSCOPE_OK,
    /* A null pointer, a size that is too small, or an id that does not exist. */
    RANKSCOPE_INVALID,
    /* It may be called only from `initialize`, or not from where it was. */
    RANKSCOPE_NOT_NOW,
    /* There is nothing at that index, or nothing to pop. */
    RANKSCOPE_NONE
} rankscope_status;

/* The last two need `--gpu`. */
enum {
    RANKSCOPE_DOMAIN_MPI = 1,
    /* NCCL and RCCL. */
    RANKSCOPE_DOMAIN_CCL,
    RANKSCOPE_DOMAIN_ANNOTATION,
    RANKSCOPE_DOMAIN_KERNEL,
    RANKSCOPE_DOMAIN_COPY
};

enum { RANKSCOPE_ENTER = 1, RANKSCOPE_EXIT };

/* What a full buffer does with a further record. */
enum {
    /* The thread waits for room. */
    RANKSCOPE_LOSSLESS = 1,
    RANKSCOPE_DISCARD
};

enum {
    RANKSCOPE_TYPE_INTEGER = 1,
    /* One of MPI's, in `word`. Cast it to its type. */
    RANKSCOPE_TYPE_HANDLE,
    /* Also a struct that was passed by value. */
    RANKSCOPE_TYPE_POINTER,
    RANKSCOPE_TYPE_TEXT,
    RANKSCOPE_TYPE_REAL
};

typedef struct rankscope_context rankscope_context;
typedef struct rankscope_buffer rankscope_buffer;

/* A call in progress. It is valid during the callback, and its `name` for good. */
typedef struct {
    size_t size;
    uint32_t domain, operation;
    /* The function's, the annotation's or the kernel's. */
    const char *name;
    /* No other call of the process has it. The call's GPU work does. */
    uint64_t correlation;
    /* The tool's own, or 0. */
    uint64_t external;
    /* At the exit. */
    int64_t result;
    uint32_t thread, phase;
    const void *internal;
} rankscope_call;

typedef struct {
    size_t size;
    const char *name;
    uint64_t type;
    union {
        int64_t integer;
        uint64_t word;
        void *pointer;
        const char *text;
        double real;
    } value;
} rankscope_argument;

/* Something that is over. Times are those of `now_ns`. */
typedef struct {
    size_t size;
    uint32_t domain, operation;
    const char *name;
    uint64_t correlation, external;
    int64_t result;
    /* For GPU work, the thread that launched it. */
    uint32_t thread, device;
    uint64_t stream;
    uint64_t start_ns, end_ns;
    /* As the call was given them. A copy's are in both. */
    uint64_t bytes_sent, bytes_received;
} rankscope_record;

typedef struct {
    size_t size;
    /* How many records it holds, and at how many they are delivered. */
    size_t capacity, watermark;
    uint64_t policy;
    /* Called on a thread of the buffer's own. `dropped` counts since the batch before. */
    void (*deliver)(const rankscope_record *const *records, size_t count, uint64_t dropped, void *data);
    void *data;
} rankscope_buffer_options;

/* Any of the three may be null. */
typedef struct {
    size_t size;
    /* On the caller's thread, at entry and at exit. `slot` starts as 0, and lasts from one to the other. */
    void (*callback)(const rankscope_call *call, uint64_t *slot, void *data);
    rankscope_buffer *buffer;
    /* Asked before each entry. If it returns 0, the thread's last pushed id is used. */
    uint64_t (*request_external)(const rankscope_call *call, void *data);
    void *data;
} rankscope_context_options;

/* It stays valid for the process's life. */
typedef struct {
    size_t size;

    /* These three are for `initialize` alone. A count of 0 selects the whole domain. */
    rankscope_status (*create_buffer)(const rankscope_buffer_options *options, rankscope_buffer **buffer);
    rankscope_status (*create_context)(const rankscope_context_options *options, rankscope_context **context);
    rankscope_status (*select)(rankscope_context *context, uint32_t domain, const uint32_t *operations, size_t count);

    /* A call whose entry a context has heard of is heard to its end. */
    rankscope_status (*start)(rankscope_context *context);
    rankscope_status (*stop)(rankscope_context *context);
    /* Returns once all records so far have been delivered. Not from a `deliver`. */
    rankscope_status (*flush)(rankscope_buffer *buffer);

    /* Each thread has a stack for each context. `id` may be null for a pop. */
    rankscope_status (*push_external)(rankscope_context *context, uint64_t id);
    rankscope_status (*pop_external)(rankscope_context *context, uint64_t *id);

    /* Arguments count from 0, in the order of the function's declaration. */
    rankscope_status (*argument)(const rankscope_call *call, uint32_t index, rankscope_argument *argument);
    /* Gives each as text, until `visit` returns anything but 0. */
    rankscope_status (*each_argument)(const rankscope_call *call,
                                      int (*visit)(const char *name, const char *text, void *data), void *data);

    /* Domains count from 1, and a name is null beyond the last. An operation's id is never 0, and
     * is the same in every release. These give 0 and null for what does not exist. */
    const char *(*domain_name)(uint32_t domain);
    uint32_t (*operation_at)(uint32_t domain, uint32_t index);
    uint32_t (*operation_named)(uint32_t domain, const char *name);
    const char *(*operation_name)(uint32_t domain, uint32_t operation);

    /* CLOCK_MONOTONIC. */
    uint64_t (*now_ns)(void);
    /* MPI's, else the launcher's, else NCCL's. -1 while none is known. */
    int64_t (*rank)(void);
} rankscope_api;

typedef struct {
    size_t size;
    uint64_t version;
    /* Before the process's first call or annotation. Anything but 0 leaves the tool out. */
    int (*initialize)(const rankscope_api *api);
    /* At exit, once all buffers have been delivered. It may be null. */
    void (*finalize)(void);
} rankscope_tool_description;

extern __attribute__((visibility("default"))) const rankscope_tool_description rankscope_tool;

#define RANKSCOPE_TOOL(initialize, finalize)                                                       \
    const rankscope_tool_description rankscope_tool = {sizeof(rankscope_tool_description),        \
                                                       RANKSCOPE_TOOL_VERSION, initialize, finalize}

#ifdef __cplusplus
}
#endif

#endif
