// The least that a tracer can do: two timestamps and a 32-byte store into a reused buffer.

#include <mpi.h>
#include <stdint.h>

enum { CAPACITY = 1 << 15 };

// Not static, so that the compiler must keep the stores.
struct record {
    uint64_t start, end, site;
    int32_t peer, count;
} floor_records[CAPACITY];
static unsigned recorded;

static inline uint64_t ticks(void) {
#ifdef __aarch64__
    uint64_t counter;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(counter));
    return counter;
#else
    return __builtin_ia32_rdtsc();
#endif
}

static inline void record(uint64_t start, void *site, int peer, int count) {
    floor_records[recorded++ % CAPACITY] =
        (struct record){start, ticks(), (uintptr_t)site, peer, count};
}

#define WRAP(name, parameters, arguments, peer, count)                                             \
    int name parameters {                                                                          \
        uint64_t start = ticks();                                                                  \
        int result = P##name arguments;                                                            \
        record(start, __builtin_return_address(0), peer, count);                                   \
        return result;                                                                             \
    }

#define MESSAGE int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm

// The calls that the workloads make by the million.
WRAP(MPI_Send, (const void *data, MESSAGE), (data, count, type, peer, tag, comm), peer, count)
WRAP(MPI_Recv, (void *data, MESSAGE, MPI_Status *status),
     (data, count, type, peer, tag, comm, status), peer, count)
WRAP(MPI_Isend, (const void *data, MESSAGE, MPI_Request *request),
     (data, count, type, peer, tag, comm, request), peer, count)
WRAP(MPI_Irecv, (void *data, MESSAGE, MPI_Request *request),
     (data, count, type, peer, tag, comm, request), peer, count)
WRAP(MPI_Wait, (MPI_Request *request, MPI_Status *status), (request, status), 0, 1)
WRAP(MPI_Waitall, (int count, MPI_Request *requests, MPI_Status *statuses),
     (count, requests, statuses), 0, count)
WRAP(MPI_Testany, (int count, MPI_Request *requests, int *index, int *flag, MPI_Status *status),
     (count, requests, index, flag, status), 0, count)
WRAP(MPI_Iprobe, (int peer, int tag, MPI_Comm comm, int *flag, MPI_Status *status),
     (peer, tag, comm, flag, status), peer, 0)
WRAP(MPI_Allreduce,
     (const void *data, void *into, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm),
     (data, into, count, type, op, comm), 0, count)
