// What the stand-ins for HIP's runtime and for the SDK offer each other, and the tests' programs.

#pragma once

// Has the GPU seem to do what one line of a script says. See `sdk_perform` for the lines.
void perform(const char *line);
// Lets the SDK's tools see RCCL's table.
void register_table(void *table);
