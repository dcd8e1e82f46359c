// Runs over a made-up /sys/class. Once the sampler has read the counter that the first argument
// names, the command in the second moves the counters on.

#include <sys/inotify.h>

#include "../nccl/common.h"

int main(int argc, char **argv) {
    struct inotify_event event;
    int watcher = inotify_init();
    assert(inotify_add_watch(watcher, argv[1], IN_CLOSE_NOWRITE) >= 0);
    ncclComm_t comm = join(1, 0);
    assert(read(watcher, &event, sizeof event) > 0);
    assert(system(argv[2]) == 0);
    OK(CALL(ncclCommDestroy(comm)));
}
