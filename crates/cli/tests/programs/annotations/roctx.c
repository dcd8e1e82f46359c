// With -DLIBRARY, a stand-in for AMD's. Otherwise a program that uses it, and plays Kokkos's part.

#include <assert.h>
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

int roctxRangePushA(const char *), roctxRangePop(void);
void roctxMarkA(const char *), roctxRangeStop(uint64_t);
uint64_t roctxRangeStartA(const char *);

#ifdef LIBRARY
static int level, ranges;
int roctxRangePushA(const char *name) { return level++; }
int roctxRangePop(void) { return --level; }
void roctxMarkA(const char *name) {}
uint64_t roctxRangeStartA(const char *name) { return ++ranges; }
void roctxRangeStop(uint64_t id) {}
#else
#define KOKKOS(name, ...) ((void (*)())dlsym(tool, "kokkosp_" name))(__VA_ARGS__)

int main(void) {
    // The older of AMD's libraries has no pause, and a program that looks must not find ours.
    assert(!dlsym(RTLD_DEFAULT, "roctxProfilerPause"));
    assert(roctxRangePushA("outer") == 0 && roctxRangePushA("inner") == 1);
    uint64_t range = roctxRangeStartA("range");
    assert(range == 1 && roctxRangePop() == 1);
    roctxMarkA("tick");

    void *tool = dlopen(getenv("KOKKOS_TOOLS_LIBS"), RTLD_NOW | RTLD_GLOBAL);
    bool wants_fences = true;
    uint32_t section;
    uint64_t id;
    KOKKOS("request_tool_settings", 1, &wants_fences);
    assert(!wants_fences);
    KOKKOS("create_profile_section", "section", &section);
    KOKKOS("start_profile_section", section);
    KOKKOS("push_profile_region", "phase");
    KOKKOS("begin_parallel_reduce", "dot", 0, &id);
    KOKKOS("end_parallel_reduce", id);
    KOKKOS("stop_profile_section", section);
    KOKKOS("pop_profile_region");
    KOKKOS("profile_event", "tick");

    roctxRangePop();
    roctxRangeStop(range);
}
#endif
