// A program without MPI or NCCL that checks whether they are there.

#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

__attribute__((weak)) int MPI_Init(int *, char ***);
__attribute__((weak)) int MPI_Finalize(void);
__attribute__((weak)) int ncclGetVersion(int *);

static void by_dlsym(void) {
    void *scopes[] = {RTLD_DEFAULT, RTLD_NEXT, dlopen(NULL, RTLD_NOW)};
    const char *names[] = {"MPI_Init", "PMPI_Send", "ncclAllReduce", "ncclGetVersion"};
    for (size_t scope = 0; scope < sizeof scopes / sizeof *scopes; scope++) {
        for (size_t name = 0; name < sizeof names / sizeof *names; name++) {
            assert(!dlsym(scopes[scope], names[name]));
            assert(dlerror());
        }
        assert(dlsym(scopes[scope], "getpid"));
        assert(!dlerror());
    }
}

static void by_weak_reference(void) {
    assert(!MPI_Init && !ncclGetVersion);
}

// A lazily bound call cannot be kept from finding the recorder, so it must fail politely.
static void by_call(void) {
    assert(MPI_Finalize() != 0);
}

int main(int argc, char **argv) {
    if (strcmp(argv[1], "dlsym") == 0)
        by_dlsym();
    else if (strcmp(argv[1], "weak") == 0)
        by_weak_reference();
    else
        by_call();
}
