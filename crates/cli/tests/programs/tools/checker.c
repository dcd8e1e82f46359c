// A tool that counts what it hears in several ways, and writes its counts to heard.NAME.RANK.
// What it can check by itself, it asserts.

#define _GNU_SOURCE
#include <assert.h>
#include <mpi.h>
#include <rankscope.h>
#include <rankscope_tool.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OK(call) assert(api->call == RANKSCOPE_OK)

enum { MOST = 1024, MOST_IDS = 1 << 22 };

static const rankscope_api *api;
static rankscope_context *all, *sends, *asking;
static rankscope_buffer *lossless, *tiny;
static uint32_t operations[MOST], isend, send, waitall;
static atomic_long entered[MOST], left[MOST], buffered[MOST], kept, dropped, heard_sends;
static atomic_char seen[MOST_IDS];

static int place(uint32_t operation) {
    int at = 0;
    while (operations[at] != operation)
        at++;
    return at;
}

static int64_t integer(const rankscope_call *call, uint32_t index, const char *name) {
    rankscope_argument argument = {sizeof argument};
    OK(argument(call, index, &argument));
    assert(!strcmp(argument.name, name) && argument.type == RANKSCOPE_TYPE_INTEGER);
    return argument.value.integer;
}

static int list(const char *name, const char *text, void *line) {
    sprintf(strchr(line, 0), "%s=%s ", name, strncmp(text, "0x", 2) ? text : "*");
    return 0;
}

static void heard(const rankscope_call *call, uint64_t *slot, void *data) {
    assert(call->thread == gettid() && data == &all && call->correlation < MOST_IDS);
    if (call->phase == RANKSCOPE_ENTER) {
        assert(*slot == 0 && !seen[call->correlation]++ && call->external == 0);
        *slot = ~call->correlation, entered[place(call->operation)]++;
    } else {
        assert(*slot == ~call->correlation && call->result == 0);
        left[place(call->operation)]++;
    }
    // It comes before the contexts that follow at entry, and after them at exit.
    if (call->operation == isend)
        OK(push_external(sends, 1000 + integer(call, 1, "count")));
    if (call->operation == isend && call->phase == RANKSCOPE_EXIT) {
        OK(pop_external(sends, NULL));
        OK(pop_external(sends, NULL));
        assert(api->pop_external(sends, NULL) == RANKSCOPE_NONE);
    }
    if (call->operation == waitall) {
        int found;
        MPI_Iprobe(MPI_ANY_SOURCE, 999, MPI_COMM_SELF, &found, MPI_STATUS_IGNORE);
        rankscope_mark("the tool's own");
    }
    if (call->operation == send && call->phase == RANKSCOPE_EXIT) {
        char line[200] = "";
        rankscope_argument comm = {sizeof comm};
        OK(each_argument(call, list, line));
        assert(!strcmp(line, "buf=* count=1 datatype=* dest=0 tag=0 comm=* "));
        OK(argument(call, 5, &comm));
        assert((MPI_Comm)comm.value.word == MPI_COMM_SELF && api->argument(call, 6, &comm) == RANKSCOPE_NONE);
    }
}

// It hears of MPI_Send only while started, which it stops itself at the tenth.
static void heard_send(const rankscope_call *call, uint64_t *slot, void *data) {
    assert(call->external == 7 * call->correlation);
    if (++heard_sends == 19)
        OK(stop(asking));
    if (heard_sends == 20) {
        OK(flush(lossless));
        assert(buffered[place(send)] == 9);
    }
}

static uint64_t ask(const rankscope_call *call, void *data) { return 7 * call->correlation; }

