// Usage: marked CAPACITY. Two launches of 3 blocks of 2 groups, each with 5 rounds.
#include <rankscope_probes.h>
#include <stdio.h>
#include <unistd.h>

enum { OUTER, INNER, TICK };

static void marked(rankscope::ProbeBuffer buffer, unsigned group) {
    rankscope::Probe probe(buffer, group, true);
    for (unsigned round = 0; round < 5; round++) {
        rankscope::Span outer(probe, OUTER, 5ull << 32);
        probe.instant(TICK, 1, round);
        rankscope::Span inner(probe, INNER);
        inner.value = ~0ull >> 1;
        usleep(100);
    }
}

int main(int, char **words) {
    rankscope::Probes probes("marked", {"outer", "inner", "tick"}, 3, 2, atol(words[1]));
    for (unsigned run = 0; run < 2 * 3 * 2; run++) {
        blockIdx = run / 2 % 3;
        marked(probes, run % 2);
    }
    printf("%s, %s\n", rankscope::ProbeBuffer(probes).counts ? "on" : "off", hipGetErrorString(last_error));
}
