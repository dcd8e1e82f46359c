// Burns 0.2 s in user mode before its first traced call, and touches 64 MiB after it.

#define _GNU_SOURCE
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "../nccl/common.h"

int main(int argc, char **argv) {
    struct rusage usage = {0};
    while (usage.ru_utime.tv_sec == 0 && usage.ru_utime.tv_usec < 200000) {
        for (volatile int i = 0; i < 100000; i++) {}
        getrusage(RUSAGE_SELF, &usage);
    }
    ncclComm_t comm = join(1, 0);

    size_t size = 64 << 20;
    char *memory = mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, size, MADV_NOHUGEPAGE);
    memset(memory, 1, size);

    OK(CALL(ncclCommDestroy(comm)));
    if (strcmp(argv[1], "pthread_exit") == 0)
        pthread_exit(NULL);
}
