// The ways in which counters end before the process does.

#include "stand_in.h"

#include <cassert>
#include <string>
#include <thread>

extern "C" int cuptiFinalize();

// The second `fill` is the last in the range, and cannot be measured.
static void last_is_missed() {
    launch("fill", 1, &streams[0]);
    launch("ncclDevKernel_AllReduce", 1, &streams[1], true);
    launch("fill", 2, &streams[0]);
    launch("fill", 3, &streams[0]);
    assert(holds_counters);
    streams[1].is_stuck = false;
    launch("fill", 4, &streams[0]);
    assert(!holds_counters);
}

static void another_tool_comes() {
    std::thread measured([] { launch("slow", 1, &streams[0]); });
    while (!holds_counters) std::this_thread::yield();
    cuptiFinalize();
    launch("fill", 2, &streams[0]);
    measured.join();
}

int main(int, char **words) {
    start_cuda();
    words[1] == std::string("missed") ? last_is_missed() : another_tool_comes();
}
