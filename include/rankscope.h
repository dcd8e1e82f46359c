/* Annotations for `rankscope run`, in C and C++:
 *
 *     rankscope_push("halo");
 *     exchange_halos();
 *     rankscope_pop();
 *
 * There is no library to link. In a job that is not recorded, each of these is a load and a branch.
 * Any thread may call them. Names are copied, and may be any text.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */

#ifndef RANKSCOPE_H
#define RANKSCOPE_H

#include <stddef.h>
#include <string.h>

/* The recorder's function, or null. A plain weak reference will not do: where the code is not
 * position-independent, the linker settles it as null for good. */
#if defined(__linux__) && defined(__x86_64__) && defined(__GNUC__) && !defined(RANKSCOPE_DISABLE)
#define RANKSCOPE_FIND_(pointer, name)                                                             \
    __asm__(".weak " #name "\n\t.type " #name ", @function\n\t"                                    \
            "{movq " #name "@GOTPCREL(%%rip), %0|mov %0, QWORD PTR [rip + " #name "@GOTPCREL]}"    \
            : "=r"(pointer))
#define RANKSCOPE_INLINE_ static __inline__ __attribute__((unused))
#elif defined(__linux__) && defined(__aarch64__) && defined(__GNUC__) && !defined(RANKSCOPE_DISABLE)
#define RANKSCOPE_FIND_(pointer, name)                                                             \
    __asm__(".weak " #name "\n\t.type " #name ", %%function\n\t"                                   \
            "adrp %0, :got:" #name "\n\tldr %0, [%0, :got_lo12:" #name "]"                         \
            : "=r"(pointer))
#define RANKSCOPE_INLINE_ static __inline__ __attribute__((unused))
#else
#define RANKSCOPE_FIND_(pointer, name) (pointer) = NULL
#define RANKSCOPE_INLINE_ static inline
#endif

#define RANKSCOPE_CALL_(name, parameters, arguments)                                               \
    void(*recorder) parameters;                                                                    \
    RANKSCOPE_FIND_(recorder, name);                                                               \
    if (recorder)                                                                                  \
    recorder arguments

/* These three take a name by its length, with no terminator. */
RANKSCOPE_INLINE_ void rankscope_push_n(const char *name, size_t length) {
    RANKSCOPE_CALL_(rankscope_record_push, (const char *, size_t), (name, length));
}

RANKSCOPE_INLINE_ void rankscope_mark_n(const char *name, size_t length) {
    RANKSCOPE_CALL_(rankscope_record_mark, (const char *, size_t), (name, length));
}

RANKSCOPE_INLINE_ void rankscope_counter_n(const char *name, size_t length, double value) {
    RANKSCOPE_CALL_(rankscope_record_counter, (const char *, size_t, double), (name, length, value));
}

/* Whether the job runs under `rankscope run`, paused or not. */
RANKSCOPE_INLINE_ int rankscope_is_recorded(void) {
    void (*recorder)(void);
    RANKSCOPE_FIND_(recorder, rankscope_record_pop);
    return recorder != NULL;
}

/* Begins a region, inside those that are open on this thread. */
RANKSCOPE_INLINE_ void rankscope_push(const char *name) {
    if (rankscope_is_recorded())
        rankscope_push_n(name, name ? strlen(name) : 0);
}

/* Begins a region in which the program waits by design, as a server does for its next request. Such a
 * wait is neither a hang nor anybody's fault. End it with rankscope_pop. */
RANKSCOPE_INLINE_ void rankscope_push_idle(void) { rankscope_push_n("(idle)", 6); }

/* Ends this thread's innermost region. With none open, the report warns. */
RANKSCOPE_INLINE_ void rankscope_pop(void) { RANKSCOPE_CALL_(rankscope_record_pop, (void), ()); }

/* Marks a moment. */
RANKSCOPE_INLINE_ void rankscope_mark(const char *name) {
    if (rankscope_is_recorded())
        rankscope_mark_n(name, name ? strlen(name) : 0);
}

/* Records a value that changes over time, such as a residual. */
RANKSCOPE_INLINE_ void rankscope_counter(const char *name, double value) {
    if (rankscope_is_recorded())
        rankscope_counter_n(name, name ? strlen(name) : 0, value);
}

/* Begins a step of the program's main loop, and ends the one before. */
RANKSCOPE_INLINE_ void rankscope_step(void) { RANKSCOPE_CALL_(rankscope_record_step, (void), ()); }

/* Leaves what the whole process does out of the report, until each pause has been resumed. */
RANKSCOPE_INLINE_ void rankscope_pause(void) { RANKSCOPE_CALL_(rankscope_record_pause, (void), ()); }

RANKSCOPE_INLINE_ void rankscope_resume(void) { RANKSCOPE_CALL_(rankscope_record_resume, (void), ()); }

#ifdef __cplusplus
namespace rankscope {

/* A region that ends with its scope. */
class Region {
  public:
    explicit Region(const char *name) { rankscope_push(name); }
    ~Region() { rankscope_pop(); }

  private:
    Region(const Region &);
    Region &operator=(const Region &);
};

} /* namespace rankscope */
#endif

#undef RANKSCOPE_CALL_
#undef RANKSCOPE_FIND_
#undef RANKSCOPE_INLINE_

#endif
