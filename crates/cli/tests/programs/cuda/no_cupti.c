// Looks for CUPTI in a process that has none.

#define _GNU_SOURCE
#include <dlfcn.h>

extern int cuptiFinalize(void) __attribute__((weak));

int main(void) {
    return dlsym(RTLD_DEFAULT, "cuptiSubscribe") || dlsym(RTLD_NEXT, "cuptiActivityEnable") ||
           dlsym(dlopen(0, RTLD_NOW), "cuptiActivityEnable") || cuptiFinalize;
}
