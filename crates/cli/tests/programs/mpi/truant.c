// Rank 1 stays away from each barrier until there is a file go-N, with N from 1.
// Usage: truant BARRIERS

#include "common.h"

int main(int argc, char **argv) {
    CALL(MPI_Init(&argc, &argv));
    for (int barrier = 1; barrier <= atoi(argv[1]); barrier++) {
        char name[20];
        sprintf(name, "go-%d", barrier);
        while (me == 1 && access(name, F_OK) != 0)
            usleep(10000);
        MPI_Barrier(WORLD);
    }
    CALL(MPI_Finalize());
}
