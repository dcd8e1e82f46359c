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

int MPI_Send(const void *buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
    uint64_t start = ticks();
    int result = PMPI_Send(buffer, count, type, to, tag, comm);
    record(start, __builtin_return_address(0), to, count);
    return result;
}

int MPI_Recv(void *buffer, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
             MPI_Status *status) {
    uint64_t start = ticks();
    int result = PMPI_Recv(buffer, count, type, from, tag, comm, status);
    record(start, __builtin_return_address(0), from, count);
    return result;
}
