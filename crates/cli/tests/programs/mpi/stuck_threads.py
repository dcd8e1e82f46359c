"""Rank 0 waits for a thread of its own, which never makes a call."""

import queue
import threading

from mpi4py import MPI


def load_batch():
    batches = queue.SimpleQueue()
    batches.get()  # the wait


MPI.COMM_WORLD.Barrier()
if MPI.COMM_WORLD.rank == 0:
    loader = threading.Thread(target=load_batch)
    loader.start()
    loader.join()  # the join
MPI.COMM_WORLD.Barrier()
