// Steps until there is a file named go. Rank 1 is slow while there is one named slow, and stays away
// while there is one named hang.

#include "common.h"

static int exists(const char *file) { return access(file, F_OK) == 0; }

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &me);
    for (int all = 0, own; !all;) {
        usleep(me == 1 && exists("slow") ? 150000 : 50000);
        while (me == 1 && exists("hang"))
            usleep(10000);
        own = exists("go");
        MPI_Allreduce(&own, &all, 1, MPI_INT, MPI_LAND, WORLD);
    }
    MPI_Finalize();
}