static void deliver(const rankscope_record *const *records, size_t count, uint64_t lost, void *data) {
    assert(lost == 0 && count <= 16 && api->flush(lossless) == RANKSCOPE_NOT_NOW);
    for (size_t at = 0; at < count; at++) {
        const rankscope_record *record = records[at];
        assert(record->thread != gettid() && seen[record->correlation] && record->start_ns <= record->end_ns);
        assert(record->end_ns <= api->now_ns() && !strcmp(record->name, api->operation_name(record->domain, record->operation)));
        buffered[place(record->operation)]++;
    }
}

static void deliver_slowly(const rankscope_record *const *records, size_t count, uint64_t lost, void *data) {
    for (size_t at = 0; at < count; at++)
        assert(records[at]->operation == isend && records[at]->external == 1000 + records[at]->bytes_sent);
    kept += count, dropped += lost;
    // It holds the first batch until the buffer must have overflowed.
    while (left[place(isend)] < 100)
        usleep(1000);
}

static void note(const char *what) {
    char name[32];
    sprintf(name, "order.%d", getpid());
    FILE *file = fopen(name, "a");
    fprintf(file, "%s %s\n", what, NAME), fclose(file);
}

static int initialize(const rankscope_api *given) {
    api = given;
    note("initialize");
    for (int at = 0; (operations[at] = api->operation_at(RANKSCOPE_DOMAIN_MPI, at)); at++) {
    }
    isend = api->operation_named(RANKSCOPE_DOMAIN_MPI, "MPI_Isend");
    send = api->operation_named(RANKSCOPE_DOMAIN_MPI, "MPI_Send");
    waitall = api->operation_named(RANKSCOPE_DOMAIN_MPI, "MPI_Waitall");
    assert(send == 0x85098f2a && !api->operation_named(RANKSCOPE_DOMAIN_CCL, "MPI_Send"));
    assert(!strcmp(api->domain_name(RANKSCOPE_DOMAIN_COPY), "copy") && !api->domain_name(6));

    rankscope_buffer_options options = {sizeof options, 16, 17, RANKSCOPE_LOSSLESS, deliver};
    assert(api->create_buffer(&options, &lossless) == RANKSCOPE_INVALID);
    options.watermark = 12;
    OK(create_buffer(&options, &lossless));
    OK(create_buffer(&((rankscope_buffer_options){sizeof options, 2, 1, RANKSCOPE_DISCARD, deliver_slowly}), &tiny));
    size_t size = sizeof(rankscope_context_options);
    OK(create_context(&((rankscope_context_options){size, heard, lossless, NULL, &all}), &all));
    OK(create_context(&((rankscope_context_options){size, NULL, tiny}), &sends));
    OK(create_context(&((rankscope_context_options){size, heard_send, NULL, ask}), &asking));
    assert(api->select(all, RANKSCOPE_DOMAIN_CCL, &send, 1) == RANKSCOPE_INVALID);
    return api->select(all, RANKSCOPE_DOMAIN_MPI, NULL, 0) || api->select(all, RANKSCOPE_DOMAIN_MPI, &send, 1) ||
           api->select(sends, RANKSCOPE_DOMAIN_MPI, &isend, 1) || api->select(asking, RANKSCOPE_DOMAIN_MPI, &send, 1) ||
           api->start(all) || api->start(sends) || api->start(asking);
}

static void finalize(void) {
    note("finalize");
    assert(api->select(all, RANKSCOPE_DOMAIN_MPI, NULL, 0) == RANKSCOPE_NOT_NOW);
    assert(heard_sends == 20 && dropped > 0 && kept > 0);
    char name[32];
    sprintf(name, "heard.%s.%d", NAME, (int)api->rank());
    FILE *file = fopen(name, "w");
    for (int at = 0; operations[at]; at++)
        if (entered[at] || buffered[at])
            fprintf(file, "%s %ld %ld %ld %ld\n", api->operation_name(RANKSCOPE_DOMAIN_MPI, operations[at]), entered[at],
                    left[at], buffered[at], operations[at] == isend ? kept + dropped : buffered[at]);
    fclose(file);
}

RANKSCOPE_TOOL(initialize, finalize);
