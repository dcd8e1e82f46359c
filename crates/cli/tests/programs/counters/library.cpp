#include "stand_in.h"

void launch_in_library(CUstream_st *stream) { launch("innocent_name", 1, stream, true); }
