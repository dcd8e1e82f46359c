// NVSHMEM's host calls on two ranks. Rank 1 is 20 ms late in each step, or with an argument stays away.

#include "nccl_job.h"

#include <nvshmem.h>
#include <nvshmemx.h>

int main(int argc, char **argv) {
    OK(cudaSetDevice(0));
    nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
    if (me == 0) {
        OK(nvshmemx_get_uniqueid(&id));
        FILE *file = fopen("id.new", "w");
        OK(fwrite(&id, sizeof id, 1, file) != 1 || fclose(file) || rename("id.new", "id"));
    } else {
        while (access("id", R_OK))
            usleep(1000);
        OK(fread(&id, sizeof id, 1, fopen("id", "r")) != 1 || unlink("id"));
    }
    nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;
    OK(nvshmemx_set_attr_uniqueid_args(me, ranks, &id, &attributes));
    OK(nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attributes));
    float *data = (float *)nvshmem_malloc(4096);
    for (int step = 0; step < 30; step++) {
        usleep(me == 1 ? 25000 : 5000);
        while (argc > 1 && me == 1 && step == 3)
            sleep(1);
        nvshmem_float_put(data + 512, data, 100, 1 - me);
        nvshmemx_putmem_on_stream(data + 768, data, 24, 1 - me, 0);
        nvshmem_barrier_all();
    }
    nvshmem_free(data);
    nvshmem_finalize();
}
