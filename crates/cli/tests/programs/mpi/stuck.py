"""Rank 0 never comes."""

import time

from mpi4py import MPI


def load_batch():
    time.sleep(200)


def synchronise():
    MPI.COMM_WORLD.Barrier()


load_batch() if MPI.COMM_WORLD.rank == 0 else synchronise()
