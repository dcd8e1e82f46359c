"""The calls that NVIDIA's own library answers without a GPU."""

from ctypes import CDLL, byref, c_char_p, c_int
from importlib.metadata import distribution

from ledger import expect

package = distribution("nvidia-nccl-cu13")
nccl = CDLL(str(package.locate_file("nvidia/nccl/lib/libnccl.so.2")))
nccl.ncclGetErrorString.restype = c_char_p

version = c_int()
expect("ncclGetVersion")
assert nccl.ncclGetVersion(byref(version)) == 0
major, minor, patch = map(int, package.version.split(".")[:3])
assert version.value == major * 10000 + minor * 100 + patch

expect("ncclGetErrorString")
assert nccl.ncclGetErrorString(0) == b"no error"

for _ in range(2):
    expect("ncclGroupStart")
    assert nccl.ncclGroupStart() == 0
for _ in range(2):
    expect("ncclGroupEnd")
    assert nccl.ncclGroupEnd() == 0
