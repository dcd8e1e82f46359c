// A test aid in the shape of Open MPI 6: a library with MPI's functions, whose predefined handles are
// in one that it needs. That is the real Open MPI 4.

#define _GNU_SOURCE
#include <dlfcn.h>

typedef int Function(void *, void *, void *, void *, void *, void *, void *);

#define FORWARD(name)                                                                              \
    int PMPI_##name(void *a, void *b, void *c, void *d, void *e, void *f, void *g) {               \
        return ((Function *)dlsym(RTLD_NEXT, "PMPI_" #name))(a, b, c, d, e, f, g);                 \
    }                                                                                              \
    Function MPI_##name __attribute__((alias("PMPI_" #name)));

FORWARD(Init)
FORWARD(Comm_rank)
FORWARD(Allreduce)
FORWARD(Finalize)
