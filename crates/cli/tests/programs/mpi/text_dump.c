// The ranks spend most of their time turning numbers into text, for files that are quick to write.

#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { VALUES = 100000, STEPS = 40 };
static char text[VALUES * 32];

static int to_text(int step) {
    int length = 0;
    for (int index = 0; index < VALUES; index++)
        length += sprintf(text + length, "%.17g\n", index * 0.1234567 + step);
    return length;
}

static void write_output(FILE *file, int step) {
    rewind(file);
    fwrite(text, 1, to_text(step), file);
}

int main(int argc, char **argv) {
    int rank;
    char name[32];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    sprintf(name, "dump-%d.txt", rank);
    FILE *file = fopen(name, "w");
    for (int step = 0; step < STEPS; step++) {
        usleep(10000);
        write_output(file, step);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    fclose(file);
    MPI_Finalize();
}
