// A C++ exception thrown by an error handler passes through the MPI call. On 2 ranks.

#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX

#include <stdexcept>
#include <vector>

#include "common.h"

namespace physics {

template <typename T> struct Field {
    std::vector<T> cells = std::vector<T>(6);

    void broadcast() {
        int bytes = cells.size() * sizeof(T);
        MOVES(me == 0 ? bytes : 0, me == 0 ? 0 : bytes, MPI_Bcast(cells.data(), bytes, MPI_BYTE, 0, WORLD));
    }
};

} // namespace physics

static void raise_exception(MPI_Comm *, int *, ...) {
    throw std::runtime_error("MPI failed");
}

int main(int argc, char **argv) {
    CALL(MPI_Init(&argc, &argv));
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(raise_exception, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);

    int caught = 0;
    for (int attempt = 0; attempt < 3; attempt++) {
        try {
            CALL(MPI_Send(out, 1, MPI_INT, 1000, 0, WORLD));
        } catch (const std::runtime_error &) {
            caught++;
        }
        physics::Field<double>().broadcast();
    }
    assert(caught == 3);
    CALL(MPI_Finalize());
}
