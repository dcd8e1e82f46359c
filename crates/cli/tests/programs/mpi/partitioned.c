// A partitioned transfer is one message each time it is started. On 2 ranks.

#include "common.h"

enum { PARTS = 4, COUNT = 5, BYTES = PARTS * COUNT * 4 };

int main(int argc, char **argv) {
    CALL(MPI_Init(&argc, &argv));
    MPI_Request request;
    if (me == 0)
        CALL(MPI_Psend_init(out, PARTS, COUNT, MPI_INT, 1, 0, WORLD, MPI_INFO_NULL, &request));
    else
        CALL(MPI_Precv_init(in, PARTS, COUNT, MPI_INT, 0, 0, WORLD, MPI_INFO_NULL, &request));

    for (int round = 0; round < 2; round++) {
        if (me == 0) {
            int last = 3;
            SENDS(1, BYTES, MPI_Start(&request));
            CALL(MPI_Pready(0, request));
            CALL(MPI_Pready_range(1, 2, request));
            CALL(MPI_Pready_list(1, &last, request));
        } else {
            TAKES(BYTES, MPI_Start(&request));
            for (int arrived = 0; !arrived;)
                CALL(MPI_Parrived(request, 0, &arrived));
        }
        CALL(MPI_Wait(&request, IGNORE));
    }
    CALL(MPI_Request_free(&request));
    CALL(MPI_Finalize());
}
