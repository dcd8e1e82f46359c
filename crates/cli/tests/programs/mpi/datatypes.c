// Derived types count their data, not their extent. On 2 ranks.

#include "common.h"

static void transfer_two_and_free(MPI_Datatype type, int bytes_each) {
    MPI_Type_commit(&type);
    if (me == 0)
        SENDS(1, 2 * bytes_each, MPI_Send(out, 2, type, 1, 0, WORLD));
    else
        TAKES(2 * bytes_each, MPI_Recv(in, 3, type, 0, 0, WORLD, IGNORE));
    MPI_Type_free(&type);
}

// Each type is freed before the next is made, so that the handle comes back with another size.
static void reused_handles(void) {
    MPI_Datatype type;
    for (int blocks = 1; blocks <= 5; blocks++) {
        MPI_Type_vector(blocks, 2, 7, MPI_INT, &type);
        transfer_two_and_free(type, blocks * 2 * 4);
    }
    MPI_Datatype fields[] = {MPI_CHAR, MPI_DOUBLE};
    MPI_Type_create_struct(2, (int[]){3, 1}, (MPI_Aint[]){0, 8}, fields, &type);
    transfer_two_and_free(type, 3 + 8);
}

static void part_of_an_element_into_a_type_freed_in_flight(void) {
    if (me == 0) {
        SENDS(1, 12, MPI_Send(out, 3, MPI_INT, 1, 0, WORLD));
        return;
    }
    MPI_Datatype five;
    MPI_Request request;
    MPI_Type_contiguous(5, MPI_INT, &five);
    MPI_Type_commit(&five);
    TAKES(12, MPI_Irecv(in, 1, five, 0, 0, WORLD, &request));
    MPI_Type_free(&five);
    CALL(MPI_Wait(&request, IGNORE));
}

static void predefined_pair_with_padding(void) {
    MOVES(24, 24, MPI_Allreduce(out, in, 2, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD));
}

// The only member of a broadcast copies nothing, so the size can pass 32 bits without the memory.
static void more_than_four_gibibytes(void) {
    MPI_Datatype mebibyte;
    MPI_Type_contiguous(1 << 20, MPI_BYTE, &mebibyte);
    MPI_Type_commit(&mebibyte);
    GIVES(5000L << 20, MPI_Bcast(out, 5000, mebibyte, 0, MPI_COMM_SELF));
    MPI_Type_free(&mebibyte);
}

int main(int argc, char **argv) {
    CALL(MPI_Init(&argc, &argv));
    reused_handles();
    part_of_an_element_into_a_type_freed_in_flight();
    predefined_pair_with_padding();
    more_than_four_gibibytes();
    CALL(MPI_Finalize());
}
