// A plugin that brings its own copy of libgomp, as Python's wheels do, beside one that all can see.
// Usage: two_libgomps PLUGIN before|after, which says when the plugin is loaded.

#ifdef _OPENMP
static void count_twice(int *count) {
#pragma omp for schedule(dynamic)
    for (int index = 0; index < 100; index++)
        __atomic_add_fetch(count, 1, __ATOMIC_RELAXED);
#pragma omp for
    for (int index = 0; index < 100; index++)
        __atomic_add_fetch(count, 1, __ATOMIC_RELAXED);
}

int work(void) {
    int count = 0;
#pragma omp parallel num_threads(3)
    count_twice(&count);
    return count;
}
#else
#include <assert.h>
#include <dlfcn.h>
#include <string.h>

int main(int argc, char **argv) {
    if (strcmp(argv[2], "before") == 0)
        assert(dlopen(argv[1], RTLD_NOW));
    assert(dlopen("libgomp.so.1", RTLD_NOW | RTLD_GLOBAL));
    int (*work)(void) = dlsym(dlopen(argv[1], RTLD_NOW), "work");
    assert(work() == 200);
}
#endif
