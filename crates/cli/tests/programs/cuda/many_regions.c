// Names more regions than a recording keeps apart, and then gives the GPU work.

#include <assert.h>
#include <cuda.h>
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>

#include "stand_in.h"

int main(void) {
    nvtxStringHandle_t last = NULL;
    for (int step = 0; step < 66000; step++) {
        char name[32];
        sprintf(name, "step %d", step);
        nvtxMarkA(name);
        nvtxStringHandle_t handle = nvtxDomainRegisterStringA(NULL, name);
        assert((handle == last) == (step > 65536));
        last = handle;
    }
    cuInit(0);
    stand_in(KNOWN_WORK);
}
