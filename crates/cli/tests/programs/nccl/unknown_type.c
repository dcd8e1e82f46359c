// A data type from some later release.

#include "common.h"

int main(void) {
    ncclComm_t comm = join(1, 0);
    OK(CALL(ncclAllReduce(out, in, 10, 99, ncclSum, comm, STREAM)));
    OK(CALL(ncclCommDestroy(comm)));
}
