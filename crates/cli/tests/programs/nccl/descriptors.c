// Closes every descriptor again and again, and opens files of its own under their numbers.
// A real MPI would not survive that.

#define _GNU_SOURCE
#include <sys/stat.h>
#include <time.h>

#include "common.h"

enum { FILES = 70 };

static void work(ncclComm_t comm, int calls) {
    REPEAT(calls, ncclAllReduce(out, in, 0, ncclFloat32, ncclSum, comm, STREAM));
}

int main(void) {
    ncclComm_t comm = join(1, 0);
    work(comm, 1000);
    usleep(200000);
    for (time_t end = time(NULL) + 4; time(NULL) < end;) {
        closefrom(3);
        open_ledger();
        int files[FILES];
        for (int i = 0; i < FILES; i++)
            assert((files[i] = open("own", O_RDWR | O_CREAT, 0600)) >= 0);
        work(comm, 1000);
        usleep(20000);
        struct stat own;
        for (int i = 0; i < FILES; i++)
            assert(fstat(files[i], &own) == 0 && own.st_size == 0);
    }
    OK(CALL(ncclCommDestroy(comm)));
}
