// What a test's program can make the stand-in driver and CUPTI do.
#pragma once

enum Deed {
    // The records of known.cupti, which xtask/gpu/kernels_client.c took from `kernels known`.
    KNOWN_WORK,
    // The same, but its kernel `spin` runs until END_SPIN.
    KNOWN_WORK_WITH_SPIN_RUNNING,
    END_SPIN,
    // Only those with which the CUDA runtime starts.
    QUERIES,
    // 512 bytes from device 1. It is made up, since the records come from a machine with one GPU.
    PEER_COPY,
    DROP_SEVEN,
    // Returns once the client has flushed, and has had time to act on that.
    AWAIT_FLUSH,
};

void stand_in(enum Deed deed);

// Set by the stand-in CUPTI, once it is loaded.
extern void (*stand_in_watcher)(enum Deed deed);
