// A test aid that replays records from a real CUPTI 13.0. As there, an unfinished record stops
// the iterator, and holds back its buffer and the later ones. Here it is marked by having no kind.

#include <cupti.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "stand_in.h"

#define LOCKED for (int once = !pthread_mutex_lock(&lock); once; once = pthread_mutex_unlock(&lock))

enum { RECORDS_IN_A_BUFFER = 70, MOST = 1000 };

static struct { uint32_t size; CUpti_Activity *bytes; char *name; } known[MOST];
static struct { uint8_t *start; size_t size, used, records; } buffers[MOST];
static size_t records, lent, returned, dropped, sizes[CUPTI_ACTIVITY_KIND_COUNT];
static int enabled[CUPTI_ACTIVITY_KIND_COUNT], is_open;
static char left_out[CUPTI_ACTIVITY_KIND_COUNT][MOST];
static _Atomic int flushes;
static uint64_t clock_offset;
static CUpti_ActivityKernel9 *running;
static CUpti_ActivityThreadIdType thread_ids;
static CUpti_BuffersCallbackRequestFunc borrow;
static CUpti_BuffersCallbackCompleteFunc give_back;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static uint64_t monotonic(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static int is_call(CUpti_Activity *record) {
    return record->kind == CUPTI_ACTIVITY_KIND_RUNTIME ||
           record->kind == CUPTI_ACTIVITY_KIND_DRIVER;
}

static void add(CUpti_Activity *record, size_t size, int is_running) {
    if (!enabled[record->kind]) return;
    if (is_call(record) && left_out[record->kind][((CUpti_ActivityAPI *)record)->cbid]) return;
    if (!is_open || buffers[lent - 1].records == RECORDS_IN_A_BUFFER) {
        size_t most_records;
        borrow(&buffers[lent].start, &buffers[lent].size, &most_records);
        if (!buffers[lent].start) return (void)dropped++;
        lent++, is_open = 1;
    }
    CUpti_Activity *place = (void *)(buffers[lent - 1].start + buffers[lent - 1].used);
    sizes[record->kind] = size, buffers[lent - 1].used += size, buffers[lent - 1].records++;
    memcpy((char *)place + sizeof record->kind, (char *)record + sizeof record->kind, size - 4);
    if (is_running) running = (void *)place;
    else __atomic_store_n((int *)place, record->kind, __ATOMIC_RELEASE);
}

static void end_spin(int has_times) {
    if (!running) return;
    if (!has_times) running->start = running->end = 0;
    __atomic_store_n((int *)running, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, __ATOMIC_RELEASE);
    running = NULL;
}

static void replay(enum Deed deed) {
    for (size_t index = 0; index < records; index++) {
        const char *name = known[index].name;
        if (deed == QUERIES && !strncmp(name, "cudaMalloc", 10)) return;
        if (is_call(known[index].bytes))
            ((CUpti_ActivityAPI *)known[index].bytes)->processId = getpid();
        int is_running = deed == KNOWN_WORK_WITH_SPIN_RUNNING && !strcmp(name, "spin");
        add(known[index].bytes, known[index].size, is_running);
    }
}

static void peer_copy(void) {
    uint64_t now = monotonic() + clock_offset;
    CUpti_ActivityMemcpyPtoP4 copy = {
        .kind = CUPTI_ACTIVITY_KIND_MEMCPY2, .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP,
        .bytes = 512, .start = now, .end = now + 900, .deviceId = 1, .srcDeviceId = 1,
    };
    add((CUpti_Activity *)&copy, sizeof copy, 0);
}

static void watch(enum Deed deed) {
    if (deed == AWAIT_FLUSH)
        for (int before = flushes; flushes < before + 2;) usleep(1000);
    else LOCKED switch (deed) {
        case END_SPIN: end_spin(1); break;
        case PEER_COPY: peer_copy(); break;
        case DROP_SEVEN: dropped += 7; break;
        default: replay(deed);
    }
}

// Its clock starts where the captured one did, so the records keep their times.
__attribute__((constructor)) static void load(void) {
    FILE *file = fopen(CAPTURE, "r");
    if (!file || !fread(&clock_offset, sizeof clock_offset, 1, file)) abort();
    clock_offset -= monotonic();
    for (uint32_t size[2]; fread(size, sizeof size, 1, file); records++) {
        CUpti_Activity *bytes = known[records].bytes = malloc(known[records].size = size[0]);
        char *name = known[records].name = malloc(size[1]);
        if (!fread(bytes, size[0], 1, file) || !fread(name, size[1], 1, file)) abort();
        if (bytes->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
            ((CUpti_ActivityKernel9 *)bytes)->name = name;
    }
    fclose(file);
    stand_in_watcher = watch;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    LOCKED {
        if (flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) end_spin(0);
        for (is_open = 0; returned < lent; returned++) {
            uint8_t *start = buffers[returned].start, *held = (uint8_t *)running;
            if (start <= held && held < start + buffers[returned].size) break;
            give_back(NULL, 0, start, buffers[returned].size, buffers[returned].used);
        }
        flushes++;
    }
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + sizes[(*record)->kind] : buffer;
    if (next >= buffer + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    if (!__atomic_load_n((int *)next, __ATOMIC_ACQUIRE)) return CUPTI_ERROR_INVALID_KIND;
    return *record = (CUpti_Activity *)next, CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
    CUpti_ActivityKind kind = domain == CUPTI_CB_DOMAIN_DRIVER_API    ? CUPTI_ACTIVITY_KIND_DRIVER
                              : domain == CUPTI_CB_DOMAIN_RUNTIME_API ? CUPTI_ACTIVITY_KIND_RUNTIME
                                                                      : CUPTI_ACTIVITY_KIND_INVALID;
    for (size_t index = 0; index < records; index++) {
        CUpti_ActivityAPI *call = (void *)known[index].bytes;
        if (call->kind == kind && call->cbid == id) return *name = known[index].name, CUPTI_SUCCESS;
    }
    return CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
    LOCKED borrow = request, give_back = complete;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
    LOCKED *count = dropped, dropped = 0;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    if (getenv("CUPTI_REFUSES")) return CUPTI_ERROR_INSUFFICIENT_PRIVILEGES;
    LOCKED enabled[kind] = 1;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId id, uint8_t enable) {
    return left_out[CUPTI_ACTIVITY_KIND_RUNTIME][id] = !enable, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId id, uint8_t enable) {
    return left_out[CUPTI_ACTIVITY_KIND_DRIVER][id] = !enable, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    LOCKED enabled[kind] = 0;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult status, const char **name) {
    if (status != CUPTI_ERROR_INSUFFICIENT_PRIVILEGES) return CUPTI_ERROR_INVALID_PARAMETER;
    return *name = "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES", CUPTI_SUCCESS;
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) { return thread_ids = type, 0; }
CUptiResult cuptiGetThreadIdType(CUpti_ActivityThreadIdType *type) { return *type = thread_ids, 0; }
CUptiResult cuptiGetTimestamp(uint64_t *time) { return *time = monotonic() + clock_offset, 0; }
CUptiResult cuptiGetVersion(uint32_t *version) { return *version = 130001, 0; }
