// A tool that takes each region's name for an external id, and writes a line for all that it hears.

#include <rankscope_tool.h>
#include <stdio.h>
#include <stdlib.h>

static const rankscope_api *api;
static rankscope_context *work;
static FILE *file;

static void region(const rankscope_call *call, uint64_t *slot, void *data) {
    if (call->phase == RANKSCOPE_ENTER)
        api->push_external(work, atol(call->name));
    else
        api->pop_external(work, NULL);
}

static void heard(const rankscope_call *call, uint64_t *slot, void *data) {
    if (call->phase == RANKSCOPE_EXIT)
        fprintf(file, "call %s %lu %lu %s\n", api->operation_name(call->domain, call->operation), call->correlation,
                call->external, call->name);
}

static void deliver(const rankscope_record *const *records, size_t count, uint64_t dropped, void *data) {
    for (const rankscope_record *it; count-- && (it = *records++);)
        fprintf(file, "record %s %lu %lu %s\n", api->operation_name(it->domain, it->operation), it->correlation,
                it->external, it->name);
}

static int initialize(const rankscope_api *given) {
    char name[32];
    sprintf(name, "heard.%d", (int)(api = given)->rank());
    file = fopen(name, "w");
    uint32_t regions = api->operation_named(RANKSCOPE_DOMAIN_ANNOTATION, "region");
    rankscope_buffer_options buffer = {sizeof buffer, 64, 32, RANKSCOPE_LOSSLESS, deliver};
    rankscope_context_options of_work = {sizeof of_work, heard}, of_regions = {sizeof of_regions, region};
    rankscope_context *context;
    return api->create_buffer(&buffer, &of_work.buffer) || api->create_context(&of_work, &work) ||
           api->select(work, RANKSCOPE_DOMAIN_CCL, NULL, 0) || api->select(work, RANKSCOPE_DOMAIN_KERNEL, NULL, 0) ||
           api->select(work, RANKSCOPE_DOMAIN_COPY, NULL, 0) || api->start(work) ||
           api->create_context(&of_regions, &context) || api->select(context, RANKSCOPE_DOMAIN_ANNOTATION, &regions, 1) ||
           api->start(context);
}

static void finalize(void) { fclose(file); }

RANKSCOPE_TOOL(initialize, finalize);
