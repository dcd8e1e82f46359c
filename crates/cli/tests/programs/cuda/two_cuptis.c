// A program and its library, which link different CUPTIs. Each prints the one that it reaches.

#include <stdio.h>

int cuptiFinalize(void), in_library(void);

#if defined(MAJOR)
int cuptiGetVersion(unsigned *version) { return *version = MAJOR, 0; }
int cuptiFinalize(void) { return MAJOR; }
#elif defined(LIBRARY)
int in_library(void) {
    // A tail call would hide the caller.
    volatile int major = cuptiFinalize();
    return major;
}
#else
int main(void) { printf("%d %d\n", cuptiFinalize(), in_library()); }
#endif
