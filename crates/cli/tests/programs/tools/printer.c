// A tool that prints each annotation and NCCL call that it hears of. VERSION and RESULT break it.

#include <rankscope_tool.h>
#include <stdio.h>
#include <string.h>

#ifndef VERSION
#define VERSION RANKSCOPE_TOOL_VERSION
#endif
#ifndef RESULT
#define RESULT 0
#endif

static const rankscope_api *api;

static int print(const char *name, const char *text, void *data) {
    printf(" %s=%s", name, strncmp(text, "0x", 2) ? text : "*");
    return 0;
}

static void heard(const rankscope_call *call, uint64_t *slot, void *data) {
    printf("%s %s", call->phase == RANKSCOPE_ENTER ? "enter" : "exit", api->operation_name(call->domain, call->operation));
    api->each_argument(call, print, NULL);
    puts("");
}

static int initialize(const rankscope_api *given) {
    rankscope_context_options options = {sizeof options, heard};
    rankscope_context *context;
    api = given;
    return api->create_context(&options, &context) || api->select(context, RANKSCOPE_DOMAIN_ANNOTATION, NULL, 0) ||
           api->select(context, RANKSCOPE_DOMAIN_CCL, NULL, 0) || api->start(context) || RESULT;
}

const rankscope_tool_description rankscope_tool = {sizeof rankscope_tool, VERSION, initialize};
