// Performs the file `script`. Its other lines wait for a file, fork, or kill the process.

#include "stand_in.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    FILE *script = fopen("script", "r");
    char *line = NULL, file[64];
    for (size_t room = 0; getline(&line, &room, script) > 0;) {
        if (sscanf(line, "await %63s", file) == 1) {
            while (access(file, F_OK) != 0) usleep(10000);
        } else if (strcmp(line, "fork\n") == 0) {
            int status;
            fflush(stdout);
            if (fork() != 0) return wait(&status), status != 0;
        } else if (strcmp(line, "kill\n") == 0) {
            raise(SIGKILL);
        } else {
            perform(line);
        }
    }
}
