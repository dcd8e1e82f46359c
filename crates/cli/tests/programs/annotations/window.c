// For --delay 1s --duration 2s. It keeps well clear of both edges, and prints its marks inside.

#include <rankscope.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(void) {
    double start = seconds();
    int inside = 0;
    rankscope_push("whole");
    rankscope_mark("before");
    for (usleep(1700000); inside == 0 || seconds() < start + 2.2; usleep(10000))
        rankscope_mark("inside"), inside++;
    usleep(1600000);
    // Several megabytes of log, which must not be kept.
    for (int value = 0; value < 1500000; value++)
        rankscope_counter("after", 1.0 / (value + 1));
    printf("%d\n", inside);
}
