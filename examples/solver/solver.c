// Heat spreading through a plate whose top edge is hot, by Jacobi iteration.
//
// Each rank owns a band of rows and swaps its outermost ones with its neighbours at every step.
// The bands are uneven on purpose: the last rank has twice the rows, and the others wait for it.
//
//     mpicc -O2 -g solver.c -lm -o solver
//     rankscope run -- mpiexec -n 4 ./solver [STEPS]

#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { COLUMNS = 1024, ROWS_PER_RANK = 128, STEPS_PER_CHECK = 10 };
enum { UPWARD, DOWNWARD };

typedef double Row[COLUMNS];

// Rows 1 to `rows` are this rank's. Rows 0 and `rows + 1` are copies of the neighbours'.
typedef struct {
    Row *now, *next;
    int rows;
    int above, below;
} Band;

static Band make_band(int rank, int ranks) {
    int first = rank == 0, last = rank == ranks - 1;
    int rows = last ? 2 * ROWS_PER_RANK : ROWS_PER_RANK;
    Band band = {
        .now = calloc(rows + 2, sizeof(Row)),
        .next = calloc(rows + 2, sizeof(Row)),
        .rows = rows,
        .above = first ? MPI_PROC_NULL : rank - 1,
        .below = last ? MPI_PROC_NULL : rank + 1,
    };
    if (!band.now || !band.next)
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);

    for (int row = 0; row < rows + 2; row++)
        for (int column = 0; column < COLUMNS; column++)
            band.now[row][column] = band.next[row][column] = first && row == 0 ? 100.0 : 20.0;
    return band;
}

static void exchange_halos(Band *band) {
    Row *rows = band->now;
    int last = band->rows;
    MPI_Comm all = MPI_COMM_WORLD;
    MPI_Request requests[4];
    MPI_Status statuses[4];

    MPI_Irecv(rows[0], COLUMNS, MPI_DOUBLE, band->above, DOWNWARD, all, &requests[0]);
    MPI_Irecv(rows[last + 1], COLUMNS, MPI_DOUBLE, band->below, UPWARD, all, &requests[1]);
    MPI_Isend(rows[1], COLUMNS, MPI_DOUBLE, band->above, UPWARD, all, &requests[2]);
    MPI_Isend(rows[last], COLUMNS, MPI_DOUBLE, band->below, DOWNWARD, all, &requests[3]);
    MPI_Waitall(4, requests, statuses);
}

// Moves every point to the mean of its neighbours, and returns the sum of the squared changes.
static double relax(Band *band) {
    Row *now = band->now, *next = band->next;
    double squares = 0;
    for (int row = 1; row <= band->rows; row++) {
        for (int column = 1; column < COLUMNS - 1; column++) {
            next[row][column] = (now[row - 1][column] + now[row + 1][column] +
                                 now[row][column - 1] + now[row][column + 1]) / 4;
            double change = next[row][column] - now[row][column];
            squares += change * change;
        }
    }
    band->now = next;
    band->next = now;
    return squares;
}

static double global_residual(double squares) {
    MPI_Allreduce(MPI_IN_PLACE, &squares, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sqrt(squares);
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    int most_steps = argc > 1 ? atoi(argv[1]) : 4000;
    MPI_Bcast(&most_steps, 1, MPI_INT, 0, MPI_COMM_WORLD);

    Band band = make_band(rank, ranks);
    double residual = INFINITY;
    int steps = 0;
    while (steps < most_steps && residual > 1e-3) {
        exchange_halos(&band);
        double squares = relax(&band);
        if (++steps % STEPS_PER_CHECK == 0)
            residual = global_residual(squares);
    }
    if (rank == 0)
        printf("residual %.4f after %d steps on %d ranks\n", residual, steps, ranks);

    free(band.now);
    free(band.next);
    MPI_Finalize();
}
