// A test aid that looks like the CUDA driver to a tool: `cuInit` loads the tool.

#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "stand_in.h"

void (*stand_in_watcher)(enum Deed deed);

void stand_in(enum Deed deed) {
    if (stand_in_watcher) stand_in_watcher(deed);
}

CUresult cuInit(unsigned flags) {
    const char *tool = getenv("CUDA_INJECTION64_PATH");
    void *library = tool ? dlopen(tool, RTLD_NOW) : NULL;
    int (*start)(void) = library ? dlsym(library, "InitializeInjection") : NULL;
    if (start) start();
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    *version = getenv("DRIVER_VERSION") ? atoi(getenv("DRIVER_VERSION")) : 13000;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int room, CUdevice device) {
    snprintf(name, room, "Stand-in %d", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    for (int byte = 0; byte < 16; byte++) uuid->bytes[byte] = byte + device;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) { return *count = 2, CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = NULL, CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice *device) { return CUDA_ERROR_INVALID_CONTEXT; }
CUresult cuGetErrorName(CUresult status, const char **name) { return CUDA_ERROR_INVALID_VALUE; }
