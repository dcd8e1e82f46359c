// One process, and so one rank, drives four devices.

#include "common.h"

enum { DEVICES = 4 };

int main(void) {
    ncclComm_t comms[DEVICES];
    int devices[DEVICES] = {3, 2, 1, 0};
    OK(CALL(ncclCommInitAll(comms, DEVICES, devices)));

    OK(CALL(ncclGroupStart()));
    for (int i = 0; i < DEVICES; i++) {
        OK(MOVES(8, 32, ncclAllGather(out, in, 2, ncclFloat32, comms[i], STREAM)));
        OK(MOVES(i == 2 ? 40 : 0, i == 2 ? 0 : 40, ncclBroadcast(out, in, 10, ncclFloat32, 2, comms[i], STREAM)));
        OK(SENDS(0, 12, ncclSend(out, 3, ncclFloat32, (i + 1) % DEVICES, comms[i], STREAM)));
        OK(TAKES(12, ncclRecv(in, 3, ncclFloat32, (i + DEVICES - 1) % DEVICES, comms[i], STREAM)));
    }
    OK(CALL(ncclGroupEnd()));

    for (int i = 0; i < DEVICES; i++)
        OK(CALL(ncclCommDestroy(comms[i])));
}
