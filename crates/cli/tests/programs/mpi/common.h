#pragma once

#include <mpi.h>

#include "../ledger.h"

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define IGNORE_ALL MPI_STATUSES_IGNORE

// Buffers for calls whose data does not matter.
static int out[1024], in[1024];
