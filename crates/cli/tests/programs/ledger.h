// A test program's own account of what it does, which the tests hold against the report.
//
// Wrap every traced call in one of the macros below, on one line. Each appends to the file named
// by $LEDGER before it makes the call, so the account also survives a crash inside the call.

#pragma once

#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CALL(call) MOVES(0, 0, call)
#define GIVES(bytes, call) MOVES(bytes, 0, call)
#define TAKES(bytes, call) MOVES(0, bytes, call)
#define MOVES(sent, received, call) (note_calls(#call, __FILE__, __LINE__, 1, sent, received), call)

// A call that sends one point-to-point message to the job-wide rank `to`.
#define SENDS(to, bytes, call) (note_message(to, bytes), GIVES(bytes, call))

// A call that moves no bytes, made `times` times with nothing in between.
#define REPEAT(times, call)                                                                        \
    for (long left = (note_calls(#call, __FILE__, __LINE__, times, 0, 0), times); left; left--)    \
    call

// This process's job-wide rank. It comes from the launcher, so it is known before MPI_Init.
static int me;
static int ledger;

__attribute__((constructor)) static void open_ledger(void) {
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    rank = rank ? rank : getenv("PMI_RANK");
    rank = rank ? rank : getenv("RANK");
    me = rank ? atoi(rank) : 0;
    const char *path = getenv("LEDGER");
    ledger = open(path ? path : "ledger", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    assert(ledger >= 0);
}

static inline void note_calls(const char *call, const char *file, int line, long count, long sent,
                              long received) {
    dprintf(ledger, "call %d %.*s %s:%d %ld %ld %ld\n", me, (int)strcspn(call, "("), call, file,
            line, count, sent, received);
}

static inline void note_message(int to, long bytes) {
    dprintf(ledger, "message %d %d %ld\n", me, to, bytes);
}
