"""Loads the stand-in privately, as Python does every library. On 2 ranks."""

import sys
from contextlib import ExitStack
from ctypes import CDLL, Structure, byref, c_char, c_size_t, c_void_p

from ledger import expect, me

BFLOAT16, SUM, STREAM = 9, 0, c_void_p(0x5712EA3)


class UniqueId(Structure):
    _fields_ = [("internal", c_char * 128)]


nccl = CDLL(sys.argv[1])
unique_id, comm = UniqueId(), c_void_p()

expect("ncclGetUniqueId")
assert nccl.ncclGetUniqueId(byref(unique_id)) == 0
expect("ncclCommInitRank")
assert nccl.ncclCommInitRank(byref(comm), 2, unique_id, me) == 0


def all_reduce(count):
    expect("ncclAllReduce", sent=2 * count, received=2 * count)
    assert nccl.ncclAllReduce(None, None, c_size_t(count), BFLOAT16, SUM, comm, STREAM) == 0


for count in range(1, 4):
    all_reduce(count)

SOURCE = "lambda: nccl.ncclAllReduce(None, None, c_size_t(1), BFLOAT16, SUM, comm, STREAM)"
# What torch.compile generates is named after its hash, which can differ from rank to rank.
digest = "ab"[me] * 51
for file in [
    f"/cache/{digest[:2]}/c{digest}.py",
    f"<eval_with_key>.{me} from /home/train.py:12 in forward",
    "/env/lib/python3.12/site-packages/torch/distributed/distributed_c10d.py",
    "/env/lib/python3.12/site-packages/typing_extensions.py",
    "/usr/lib64/python3.9/concurrent/futures/thread.py",
]:
    passed_over = eval(compile(SOURCE, file, "eval"))
    expect("ncclAllReduce", sent=2, received=2)
    assert passed_over() == 0

for file in [
    "/home/torch/own.py",
    "/env/lib/python3.12/site-packages/torchtitan/train.py",
    "/home/lib/python3.11-port/port.py",
    "/home/on/config.py",
    f"/home/copies/c{digest}.py",
    f"/home/c{'あ' * 17}.py",
]:
    users = f"expect('ncclAllReduce', sent=2, received=2)\nassert ({SOURCE})() == 0"
    exec(compile(users, file, "exec"))

# As batch_isend_irecv does, from the end of a `with` statement.
stack = ExitStack()
stack.callback(nccl.ncclAllReduce, None, None, c_size_t(1), BFLOAT16, SUM, comm, STREAM)
expect("ncclAllReduce", sent=2, received=2)
stack.close()

expect("ncclBcast", sent=20 * (me == 0), received=20 * (me == 1))
assert nccl.ncclBcast(None, c_size_t(10), BFLOAT16, 0, comm, STREAM) == 0

if me == 0:
    expect("ncclSend", sent=14, to=1)
    assert nccl.ncclSend(None, c_size_t(7), BFLOAT16, 1, comm, STREAM) == 0
else:
    expect("ncclRecv", received=14)
    assert nccl.ncclRecv(None, c_size_t(7), BFLOAT16, 0, comm, STREAM) == 0

assert not hasattr(nccl, "ncclCommShrink"), "found a function that this library does not have"
expect("ncclCommDestroy")
assert nccl.ncclCommDestroy(comm) == 0
