// A test aid that looks like rocprofiler-sdk of the version VERSION. It calls a tool in the
// documented order, refuses what the real one refuses, and delivers records on a thread of its own.

#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef uint64_t u64;
typedef uint32_t u32;

#define IS_ONE (VERSION >= 10000)
enum { GPUS = 8, FIRST_GPU = 100, INSTANCES = 4, LOCKED = 16, TOO_MANY = 38 };

typedef struct { u64 internal, external; } work_id;
typedef struct { u64 internal, external, ancestor[IS_ONE]; } call_id;
typedef struct { u32 category, kind; void *payload; } header;
typedef struct { u64 context, thread; call_id id; u32 kind, operation, phase; void *payload; } callback;
typedef struct { u64 size, kernel, object; const char *name; u64 code; u32 sizes[4], scalars, vectors, accumulators; } symbol;
typedef struct { u64 size, agent, queue, kernel, id; u32 private, group, workgroup[3], grid[3]; char reserved[56]; } launch;
typedef struct { u64 size; u32 kind, operation; call_id id; u64 start, end, thread; } hip_call;
typedef struct { u64 size; u32 kind, operation; work_id id; u64 thread, start, end; launch launch; } dispatch;
typedef struct { u64 size; u32 kind, operation; work_id id; u64 thread, start, end, to, from, bytes; } copy;
typedef struct { u64 size; work_id id; u64 start, end; launch launch; } countable;
typedef struct { u64 size, values; work_id id; u64 start, end; launch launch; } counted;
typedef struct { u64 instance; double value; u64 dispatch, data; } value;
typedef struct { u64 size, id; u32 type, counts[22], location, domain, more[27]; void *lists[3]; const char *name, *vendor, *product, *model; u32 node, logical, index, rest; } agent;
typedef struct { u64 size; int (*initialise)(void *, void *); void (*finalise)(void *); void *data; } tool;
typedef void (*on_batch)(u64, u64, header **, size_t, void *, u64);

static struct buffer {
    on_batch deliver;
    size_t watermark, bytes, count;
    header **headers;
    u64 dropped;
} buffers[3];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static enum { NEW, STARTING, RUNNING, OVER } phase;
static tool client;
static u64 contexts, buffer_count, is_started[3], buffer_of_kind[32], counting_context, counting_buffer, epoch, last_id, omitted;
static void (*on_code)(callback, u64 *, void *);
static int (*on_request)(u64, u64, u32, int, u64, u64 *, void *);
static void (*on_table)(int, u64, u64, void **, u64, void *);
static void (*on_dispatch)(countable, u64 *, u64 *, void *);

// The first two need the same block of hardware.
static const char *const counters[] = {"SQ_WAVES", "SQ_CYCLES", "GRBM_COUNT", "OccupancyPercent"};

// Far from CLOCK_MONOTONIC, as CLOCK_BOOTTIME is after a suspend.
int rocprofiler_get_timestamp(u64 *now) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return *now = (time.tv_sec + 5000) * 1000000000 + time.tv_nsec, 0;
}

int rocprofiler_get_version(u32 *major, u32 *minor, u32 *patch) { return *major = VERSION / 10000, *minor = VERSION / 100 % 100, *patch = 0; }
const char *rocprofiler_get_status_string(int status) { return status == LOCKED ? "Configuration is locked" : "Too many counters"; }
int rocprofiler_start_context(u64 context) { return is_started[context] = 1, 0; }
int rocprofiler_stop_context(u64 context) { return fclose(fopen("stopped", "w")), is_started[context] = 0; }

#define WHILE_STARTING(...) { return phase == STARTING ? (__VA_ARGS__, 0) : LOCKED; }
int rocprofiler_create_context(u64 *context) WHILE_STARTING(assert(!*context), *context = ++contexts)
int rocprofiler_create_buffer(u64 context, size_t bytes, size_t watermark, u32 policy, on_batch deliver, void *data, u64 *buffer)
    WHILE_STARTING(assert(policy == 2), buffers[*buffer = ++buffer_count] = (struct buffer){deliver, watermark})
