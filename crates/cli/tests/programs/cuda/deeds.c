// Starts CUDA, and does what each argument names.

#include <cuda.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "stand_in.h"

static void print_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("%ld%09ld\n", now.tv_sec, now.tv_nsec);
}

int main(int count, char **arguments) {
    cuInit(0);
    for (char **word = arguments + 1; *word; word++) {
        if (!strcmp(*word, "work")) stand_in(KNOWN_WORK);
        else if (!strcmp(*word, "spin")) stand_in(KNOWN_WORK_WITH_SPIN_RUNNING);
        else if (!strcmp(*word, "end-spin")) stand_in(END_SPIN);
        else if (!strcmp(*word, "queries")) stand_in(QUERIES);
        else if (!strcmp(*word, "peer-copy")) stand_in(PEER_COPY);
        else if (!strcmp(*word, "drop")) stand_in(DROP_SEVEN);
        else if (!strcmp(*word, "await-flush")) stand_in(AWAIT_FLUSH);
        else if (!strcmp(*word, "clock")) print_clock();
        else if (!strcmp(*word, "kill")) raise(SIGKILL);
        else if (!strcmp(*word, "fork")) {
            int status;
            if (!fork()) exit(0);
            if (wait(&status) < 0 || status) return 1;
        } else return 2;
    }
}
