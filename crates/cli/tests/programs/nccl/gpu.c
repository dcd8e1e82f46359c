// A test aid that looks like CUDA's driver, or with AS_HIP like HIP's runtime and hipRTC. It is compiled
// against their real headers. Each stream is a thread, and the only module is the recorder's stamp.
// It aborts on a call that would ruin a capture or use a dead handle. $GPU_MAJOR is its generation,
// and with $GPU_REFUSES it loads no module.

#include "gpu.h"
#include "stand_in.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_TASKS = 1 << 14, RELAXED = 2, FAILED = 1, TICK_NS = 1 + 9 * AS_HIP };

typedef struct { void (*run)(long, long); long first, second; } Task;
typedef struct Queue { Task tasks[MOST_TASKS]; long added, done; } Queue;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static Queue *main_stream, *capture;
static __thread int capture_mode;
static void *registered;
static long module_number, stamps_launched;
static unsigned stamp_count;

static void await(long stream, long count) {
    pthread_mutex_lock(&mutex);
    while (((Queue *)stream)->done < count)
        pthread_cond_wait(&changed, &mutex);
    pthread_mutex_unlock(&mutex);
}

static void *serve(void *argument) {
    pthread_mutex_lock(&mutex);
    for (Queue *stream = argument;; stream->done++, pthread_cond_broadcast(&changed)) {
        while (stream->done == stream->added)
            pthread_cond_wait(&changed, &mutex);
        Task task = stream->tasks[stream->done % MOST_TASKS];
        pthread_mutex_unlock(&mutex);
        task.run(task.first, task.second);
        pthread_mutex_lock(&mutex);
    }
}

static Queue *new_stream(void) {
    Queue *stream = calloc(1, sizeof *stream);
    pthread_create(&(pthread_t){0}, NULL, serve, stream);
    return stream;
}

static Queue *queue_of(void *stream) {
    return capture ? capture : main_stream ? main_stream : (main_stream = new_stream());
}

static void add(void *stream, Task task) {
    Queue *queue = queue_of(stream);
    await((long)queue, queue->added - MOST_TASKS + 1);
    pthread_mutex_lock(&mutex);
    queue->tasks[queue->added++ % MOST_TASKS] = task;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
}

static void run_kernel(long kernel, long argument) { ((void (*)(long))kernel)(argument); }

void gpu_launch(void (*kernel)(long), long argument) { add(STREAM, (Task){run_kernel, (long)kernel, argument}); }
void gpu_synchronize(void) { await((long)queue_of(STREAM), queue_of(STREAM)->added); }
void gpu_begin_capture(void) { capture = calloc(1, sizeof *capture); }
void gpu_reset(void) { registered = NULL, module_number++; }
int gpu_stamps(void) { return stamps_launched; }

Graph *gpu_end_capture(void) {
    Graph *graph = capture;
    return capture = NULL, graph;
}

void gpu_replay(Graph *graph) {
    for (long node = 0; node < graph->added; node++)
        add(STREAM, graph->tasks[node]);
}

unsigned long gpu_ticks(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return ((time.tv_sec + 1700000000) * 1000000000 + time.tv_nsec) / TICK_NS;
}

static void stamp(long ring, long tag) {
    unsigned long index = __atomic_fetch_add(&stamp_count, 1, __ATOMIC_RELAXED);
    unsigned long *slot = (unsigned long *)ring + 2 * (index & 0xffff);
    __atomic_store_n(&slot[0], gpu_ticks(), __ATOMIC_RELEASE);
    __atomic_store_n(&slot[1], index >> 16 << 48 | tag, __ATOMIC_RELEASE);
}

static int launch_stamp(void *function, void *stream, void **arguments) {
    assert((long)function == module_number && *(void **)arguments[0] == registered);
    stamps_launched++;
    return add(stream, (Task){stamp, *(long *)arguments[0], *(long *)arguments[1]}), 0;
}

static int unsafe_in_capture(void) { return assert(!capture || capture_mode == RELAXED), 0; }

