"""Calls from code objects that come and go, and so take each other's addresses."""

import sys
from ctypes import CDLL, byref, c_int

from ledger import expect

nccl, version = CDLL(sys.argv[1]), c_int()
names = {"expect": expect, "nccl": nccl, "version": byref(version)}
addresses = set()

for count in range(300):
    # The same instructions in the same file, on another line each time.
    lines = "\n" * (count % 7) + "expect('ncclGetVersion')\nnccl.ncclGetVersion(version)"
    code = compile("pass\n" * (count % 2) + lines, ["one.py", "two.py"][count // 100 % 2], "exec")
    addresses.add(id(code))
    exec(code, names)
    del code

assert len(addresses) < 100
