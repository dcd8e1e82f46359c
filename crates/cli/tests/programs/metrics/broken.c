// A library that does TROUBLE as soon as it is loaded, and passes for NCCL of some VERSION.

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

__attribute__((constructor)) static void at_load(void) { TROUBLE; }

int ncclGetVersion(int *version) { return *version = VERSION, 0; }
