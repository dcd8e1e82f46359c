// A program with a profiler of its own, which wants kernels alone. It prints what that was given.
// With an argument, the profiler starts before CUDA. With BY_DLSYM, it loads CUPTI privately.

#include <cupti.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "stand_in.h"

#ifdef BY_DLSYM
#define CUPTI(name) ((__typeof__(&name))dlsym(dlopen("./libcupti.so.13", RTLD_NOW), #name))
#else
#define CUPTI(name) name
#endif

static int kernels, others, strange_buffers;
static _Alignas(8) uint8_t own[1 << 16];

static void lend(uint8_t **buffer, size_t *size, size_t *most_records) {
    *buffer = own, *size = sizeof own, *most_records = 0;
}

static void take_back(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size,
                      size_t used) {
    strange_buffers += buffer != own;
    for (CUpti_Activity *record = NULL; !CUPTI(cuptiActivityGetNextRecord)(buffer, used, &record);)
        record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL ? kernels++ : others++;
}

int main(int count, char **arguments) {
    int comes_first = count > 1;
    if (!comes_first) cuInit(0), stand_in(KNOWN_WORK);
    if (CUPTI(cuptiActivityRegisterCallbacks)(lend, take_back)) return 1;
    if (CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)) return 1;
    if (comes_first) cuInit(0);
    stand_in(KNOWN_WORK);
    CUPTI(cuptiActivityFlushAll)(0);

    CUpti_ActivityThreadIdType ids;
    CUPTI(cuptiGetThreadIdType)(&ids);
    printf("%d kernels, %d others, %d strange buffers, ids %d\n", kernels, others,
           strange_buffers, ids);
}
