// Looks functions up by name, prints which exist, and calls one through its address. On 2 ranks.

#define _GNU_SOURCE
#include <dlfcn.h>

#include "common.h"

int main(int argc, char **argv) {
    CALL(MPI_Init(&argc, &argv));
    const char *names[] = {"MPI_Send", "MPI_Send_c", "MPI_Session_init", "PMPI_Isendrecv", "ncclSend"};
    for (size_t i = 0; me == 0 && i < sizeof names / sizeof *names; i++)
        printf("%s: %s\n", names[i], dlsym(RTLD_DEFAULT, names[i]) ? "found" : "absent");

    int (*MPI_Barrier)(MPI_Comm) = dlsym(RTLD_DEFAULT, "MPI_Barrier");
    CALL(MPI_Barrier(WORLD));
    CALL(MPI_Finalize());
}
