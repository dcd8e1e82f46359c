/* A tool that counts calls by callback, and adds up their time from a buffer:
 *
 *     cc -shared -fPIC -I ../../include count.c -o libcount.so
 *     rankscope run --tool libcount.so -- mpirun -n 2 ./solver */

#include <inttypes.h>
#include <rankscope_tool.h>
#include <stdatomic.h>
#include <stdio.h>

static const rankscope_api *api;
static atomic_uint_fast64_t entered;
/* Only the buffer's thread writes these. */
static uint64_t ended, time_ns;

static void on_call(const rankscope_call *call, uint64_t *slot, void *data) {
    (void)slot, (void)data;
    entered += call->phase == RANKSCOPE_ENTER;
}

static void deliver(const rankscope_record *const *records, size_t count, uint64_t dropped, void *data) {
    (void)dropped, (void)data;
    ended += count;
    for (size_t at = 0; at < count; at++)
        time_ns += records[at]->end_ns - records[at]->start_ns;
}

static int initialize(const rankscope_api *given) {
    rankscope_buffer_options buffer = {sizeof buffer, 4096, 1024, RANKSCOPE_LOSSLESS, deliver, NULL};
    rankscope_context_options options = {sizeof options, on_call, NULL, NULL, NULL};
    rankscope_context *context;
    api = given;
    return api->create_buffer(&buffer, &options.buffer) || api->create_context(&options, &context) ||
           api->select(context, RANKSCOPE_DOMAIN_MPI, NULL, 0) ||
           api->select(context, RANKSCOPE_DOMAIN_CCL, NULL, 0) || api->start(context);
}

static void finalize(void) {
    printf("rank %" PRId64 ": %" PRIu64 " calls entered, %" PRIu64 " ended, in %.3f s\n", api->rank(),
           (uint64_t)entered, ended, time_ns / 1e9);
}

RANKSCOPE_TOOL(initialize, finalize);
