#include <atomic>

struct CUstream_st {
    bool is_stuck, is_capturing;
    unsigned times_stuck;
};
extern CUstream_st streams[2];
extern std::atomic<bool> holds_counters;

void start_cuda();
// The kernel `slow` takes two seconds.
// A kernel that sticks leaves its stream stuck, until the program says otherwise.
void launch(const char *symbol, unsigned grid, CUstream_st *stream, bool sticks = false);
void capture(CUstream_st *stream, bool begins);
// In a library with NCCL's name.
void launch_in_library(CUstream_st *stream);
