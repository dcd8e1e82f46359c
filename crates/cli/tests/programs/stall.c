// Preloaded, it holds up the recorder's writes for as long as the file `stalled` exists.

#define _GNU_SOURCE
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pwrite64(int file, const void *bytes, size_t length, off64_t offset) {
    while (gettid() != getpid() && access("stalled", F_OK) == 0)
        usleep(10000);
    return syscall(SYS_pwrite64, file, bytes, length, offset);
}
