"""MPI and NCCL in one process, both loaded privately by Python. On 2 ranks."""

from array import array

import cupy
from cupy.cuda import nccl
from ledger import expect, me
from mpi4py import MPI
from shared_gpu import pose_as_own_host

COUNT = 1000
BYTES = 4 * COUNT
FLOAT = nccl.NCCL_FLOAT32

pose_as_own_host(me)
peer, world, stream = 1 - me, MPI.COMM_WORLD, cupy.cuda.Stream.null
comm = nccl.NcclCommunicator(2, world.bcast(nccl.get_unique_id() if me == 0 else None), me)

mine = cupy.full(COUNT, me + 1, dtype=cupy.float32)
result = cupy.zeros(2 * COUNT, dtype=cupy.float32)

for _ in range(3):
    expect("ncclAllReduce", sent=BYTES, received=BYTES)
    comm.allReduce(mine.data.ptr, result.data.ptr, COUNT, FLOAT, nccl.NCCL_SUM, stream.ptr)
    assert result[0] == 3

expect("ncclAllGather", sent=BYTES, received=2 * BYTES)
comm.allGather(mine.data.ptr, result.data.ptr, COUNT, FLOAT, stream.ptr)
assert result[-1] == 2

expect("ncclGroupStart")
nccl.groupStart()
expect("ncclSend", sent=BYTES, to=peer)
comm.send(mine.data.ptr, COUNT, FLOAT, peer, stream.ptr)
expect("ncclRecv", received=BYTES)
comm.recv(result.data.ptr, COUNT, FLOAT, peer, stream.ptr)
expect("ncclGroupEnd")
nccl.groupEnd()

total = array("d", [float(result[0])])
expect("MPI_Allreduce", sent=8, received=8)
world.Allreduce(MPI.IN_PLACE, total)
assert total[0] == 3

comm.destroy()
