// A stand-in for HIP that runs "kernels" on the calling thread, with a 100 MHz timer of its own.
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define __device__
#define __global__
#define __HIP_DEVICE_COMPILE__
#define HIP_VERSION 60000000

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x = 0) : x(x), y(0), z(0) {}
};
static dim3 threadIdx, blockIdx, gridDim;

typedef void *hipStream_t;
enum hipError_t { hipSuccess, hipErrorOutOfMemory, hipErrorNotSupported };
enum { hipDeviceAttributeWallClockRate, hipMemcpyDeviceToHost };
static hipError_t last_error;

inline long long wall_clock64() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (time.tv_sec + 1000) * 100000000ll + time.tv_nsec / 10;
}

inline void atomicAdd(unsigned long long *word, unsigned long long more) { *word += more; }
inline hipError_t hipGetDevice(int *device) { return *device = 3, hipSuccess; }
inline hipError_t hipSetDevice(int) { return hipSuccess; }
inline hipError_t hipDeviceGetAttribute(int *kilohertz, int, int) { return *kilohertz = 100000, hipSuccess; }
inline hipError_t hipStreamSynchronize(hipStream_t) { return hipSuccess; }
inline hipError_t hipPeekAtLastError() { return last_error; }
inline hipError_t hipFree(void *memory) { return free(memory), hipSuccess; }
inline const char *hipGetErrorString(hipError_t error) { return error ? "out of memory" : "no error"; }

inline hipError_t hipGetLastError() {
    hipError_t error = last_error;
    return last_error = hipSuccess, error;
}

inline hipError_t hipMalloc(void **memory, size_t bytes) {
    *memory = bytes < 1 << 30 ? malloc(bytes) : nullptr;
    return *memory ? hipSuccess : last_error = hipErrorOutOfMemory;
}

inline hipError_t hipMemsetAsync(void *to, int byte, size_t bytes, hipStream_t) {
    return memset(to, byte, bytes), hipSuccess;
}

inline hipError_t hipMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                                   size_t width, size_t rows, int, hipStream_t) {
    for (size_t row = 0; row < rows; row++)
        memcpy((char *)to + row * to_pitch, (const char *)from + row * from_pitch, width);
    return hipSuccess;
}

// The header launches only the kernel that reads the timer.
inline hipError_t hipLaunchKernel(const void *kernel, dim3, dim3, void **arguments, size_t, hipStream_t) {
    ((void (*)(void *, unsigned))kernel)(*(void **)arguments[0], *(unsigned *)arguments[1]);
    return hipSuccess;
}
