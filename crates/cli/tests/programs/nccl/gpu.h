// What a test's program can do with the GPU that gpu.c stands in for. All streams are one.

#pragma once

typedef struct Queue Graph;

void gpu_launch(void (*kernel)(long), long argument);
void gpu_synchronize(void);
void gpu_begin_capture(void);
Graph *gpu_end_capture(void);
void gpu_replay(Graph *graph);
void gpu_reset(void);
// The GPU's timer, in its own ticks.
unsigned long gpu_ticks(void);
// How many kernels the recorder has launched.
int gpu_stamps(void);