int rocprofiler_configure_buffer_tracing_service(u64 context, u32 kind, int *some, size_t count, u64 buffer) WHILE_STARTING(buffer_of_kind[kind] = buffer)
int rocprofiler_configure_callback_tracing_service(u64 context, u32 kind, int *some, size_t count, void *call, void *data) WHILE_STARTING(assert(kind == 10), on_code = call)
int rocprofiler_configure_external_correlation_id_request_service(u64 context, u32 *kinds, size_t count, void *call, void *data) WHILE_STARTING(assert(*kinds == 11), on_request = call)
int rocprofiler_at_intercept_table_registration(void *call, int tables, void *data) WHILE_STARTING(assert(tables == 64), on_table = call)

#if !IS_ONE
#define rocprofiler_configure_buffer_dispatch_counting_service rocprofiler_configure_buffered_dispatch_counting_service
#define rocprofiler_create_counter_config rocprofiler_create_profile_config
#endif
int rocprofiler_configure_buffer_dispatch_counting_service(u64 context, u64 buffer, void *call, void *data)
    WHILE_STARTING(counting_context = context, counting_buffer = buffer, on_dispatch = call)

int rocprofiler_create_counter_config(u64 agent, u64 *ids, size_t count, u64 *config) {
    u64 set = 0;
    while (count--) set |= 1 << ids[count];
    return (set & 3) == 3 ? TOO_MANY : (*config = set, 0);
}

int rocprofiler_iterate_agent_supported_counters(u64 agent, int (*each)(u64, u64 *, size_t, void *), void *data) { return each(agent, (u64[]){0, 1, 2, 3}, 4, data); }
int rocprofiler_query_counter_info(u64 id, u32 version, const char **info) { return info[1] = counters[id], version != 1; }
int rocprofiler_query_record_counter_id(u64 instance, u64 *id) { return *id = instance >> 48, 0; }
int rocprofiler_query_buffer_tracing_kind_operation_name(u32 kind, int operation, const char **name, u64 *length) { return *name = operation ? "hipMemcpy" : "hipLaunchKernel", kind != 5; }

int rocprofiler_query_available_agents(u32 version, int (*each)(u32, agent **, size_t, void *), size_t size, void *data) {
    static agent all[1 + GPUS] = {{sizeof(agent), 1, .type = 1}};
    agent *list[1 + GPUS] = {all};
    for (u32 gpu = 0; gpu < GPUS; gpu++)
        *(list[1 + gpu] = &all[1 + gpu]) = (agent){sizeof(agent), FIRST_GPU + gpu, 2, .location = 0xc000 + 256 * gpu, 1, .product = "Instinct", .index = gpu};
    return version != 1 || size > sizeof(agent) || each(version, list, 1 + GPUS, data);
}

static void *deliver(void *full) {
    struct buffer *buffer = full;
    if (buffer->count) buffer->deliver(0, 0, buffer->headers, buffer->count, NULL, buffer->dropped);
    while (buffer->count) free(buffer->headers[--buffer->count]);
    buffer->bytes = 0;
    return NULL;
}

int rocprofiler_flush_buffer(u64 buffer) {
    pthread_t thread;
    assert(phase == RUNNING);
    pthread_mutex_lock(&lock);
    pthread_create(&thread, NULL, deliver, &buffers[buffer]);
    pthread_join(thread, NULL);
    return pthread_mutex_unlock(&lock);
}

#define EMIT(buffer, category, kind, ...) emit(buffer, category, kind, &__VA_ARGS__, sizeof(__VA_ARGS__))
static void emit(u64 id, u32 category, u32 kind, void *record, size_t size) {
    struct buffer *buffer = &buffers[id];
    header *new = malloc(sizeof *new + size);
    *new = (header){category, kind, memcpy(new + 1, record, size)};
    pthread_mutex_lock(&lock);
    if (!buffer->headers) buffer->headers = calloc(buffer->watermark, sizeof new);
    buffer->headers[buffer->count++] = new;
    int is_due = (buffer->bytes += size) >= buffer->watermark;
    pthread_mutex_unlock(&lock);
    if (is_due) rocprofiler_flush_buffer(id);
}

