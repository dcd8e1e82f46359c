// Stands in for CUDA's driver. The job starts it through `stand_in`, so nobody may call cuInit.

#include <cuda.h>
#include <stdio.h>
#include <string.h>

#include "stand_in.h"

struct stand_in stand_in;

CUresult cuInit(unsigned flags) { abort(); }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = NULL, CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice *device) { return CUDA_ERROR_INVALID_CONTEXT; }
CUresult cuGetErrorName(CUresult error, const char **name) { return CUDA_ERROR_INVALID_VALUE; }
CUresult cuDriverGetVersion(int *version) { return *version = 12080, CUDA_SUCCESS; }

CUresult cuDeviceGetCount(int *count) {
    CUresult result = stand_in.is_initialised ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
    stand_in.device_counts++;
    return *count = DEVICES, result;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    stand_in.context_checks++;
    return *flags = 0, *active = stand_in.has_context[device], CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int room, CUdevice device) {
    return snprintf(name, room, "Stand-in %d", device), CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    return memset(uuid, device + 1, sizeof *uuid), CUDA_SUCCESS;
}
