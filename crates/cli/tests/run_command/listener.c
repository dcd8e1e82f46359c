/* Prints the signals that it gets, until one is SIGHUP or SIGTERM. That is its exit code. */
#include <signal.h>
#include <stdio.h>

int main(void) {
    sigset_t set;
    int signal = SIGINT;
    sigemptyset(&set);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGHUP);
    sigaddset(&set, SIGTERM);
    sigprocmask(SIG_BLOCK, &set, NULL);
    setlinebuf(stdout);
    puts("ready");
    while (signal == SIGINT && sigwait(&set, &signal) == 0) printf("got %d\n", signal);
    return signal;
}
