// delay_line MICROSECONDS
//
// A long cable between two new network devices, `line0` and `line1`: each frame that one sends, the
// other receives so much later. It does what netem's delay does, which not every kernel has. It
// prints its process id once the devices are there.

#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { SECOND = 1000000000, LARGEST_FRAME = 1 << 16, MOST_FRAMES = 256 };

// The frames on their way, in a ring. All are delayed alike, so the oldest is due first.
static struct frame {
    long due, length;
    int to;
    char bytes[LARGEST_FRAME];
} frames[MOST_FRAMES];
static unsigned long taken, delivered;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static int new_device(const char *name) {
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI};
    strcpy(request.ifr_name, name);
    int device = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
    if (device < 0 || ioctl(device, TUNSETIFF, &request) < 0)
        err(1, "cannot make the device %s with /dev/net/tun", name);
    return device;
}

static void take(int from, int to, long delay) {
    if (taken - delivered == MOST_FRAMES)
        errx(1, "more than %d frames are on their way", MOST_FRAMES);
    struct frame *frame = &frames[taken % MOST_FRAMES];
    frame->length = read(from, frame->bytes, LARGEST_FRAME);
    frame->due = now() + delay;
    frame->to = to;
    taken += frame->length > 0;
}

// Returns the time until the next frame is due.
static long deliver(void) {
    for (; delivered < taken; delivered++) {
        struct frame *frame = &frames[delivered % MOST_FRAMES];
        long left = frame->due - now();
        if (left > 0)
            return left;
        // A device that is not up yet refuses the frame, which is then lost as on any cable.
        (void)!write(frame->to, frame->bytes, frame->length);
    }
    return SECOND;
}

int main(int argc, char **argv) {
    if (argc != 2)
        errx(2, "usage: delay_line MICROSECONDS");
    long delay = 1000 * atol(argv[1]);
    struct pollfd ends[2] = {{new_device("line0"), POLLIN}, {new_device("line1"), POLLIN}};
    prctl(PR_SET_TIMERSLACK, 1);
    printf("%d\n", getpid());
    fflush(stdout);

    for (;;) {
        long left = deliver();
        ppoll(ends, 2, &(struct timespec){left / SECOND, left % SECOND}, NULL);
        for (int end = 0; end < 2; end++) {
            if (ends[end].revents & POLLERR)
                return 0;
            if (ends[end].revents & POLLIN)
                take(ends[end].fd, ends[!end].fd, delay);
        }
    }
}