// Each instance of a counter counts one for each thread, but a percentage has one instance.
static void count(launch launch, work_id id) {
    u64 set = 0, data = 0;
    on_dispatch((countable){sizeof(countable), id, .launch = launch}, &set, &data, NULL);
    set &= ~omitted;
    u64 values = INSTANCES * __builtin_popcount(set & 7) + (set >> 3);
    if (set) EMIT(counting_buffer, 3, 1, (counted){sizeof(counted), values, id, .launch = launch});
    for (u64 counter = 0; counter < 4; counter++)
        for (int instance = 0; set >> counter & 1 && instance < (counter == 3 ? 1 : INSTANCES); instance++)
            EMIT(counting_buffer, 3, 2, (value){counter << 48 | instance, counter == 3 ? 12.5 : launch.grid[0], launch.id});
}

// Times count from the start. GPUs count from 0.
void sdk_perform(const char *line) {
    u64 start, end, id = ++last_id, label = 0;
    launch run = {sizeof run, .id = id, .workgroup = {0, 1, 1}, .grid = {0, 1, 1}};
    copy moved = {sizeof moved, 10};
    symbol code = {sizeof code, .vectors = 24};
    int name = 0;
    if (!is_started[1]) return;
    if (sscanf(line, "symbol %lu %n", &code.kernel, &name) == 1) {
        char *text = strndup(line + name, strcspn(line + name, "\n"));
        code.name = text;
        on_code((callback){1, gettid(), .kind = 10, 2, 1, &code}, &label, NULL);
        memset(text, '?', strlen(text));
    } else if (sscanf(line, "kernel %lu on %lu queue %lu from %lu to %lu threads %u by %u", &run.kernel, &run.agent, &run.queue, &start, &end, run.grid, run.workgroup) == 7) {
        run.agent += FIRST_GPU;
        assert(on_request(gettid(), 1, 11, 1, id, &label, NULL) == 0);
        if (is_started[counting_context]) count(run, (work_id){id, label});
        EMIT(buffer_of_kind[5], 1, 5, (hip_call){sizeof(hip_call), 5, 0, {id}, epoch + start, epoch + start + 1, gettid()});
        EMIT(buffer_of_kind[11], 1, 11, (dispatch){sizeof(dispatch), 11, 2, {id, label}, gettid(), epoch + start, epoch + end, run});
    } else if (sscanf(line, "copy %lu way %u agent %lu to %lu", &moved.bytes, &moved.operation, &moved.from, &moved.to) == 4) {
        moved.id.internal = id, moved.start = epoch, moved.end = epoch + 1000;
        EMIT(buffer_of_kind[10], 1, 10, moved);
    } else if (sscanf(line, "omit %lu", &end) == 1) {
        omitted = 1 << end;
    } else {
        assert(sscanf(line, "drop %lu", &end) == 1);
        pthread_mutex_lock(&lock);
        buffers[1].dropped += end;
        pthread_mutex_unlock(&lock);
    }
}

void sdk_register_table(void *table) {
    if (on_table) on_table(64, 0, 0, &table, 1, NULL);
}

static void finish(void) {
    memset(is_started, 0, sizeof is_started);
    client.finalise(client.data);
    phase = OVER;
}

void sdk_start(void) {
    struct { u64 size[IS_ONE]; const char *name; u32 handle; } id = {.handle = 7};
    tool *(*configure)(u32, const char *, u32, void *) = dlsym(RTLD_DEFAULT, "rocprofiler_configure");
    puts("the SDK has started");
    rocprofiler_get_timestamp(&epoch);
    phase = STARTING;
    tool *answer = configure(VERSION, "stand-in", 0, &id);
    if (answer) {
        client = *answer;
        assert(client.size == sizeof client && id.handle == 7 && strcmp(id.name, "rankscope") == 0);
        assert(client.initialise(NULL, client.data) == 0);
        atexit(finish);
    }
    phase = RUNNING;
}
