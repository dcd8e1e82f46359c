// Launches `scale<float>` with grids of 1 to 4 and `fill` between them. With an argument, it goes on
// to launch `scale<float>` beside all that a measurement must not wait for, and once after.

#include "stand_in.h"

static void scale(unsigned grid) { launch("_ZN4grid5scaleIfEEvPT_", grid, &streams[0]); }

int main(int words, char **) {
    start_cuda();
    for (unsigned grid = 1; grid <= 4; grid++) {
        scale(grid);
        launch("fill", 100, &streams[0]);
    }
    if (words == 1) return 0;

    CUstream_st *other = &streams[1];
    launch("ncclDevKernel_AllReduce", 1, other, true);
    scale(1000);
    other->is_stuck = false;
    launch_in_library(other);
    scale(1000);
    other->is_stuck = false;
    launch("spin", 1, other, true);
    scale(1000);
    scale(1000);
    other->is_stuck = false;
    capture(other, true);
    launch("fill", 1000, other);
    scale(1000);
    capture(other, false);
    scale(5);
    // It ends with a peer missing.
    launch("ncclDevKernel_AllReduce", 1, other, true);
}