static int load(const char *image, const char *expected) {
    assert(strstr(image, expected));
    module_number++, stamp_count = 0;
    return getenv("GPU_REFUSES") ? FAILED : unsafe_in_capture();
}

static int find(void *function, const char *name) {
    return *(long *)function = module_number, strcmp(name, "rankscope_stamp");
}

static int exchange_mode(void *mode) {
    int before = capture_mode;
    return capture_mode = *(int *)mode, *(int *)mode = before, 0;
}

static int register_ring(void *ring) { return registered = ring, unsafe_in_capture(); }
static int on_gpu(void *answer, void *ring) { return *(void **)answer = ring, ring != registered; }

#if AS_HIP
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>

static const char CODE[] = "compiled for this GPU";

const char *hipGetErrorName(hipError_t error) { return "hipErrorInvalidValue"; }
hipError_t hipGetLastError(void) { return 0; }
hipError_t hipGetDevice(int *device) { return *device = 0; }
hipError_t hipSetDevice(int device) { return device != 0; }
hipError_t hipDeviceGetAttribute(int *kilohertz, hipDeviceAttribute_t which, int device) { return *kilohertz = 1000000 / TICK_NS, 0; }
hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus *status) { return *status = !!capture, 0; }
hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode) { return exchange_mode(mode); }
hipError_t hipHostRegister(void *start, size_t bytes, unsigned flags) { return register_ring(start); }
hipError_t hipHostGetDevicePointer(void **answer, void *start, unsigned flags) { return on_gpu(answer, start); }
hipError_t hipModuleLoadData(hipModule_t *module, const void *image) { return load(image, CODE); }
hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) { return find(function, name); }

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,
                                 unsigned block_z, unsigned shared, hipStream_t stream, void **arguments, void **extra) {
    return x * y * z * block_x * block_y * block_z != 1 || launch_stamp(function, stream, arguments);
}

hiprtcResult hiprtcCreateProgram(hiprtcProgram *program, const char *source, const char *name, int count, const char **texts, const char **names) {
    return !strstr(source, "rankscope_stamp");
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int count, const char **options) { return 0; }
hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t *bytes) { return *bytes = sizeof CODE, 0; }
hiprtcResult hiprtcGetCode(hiprtcProgram program, char *code) { return strcpy(code, CODE), 0; }
hiprtcResult hiprtcDestroyProgram(hiprtcProgram *program) { return 0; }
#else
#include <cuda.h>

static __thread CUcontext current;

CUresult cuInit(unsigned flags) { return 0; }
CUresult cuGetErrorName(CUresult status, const char **name) { return *name = "CUDA_ERROR_INVALID_VALUE", 0; }
CUresult cuDriverGetVersion(int *version) { return *version = 13000, 0; }
CUresult cuDeviceGetCount(int *count) { return *count = 1, 0; }
CUresult cuDeviceGetName(char *name, int room, CUdevice device) { return FAILED; }
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) { return FAILED; }
CUresult cuDeviceGetAttribute(int *major, CUdevice_attribute which, CUdevice device) { return *major = atoi(getenv("GPU_MAJOR") ?: "9"), 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { return *context = (CUcontext)&mutex, device != 0; }
CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return 0; }
CUresult cuCtxGetDevice(CUdevice *device) { return *device = 0; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = current, 0; }
CUresult cuCtxPushCurrent(CUcontext context) { return assert(!current), current = context, 0; }
CUresult cuCtxPopCurrent(CUcontext *context) { return current = NULL, 0; }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) { return *status = !!capture, 0; }
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) { return exchange_mode(mode); }
CUresult cuMemHostRegister(void *start, size_t bytes, unsigned flags) { return register_ring(start); }
CUresult cuMemHostGetDevicePointer(CUdeviceptr *answer, void *start, unsigned flags) { return on_gpu(answer, start); }
CUresult cuModuleLoadData(CUmodule *module, const void *image) { return load(image, ".entry rankscope_stamp"); }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) { return find(function, name); }

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra) {
    return !current || launch_stamp(function, config->hStream, arguments);
}
#endif
