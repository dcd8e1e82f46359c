// The least that a CUPTI client can do with the records that `--gpu` asks for: throw them away.
// If CAPTURE names a file, they go there, for the stand-in CUPTI of the tests to replay: CUPTI's
// time, and then for each record two sizes, its bytes and its name.
#include <cupti.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BUFFER = 4 << 20 };

static FILE *capture;

static const char *name_of(CUpti_Activity *record) {
    const char *name = "";
    CUpti_ActivityAPI *call = (CUpti_ActivityAPI *)record;
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
        name = ((CUpti_ActivityKernel9 *)record)->name;
    if (record->kind == CUPTI_ACTIVITY_KIND_RUNTIME)
        cuptiGetCallbackName(CUPTI_CB_DOMAIN_RUNTIME_API, call->cbid, &name);
    if (record->kind == CUPTI_ACTIVITY_KIND_DRIVER)
        cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, call->cbid, &name);
    return name;
}

static void save(uint8_t *buffer, size_t used) {
    CUpti_Activity *next = NULL;
    for (int more = !cuptiActivityGetNextRecord(buffer, used, &next); more;) {
        CUpti_Activity *record = next;
        more = !cuptiActivityGetNextRecord(buffer, used, &next);
        const char *name = name_of(record);
        uint8_t *end = more ? (uint8_t *)next : buffer + used;
        uint32_t sizes[] = {end - (uint8_t *)record, strlen(name) + 1};
        fwrite(sizes, sizeof sizes, 1, capture);
        fwrite(record, sizes[0], 1, capture);
        fwrite(name, sizes[1], 1, capture);
    }
}

static void lend(uint8_t **buffer, size_t *size, size_t *most_records) {
    *buffer = malloc(BUFFER), *size = BUFFER, *most_records = 0;
}

static void take_back(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size,
                      size_t used) {
    if (capture) save(buffer, used);
    free(buffer);
}

static void flush(void) { cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); }

int InitializeInjection(void) {
    const CUpti_ActivityKind kinds[] = {
        CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
        CUPTI_ACTIVITY_KIND_MEMCPY2,           CUPTI_ACTIVITY_KIND_MEMSET,
        CUPTI_ACTIVITY_KIND_RUNTIME,           CUPTI_ACTIVITY_KIND_DRIVER,
    };
    uint64_t now;
    if (getenv("CAPTURE") && (capture = fopen(getenv("CAPTURE"), "w")) && !cuptiGetTimestamp(&now))
        fwrite(&now, sizeof now, 1, capture);
    cuptiSetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
    cuptiActivityRegisterCallbacks(lend, take_back);
    for (size_t kind = 0; kind < sizeof kinds / sizeof *kinds; kind++)
        if (cuptiActivityEnable(kinds[kind])) abort();
#if CUPTI_API_VERSION >= 26
#define RUNTIME(call) cuptiActivityEnableRuntimeApi(CUPTI_RUNTIME_TRACE_CBID_##call, 0)
#define DRIVER(call) cuptiActivityEnableDriverApi(CUPTI_DRIVER_TRACE_CBID_##call, 0)
    if (!capture) {
        RUNTIME(cudaGetLastError_v3020), RUNTIME(cudaPeekAtLastError_v3020);
        RUNTIME(cudaGetDevice_v3020), RUNTIME(cudaStreamIsCapturing_v10000);
        DRIVER(cuCtxGetDevice), DRIVER(cuCtxGetCurrent), DRIVER(cuDevicePrimaryCtxGetState);
        DRIVER(cuKernelGetAttribute), DRIVER(cuKernelGetName);
    }
#endif
    atexit(flush);
    return 1;
}
