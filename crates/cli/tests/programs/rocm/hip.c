// A test aid that looks like HIP's runtime. It looks for tools as rocprofiler-register does, and
// so it aborts if there is a tool and no SDK.

#define _GNU_SOURCE
#include "stand_in.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *sdk;

// The real one does this when a library registers its kernels, before `main`.
__attribute__((constructor)) static void look_for_tools(void) {
    if (!dlsym(RTLD_DEFAULT, "rocprofiler_configure") && !getenv("ROCP_TOOL_LIBRARIES")) return;
    if (!(sdk = dlopen("librocprofiler-sdk.so", RTLD_LAZY | RTLD_GLOBAL))) abort();
    ((void (*)(void))dlsym(sdk, "sdk_start"))();
}

void perform(const char *line) {
    if (sdk) ((void (*)(const char *))dlsym(sdk, "sdk_perform"))(line);
}

void register_table(void *table) {
    if (sdk) ((void (*)(void *))dlsym(sdk, "sdk_register_table"))(table);
}

int hipGetDeviceCount(int *count) { return *count = 2, 0; }
int hipGetDevice(int *device) { return *device = 1, 0; }
int hipDeviceGetAttribute(int *value, int which, int device) { return *value = 100000, which != 10017; }
int hipDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { return *active = device == 1, 0; }
int hipDeviceGetName(char *name, int room, int device) { return strcpy(name, "Instinct"), 0; }
int hipDeviceGetPCIBusId(char *text, int room, int device) { return sprintf(text, "0001:c%d:00.0", device), 0; }
