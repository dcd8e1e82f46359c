// Stands in for the CUDA driver and for CUPTI's profiler. Where they would hang, it aborts.
//
// Its chip counts `blocks__launched`, `blocks__doubled` (never in the same pass) and `blocks__share`.
// START_RESULT is what starting the profiler returns.

#include "stand_in.h"

#include <cassert>
#include <cstdlib>
#include <dlfcn.h>
#include <string>
#include <unistd.h>
#include <vector>

#include <cupti.h>
#include <cupti_profiler_host.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>

CUstream_st streams[2];
std::atomic<bool> holds_counters;
struct CUevent_st {
    CUstream stream;
    unsigned times_stuck;
};
struct CUpti_Profiler_Host_Object {
    std::string names;
};

static std::atomic<CUpti_CallbackFunc> subscriber;
static bool is_measuring;
static unsigned blocks, ranges, correlation;
static const CUcontext CONTEXT = (CUcontext)1;

static void wait_for_context() {
    for (auto &stream : streams) assert(!stream.is_stuck && !stream.is_capturing);
}

template <typename Effect>
static void driver_call(CUpti_CallbackId id, const void *arguments, const char *symbol, Effect effect) {
    CUresult result = CUDA_SUCCESS;
    uint64_t memo = ~0ull;
    CUpti_CallbackData data = {CUPTI_API_ENTER, "", arguments, &result, symbol, CONTEXT, 1, &memo, ++correlation};
    auto tell = [&] {
        if (auto callback = subscriber.load()) callback(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
    };
    tell();
    effect();
    data.callbackSite = CUPTI_API_EXIT;
    tell();
}

#define DRIVER(name, parameters, ...) extern "C" CUresult name parameters { __VA_ARGS__; return CUDA_SUCCESS; }
#define CUPTI(name, parameters, ...) extern "C" CUptiResult name parameters { __VA_ARGS__; return CUPTI_SUCCESS; }
#define PROFILER(name, type, ...) CUPTI(cupti##name, (CUpti_##type##_Params *p), __VA_ARGS__)

void start_cuda() {
    void *tool = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW);
    ((int (*)())dlsym(tool, "InitializeInjection"))();
}

void launch(const char *symbol, unsigned grid, CUstream stream, bool sticks) {
    cuLaunchKernel_params arguments = {(CUfunction)symbol, grid, 1, 1, 1, 1, 1, 0, stream};
    driver_call(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &arguments, symbol, [&] {
        stream->is_stuck |= sticks, stream->times_stuck += sticks;
        if (is_measuring) wait_for_context(), blocks = grid, ranges++;
        if (!strcmp(symbol, "slow")) sleep(2);
    });
}

void capture(CUstream stream, bool begins) {
    auto id = begins ? CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture_v2 : CUPTI_DRIVER_TRACE_CBID_cuStreamEndCapture;
    driver_call(id, &stream, nullptr, [&] { stream->is_capturing = begins; });
}

DRIVER(cuInit, (unsigned))
DRIVER(cuGetErrorName, (CUresult, const char **))
DRIVER(cuDriverGetVersion, (int *version), *version = CUDA_VERSION)
DRIVER(cuDeviceGetCount, (int *count), *count = 1)
DRIVER(cuDeviceGetName, (char *, int, CUdevice))
DRIVER(cuDeviceGetUuid_v2, (CUuuid *, CUdevice))
DRIVER(cuDevicePrimaryCtxGetState, (CUdevice, unsigned *, int *))
DRIVER(cuCtxGetCurrent, (CUcontext *context), *context = CONTEXT)
DRIVER(cuCtxGetDevice, (CUdevice *device), *device = 0)
DRIVER(cuStreamGetId, (CUstream stream, unsigned long long *id), *id = stream - streams)
DRIVER(cuStreamQuery, (CUstream stream), if (stream->is_stuck) return CUDA_ERROR_NOT_READY)
DRIVER(cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus *status), *status = CUstreamCaptureStatus(stream->is_capturing))
DRIVER(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *))
DRIVER(cuEventCreate, (CUevent *event, unsigned), *event = new CUevent_st)
DRIVER(cuEventRecord, (CUevent event, CUstream stream), assert(!stream->is_capturing), *event = {stream, stream->times_stuck})
DRIVER(cuEventQuery, (CUevent event), if (event->times_stuck == event->stream->times_stuck) return cuStreamQuery(event->stream))
DRIVER(cuEventDestroy_v2, (CUevent event), delete event)

CUPTI(cuptiGetVersion, (uint32_t *version), *version = CUPTI_API_VERSION)
CUPTI(cuptiGetResultString, (CUptiResult, const char **))
CUPTI(cuptiSubscribe, (CUpti_SubscriberHandle *, CUpti_CallbackFunc callback, void *), subscriber = callback)
CUPTI(cuptiEnableCallback, (uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain, CUpti_CallbackId))
CUPTI(cuptiUnsubscribe, (CUpti_SubscriberHandle), subscriber = nullptr)
CUPTI(cuptiFinalize, (), assert(!subscriber && !is_measuring && !holds_counters))

