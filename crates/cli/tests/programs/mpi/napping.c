// naps.h, as a library to preload.

#define _GNU_SOURCE
#include "naps.h"
