#pragma once

#include "../ledger.h"
#include "stand_in.h"

#define OK(call) assert((call) == ncclSuccess)

// Device memory cannot be read from the host, and neither can these.
static void *const out = (void *)0x1000, *const in = (void *)0x2000;

static inline ncclComm_t join(int size, int rank) {
    ncclUniqueId id;
    ncclComm_t comm;
    OK(CALL(ncclGetUniqueId(&id)));
    OK(CALL(ncclCommInitRank(&comm, size, id, rank)));
    return comm;
}
