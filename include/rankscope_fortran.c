/* What the module in rankscope.f90 calls. Fortran cannot refer to a function that may not be there.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */

#include "rankscope.h"

void rankscope_fortran_push(const char *name, size_t length) { rankscope_push_n(name, length); }
void rankscope_fortran_push_idle(void) { rankscope_push_idle(); }
void rankscope_fortran_pop(void) { rankscope_pop(); }
void rankscope_fortran_mark(const char *name, size_t length) { rankscope_mark_n(name, length); }
void rankscope_fortran_step(void) { rankscope_step(); }
void rankscope_fortran_pause(void) { rankscope_pause(); }
void rankscope_fortran_resume(void) { rankscope_resume(); }

void rankscope_fortran_counter(const char *name, size_t length, double value) {
    rankscope_counter_n(name, length, value);
}
