// Stands in for NVML. Its GPUs are not in CUDA's order, and each has values of its own.

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <assert.h>
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "stand_in.h"

static struct nvmlDevice_st {
    const char *uuid;
    unsigned number;
    struct nvmlDevice_st *board;
} devices[] = {
    {"GPU-02020202-0202-0202-0202-020202020202", 1},
    {"GPU-01010101-0101-0101-0101-010101010101", 9},
    {"GPU-ffffffff-ffff-ffff-ffff-ffffffffffff", 5},
    {"MIG-03030303-0303-0303-0303-030303030303", 2, &devices[2]},
};

static atomic_bool is_up;
static atomic_long call_began_ms;

static long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

// No call may be under way, unless it is stuck, and none may come later.
static void tear_down(void) {
    assert(now_ms() - call_began_ms > 100);
    is_up = 0;
    usleep(100000);
}

static nvmlReturn_t of_board(nvmlDevice_t device) {
    assert(is_up);
    return device->board ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlInit_v2(void) { return is_up = 1, atexit(tear_down), NVML_SUCCESS; }
const char *nvmlErrorString(nvmlReturn_t error) { return "Stand-in's error"; }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) { return *count = 3, NVML_SUCCESS; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned room) {
    return snprintf(version, room, "570.1"), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    return *device = &devices[index], index == 1 ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    for (size_t i = 0; i < sizeof devices / sizeof *devices; i++)
        if (strcmp(uuid, devices[i].uuid) == 0)
            return *device = &devices[i], NVML_SUCCESS;
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t part, nvmlDevice_t *whole) {
    return *whole = part->board, part->board ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned room) {
    return snprintf(name, room, "Stand-in"), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned room) {
    return snprintf(uuid, room, "%s", device->uuid), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    return *rates = (nvmlUtilization_t){.gpu = 70 + device->number, .memory = 3}, of_board(device);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    assert(memory->version == nvmlMemory_v2);
    *memory = (nvmlMemory_v2_t){.total = 80ull << 30, .used = device->number * 5ull << 30};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts) {
    call_began_ms = now_ms();
    stand_in.power_readings++;
    usleep(stand_in.delay_us);
    call_began_ms = 0;
    return *milliwatts = 300000 + device->number, of_board(device);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
                                      unsigned *celsius) {
    assert(sensor == NVML_TEMPERATURE_GPU);
    return *celsius = 60 + device->number, of_board(device);
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned *mhz) {
    assert(clock == NVML_CLOCK_SM || clock == NVML_CLOCK_MEM);
    return *mhz = (clock == NVML_CLOCK_SM ? 1900 : 2600) + device->number, of_board(device);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device,
                                                       unsigned long long *reasons) {
    unsigned long long hot = nvmlClocksEventReasonSwPowerCap | nvmlClocksEventReasonSwThermalSlowdown;
    return *reasons = device->number == 1 ? hot : nvmlClocksEventReasonGpuIdle, of_board(device);
}
