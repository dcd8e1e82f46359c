// Children that make no traced call, and an exec in place of exit. On 2 ranks.

#include <fcntl.h>
#include <sys/wait.h>

#include "common.h"

static void expect_exit(pid_t child, int code) {
    int status;
    assert(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == code);
}

int main(int argc, char **argv) {
    CALL(MPI_Init(&argc, &argv));
    for (int round = 0; round < 5; round++) {
        REPEAT(20000, MPI_Send(out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD));

        // `exit` runs the handlers that the child inherited, the recorder's among them.
        pid_t child = fork();
        if (child == 0)
            exit(3);
        expect_exit(child, 3);

        child = fork();
        if (child == 0)
            _exit(execlp("sh", "sh", "-c", "exit 4", NULL));
        expect_exit(child, 4);

        assert(system("true") == 0);
        MOVES(4, 4, MPI_Allreduce(out, in, 1, MPI_INT, MPI_SUM, WORLD));
    }
    CALL(MPI_Finalize());

    // MPICH's launcher kills all ranks once the socket of one that has exec'd is closed. So a child
    // keeps it open until both have ended, which is when the pipe's other end is closed.
    int alive[2];
    assert(pipe(alive) == 0);
    if (fork() == 0) {
        close(alive[1]);
        assert(read(alive[0], in, 1) == 0 && creat(me == 0 ? "ended.0" : "ended.1", 0600) >= 0);
        for (int wait = 0; wait < 60000 && access(me == 0 ? "ended.1" : "ended.0", F_OK); wait++)
            usleep(1000);
        _exit(0);
    }
    return execlp("true", "true", NULL);
}
