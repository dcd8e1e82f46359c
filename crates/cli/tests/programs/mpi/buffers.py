"""mpi4py's buffer interface, which makes one MPI call for each method. On 2 ranks."""

from array import array

import mpi4py
from ledger import expect, me

mpi4py.rc(initialize=False, finalize=False)

from mpi4py import MPI  # noqa: E402

peer = 1 - me


def doubles(count):
    return array("d", [me + 1] * count)


def exchange(comm, count):
    outgoing, incoming = doubles(count), doubles(100)
    expect("MPI_Irecv", received=8 * count)
    receive = comm.Irecv(incoming, MPI.ANY_SOURCE)
    expect("MPI_Isend", sent=8 * count, to=peer)
    send = comm.Isend(outgoing, 1 - comm.rank)
    expect("MPI_Waitall")
    MPI.Request.Waitall([receive, send])
    assert incoming[0] == peer + 1


expect("MPI_Init_thread")
MPI.Init_thread()
world = MPI.COMM_WORLD

if me == 0:
    expect("MPI_Send", sent=40, to=1)
    world.Send(doubles(5), 1)
else:
    expect("MPI_Recv", received=40)
    world.Recv(doubles(100), 0)

for count in range(1, 4):
    exchange(world, count)

expect("MPI_Comm_split")
reversed_world = world.Split(0, peer)
exchange(reversed_world, 9)
expect("MPI_Comm_free")
reversed_world.Free()

total = doubles(2)
expect("MPI_Allreduce", sent=16, received=16)
world.Allreduce(MPI.IN_PLACE, total)
assert total[0] == 3

expect("MPI_Barrier")
world.Barrier()
expect("MPI_Barrier")
world.Barrier()
expect("MPI_Finalize")
MPI.Finalize()
