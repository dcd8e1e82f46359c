import threading

import rankscope
from mpi4py import MPI

ODD_NAMES = ["=1+1", "'quoted", 'a,"b"\nc', "NA", "é", "\r\x1b[2J\x9b\u202e", r"\u{1b}\n"]


@rankscope.region
def load():
    with rankscope.region("parse"):
        raise ValueError


@rankscope.region("reduce")
def add_up(value):
    return MPI.COMM_WORLD.allreduce(value)


if __name__ == "__main__":
    for step in range(3):
        rankscope.step()
        try:
            load()
        except ValueError:
            rankscope.mark("skipped")
        rankscope.counter("sum", add_up(step))
        MPI.COMM_WORLD.Sendrecv(bytes(10), 1 - MPI.COMM_WORLD.rank, 4, bytearray(99))
    with rankscope.paused():
        MPI.COMM_WORLD.Barrier()
    thread = threading.Thread(target=lambda: [rankscope.mark(name) for name in ODD_NAMES])
    thread.start()
    thread.join()