// It traces nothing.
CUPTI(cuptiSetThreadIdType, (CUpti_ActivityThreadIdType))
CUPTI(cuptiGetTimestamp, (uint64_t *))
CUPTI(cuptiGetCallbackName, (CUpti_CallbackDomain, uint32_t, const char **))
CUPTI(cuptiActivityRegisterCallbacks, (CUpti_BuffersCallbackRequestFunc, CUpti_BuffersCallbackCompleteFunc))
CUPTI(cuptiActivityEnable, (CUpti_ActivityKind))
CUPTI(cuptiActivityDisable, (CUpti_ActivityKind))
CUPTI(cuptiActivityFlushAll, (uint32_t))
CUPTI(cuptiActivityGetNextRecord, (uint8_t *, size_t, CUpti_Activity **))
CUPTI(cuptiActivityGetNumDroppedRecords, (CUcontext, uint32_t, size_t *))

static bool has(const std::string &text, const char *part) { return text.find(part) != text.npos; }
static std::string configured;
static const char *CHIP = "XX100", *SUFFIXES[] = {".sum", ".ratio"};
static const char *NAMES[] = {"blocks__launched", "blocks__doubled", "blocks__share"};

static CUptiResult start() {
    wait_for_context();
    auto result = CUptiResult(getenv("START_RESULT") ? atoi(getenv("START_RESULT")) : 0);
    is_measuring = result == CUPTI_SUCCESS;
    return result;
}

static double value(const char *name) {
    assert(has(configured, name));
    return has(name, "share") ? blocks / 8.0 : has(name, "doubled") ? 2.0 * blocks : blocks * 0x1p40 + 1;
}

PROFILER(ProfilerInitialize, Profiler_Initialize)
PROFILER(DeviceGetChipName, Device_GetChipName, p->pChipName = CHIP)
PROFILER(ProfilerHostGetSupportedChips, Profiler_Host_GetSupportedChips, p->numChips = 1, p->ppChipNames = &CHIP)
PROFILER(ProfilerHostInitialize, Profiler_Host_Initialize, p->pHostObject = new CUpti_Profiler_Host_Object)
PROFILER(ProfilerHostDeinitialize, Profiler_Host_Deinitialize, delete p->pHostObject)
PROFILER(ProfilerHostGetBaseMetrics, Profiler_Host_GetBaseMetrics, p->ppMetricNames = NAMES, p->numMetrics = p->metricType ? 0 : 3)
PROFILER(ProfilerHostGetSubMetrics, Profiler_Host_GetSubMetrics, p->ppSubMetrics = SUFFIXES, p->numOfSubmetrics = 2)
PROFILER(ProfilerHostGetMetricProperties, Profiler_Host_GetMetricProperties,
         if (!has(p->pMetricName, "blocks__")) return CUPTI_ERROR_INVALID_METRIC_NAME;
         p->metricType = CUpti_MetricType(has(p->pMetricName, "share")))
PROFILER(ProfilerHostConfigAddMetrics, Profiler_Host_ConfigAddMetrics,
         for (size_t i = 0; i < p->numMetrics; i++) p->pHostObject->names += p->ppMetricNames[i])
PROFILER(ProfilerHostGetConfigImageSize, Profiler_Host_GetConfigImageSize, p->configImageSize = p->pHostObject->names.size() + 1)
PROFILER(ProfilerHostGetConfigImage, Profiler_Host_GetConfigImage, strcpy((char *)p->pConfigImage, p->pHostObject->names.c_str()))
PROFILER(ProfilerHostGetNumOfPasses, Profiler_Host_GetNumOfPasses,
         p->numOfPasses = 1 + (has((char *)p->pConfigImage, "launched") && has((char *)p->pConfigImage, "doubled")))
PROFILER(ProfilerHostEvaluateToGpuValues, Profiler_Host_EvaluateToGpuValues,
         for (size_t i = 0; i < p->numMetrics; i++) p->pMetricValues[i] = value(p->ppMetricNames[i]))

PROFILER(RangeProfilerEnable, RangeProfiler_Enable, configured.clear(), holds_counters = true)
PROFILER(RangeProfilerDisable, RangeProfiler_Disable, wait_for_context(), holds_counters = false)
PROFILER(RangeProfilerGetCounterDataSize, RangeProfiler_GetCounterDataSize, p->counterDataSize = 1)
PROFILER(RangeProfilerCounterDataImageInitialize, RangeProfiler_CounterDataImage_Initialize, ranges = 0)
// Like the real one, it keeps to its first configuration.
PROFILER(RangeProfilerSetConfig, RangeProfiler_SetConfig, if (configured.empty()) configured = (char *)p->pConfig)
PROFILER(RangeProfilerStart, RangeProfiler_Start, return start())
PROFILER(RangeProfilerStop, RangeProfiler_Stop, is_measuring = false)
PROFILER(RangeProfilerDecodeData, RangeProfiler_DecodeData)
PROFILER(RangeProfilerGetCounterDataInfo, RangeProfiler_GetCounterDataInfo, p->numTotalRanges = ranges)
