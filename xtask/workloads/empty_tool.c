// A tool whose callback does nothing, for every MPI call.

#include <rankscope_tool.h>

static void heard(const rankscope_call *call, uint64_t *slot, void *data) {}

static int initialize(const rankscope_api *api) {
    rankscope_context_options options = {sizeof options, heard};
    rankscope_context *context;
    return api->create_context(&options, &context) || api->select(context, RANKSCOPE_DOMAIN_MPI, NULL, 0) ||
           api->start(context);
}

RANKSCOPE_TOOL(initialize, NULL);
