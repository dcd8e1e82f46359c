// Copies until there is a file named go. Once there is one named profile, a profiler of its own starts,
// which loads CUPTI privately. At the end it prints how many copies that has missed.

#include <cupti.h>
#include <dlfcn.h>
#include <rankscope.h>
#include <stdio.h>
#include <unistd.h>

#include "stand_in.h"

#define CUPTI(name) ((__typeof__(&name))dlsym(dlopen("./libcupti.so.13", RTLD_NOW), #name))

static int missed;
static _Alignas(8) uint8_t own[1 << 16];

static void lend(uint8_t **buffer, size_t *size, size_t *most_records) {
    *buffer = own, *size = sizeof own, *most_records = 0;
}

static void take_back(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
    for (CUpti_Activity *record = NULL; !CUPTI(cuptiActivityGetNextRecord)(buffer, used, &record);)
        missed--;
}

int main(void) {
    int is_profiling = 0;
    cuInit(0);
    rankscope_mark("started");
    while (access("go", F_OK)) {
        if (!is_profiling && !access("profile", F_OK)) {
            CUPTI(cuptiActivityRegisterCallbacks)(lend, take_back);
            CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_MEMCPY2);
            is_profiling = 1;
        }
        stand_in(PEER_COPY);
        if (is_profiling) missed++, CUPTI(cuptiActivityFlushAll)(0);
        usleep(20000);
    }
    printf("%d\n", is_profiling ? missed : -1);
}
