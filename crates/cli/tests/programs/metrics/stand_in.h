// What the stand-ins for CUDA's driver and NVML share with the job that watches them.

#pragma once

#include <stdatomic.h>

// CUDA's device N has the UUID whose bytes are all N + 1. The last one is a MIG instance.
enum { DEVICES = 3 };

extern struct stand_in {
    // Set by the job.
    atomic_bool is_initialised, has_context[DEVICES];
    // How long NVML takes to read the power.
    atomic_uint delay_us;
    // Calls so far.
    atomic_int device_counts, context_checks, power_readings;
} stand_in;
