// A test aid that looks like AMD SMI, with one GPU at 0001:c1:00.0.

#include <stdint.h>
#include <stdio.h>

typedef void *gpu;

int amdsmi_init(uint64_t flags) { return flags != 2; }
int amdsmi_status_code_to_string(int status, const char **text) { return *text = "AMDSMI_STATUS_NOT_FOUND", 0; }
int amdsmi_get_socket_handles(uint32_t *count, void *sockets) { return *count = 1, 0; }
int amdsmi_get_processor_handle_from_bdf(uint64_t address, gpu *found) { return address != 0x1c100; }
int amdsmi_get_gpu_activity(gpu of, uint32_t *usage) { return *usage = 93, 0; }
int amdsmi_get_gpu_memory_usage(gpu of, int memory, uint64_t *used) { return *used = 5ull << 32, memory; }
int amdsmi_get_temp_metric(gpu of, int sensor, int which, int64_t *celsius) { return *celsius = 61, sensor != 1; }
// The memory's clock is one that this card lacks.
int amdsmi_get_clock_info(gpu of, int clock, uint32_t *info) { return *info = clock ? 0xffff : 2100, 0; }

int amdsmi_get_power_info(gpu of, uint32_t *power) {
    power[0] = POWER_IS_WIDE ? 540 : 0xffff;
    power[1] = POWER_IS_WIDE ? 0 : 540;
    static int readings;
    if (++readings == 2) fclose(fopen("sampled twice", "w"));
    return 0;
}
