// MPI-IO, whose implementations make many MPI calls of their own. On 2 ranks.

#include "common.h"

static void at_offsets(MPI_File file) {
    MPI_Request request;
    int at = 1000 * me;
    GIVES(40, MPI_File_write_at(file, at, out, 10, MPI_INT, IGNORE));
    GIVES(44, MPI_File_write_at_all(file, at, out, 11, MPI_INT, IGNORE));
    GIVES(48, MPI_File_iwrite_at(file, at, out, 12, MPI_INT, &request));
    CALL(MPI_Wait(&request, IGNORE));
    GIVES(52, MPI_File_write_at_all_begin(file, at, out, 13, MPI_INT));
    CALL(MPI_File_write_at_all_end(file, out, IGNORE));
    CALL(MPI_File_sync(file));
    CALL(MPI_Barrier(WORLD));

    TAKES(20, MPI_File_read_at(file, at, in, 5, MPI_INT, IGNORE));
    TAKES(24, MPI_File_read_at_all(file, at, in, 6, MPI_INT, IGNORE));
    TAKES(28, MPI_File_iread_at(file, at, in, 7, MPI_INT, &request));
    CALL(MPI_Wait(&request, IGNORE));

    // The file ends 12 bytes further on.
    TAKES(12, MPI_File_read_at(file, 1040, in, 100, MPI_INT, IGNORE));
    CALL(MPI_Barrier(WORLD));
}

static void at_own_pointers(MPI_File file) {
    MPI_Request request;
    CALL(MPI_File_set_view(file, 1000 * me, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    GIVES(4, MPI_File_write(file, out, 1, MPI_INT, IGNORE));
    GIVES(8, MPI_File_write_all(file, out, 2, MPI_INT, IGNORE));
    GIVES(12, MPI_File_iwrite(file, out, 3, MPI_INT, &request));
    CALL(MPI_Wait(&request, IGNORE));
    TAKES(4, MPI_File_read(file, in, 1, MPI_INT, IGNORE));
    TAKES(8, MPI_File_read_all(file, in, 2, MPI_INT, IGNORE));
    TAKES(12, MPI_File_iread(file, in, 3, MPI_INT, &request));
    CALL(MPI_Wait(&request, IGNORE));
}

static void at_the_shared_pointer(MPI_File file) {
    CALL(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    GIVES(16, MPI_File_write_ordered(file, out, 4, MPI_INT, IGNORE));
    TAKES(8, MPI_File_read_ordered(file, in, 2, MPI_INT, IGNORE));
    GIVES(20, MPI_File_write_shared(file, out, 5, MPI_INT, IGNORE));
    TAKES(12, MPI_File_read_shared(file, in, 3, MPI_INT, IGNORE));
}

int main(int argc, char **argv) {
    CALL(MPI_Init(&argc, &argv));
    MPI_File file;
    CALL(MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    at_offsets(file);
    at_own_pointers(file);
    at_the_shared_pointer(file);
    CALL(MPI_Barrier(WORLD));
    CALL(MPI_File_set_size(file, 0));
    CALL(MPI_File_close(&file));
    CALL(MPI_Finalize());
}
