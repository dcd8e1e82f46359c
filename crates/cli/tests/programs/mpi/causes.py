"""The same as causes.c, with a slow function and garbage collections for two more faults."""

import gc
import mmap
import os
import sys
import threading
import time

from mpi4py import MPI

FAULT, CULPRIT, SECONDS = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]) / 1000
WORLD = MPI.COMM_WORLD
BLOCK = bytes(1 << 20)
HEAP = [[number] for number in range(200_000 if FAULT == "gc" else 0)]


def spin(seconds):
    start = time.thread_time()
    while time.thread_time() - start < seconds:
        sum(range(5000))


def repeat(action):
    start = time.monotonic()
    while time.monotonic() - start < SECONDS:
        action()


def slow_function():
    spin(SECONDS)


def take_a_nap():
    time.sleep(SECONDS)


def write_dump():
    with open("dump.bin", "wb", buffering=0) as file:
        repeat(lambda: (os.pwrite(file.fileno(), BLOCK, 0), os.fsync(file.fileno())))


def touch_fresh_pages():
    def touch():
        with mmap.mmap(-1, len(BLOCK), mmap.MAP_PRIVATE) as pages:
            pages[::4096] = BLOCK[::4096]

    repeat(touch)


def update_table():
    lock = threading.Lock()
    lock.acquire()
    threading.Timer(SECONDS, lock.release).start()
    lock.acquire()


def collect():
    repeat(gc.collect)


def global_sum():
    WORLD.Barrier()


def density():
    if FAULT == "busy":
        spin(SECONDS)
    else:
        spin(0.0005)
        time.sleep(0.004)
    global_sum()


def forces():
    faults = {
        "function": slow_function,
        "fsync": write_dump,
        "faults": touch_fresh_pages,
        "sleep": take_a_nap,
        "lock": update_table,
        "gc": collect,
    }
    if WORLD.rank == CULPRIT and FAULT in faults:
        faults[FAULT]()
    global_sum()


for _ in range(24):
    density()
    forces()
