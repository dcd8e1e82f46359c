"""Prints `rankscope link`'s times beside NCCL's and the driver's, and what probes cost.

Usage: python3 bench_link.py [OPTION...], with further options for `link`.
"""

import sys
import tempfile
from pathlib import Path

from link import link
from rig import compile_cuda, execute

SIZES = [8, 4 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20, 64 << 20, 256 << 20, 1 << 30]


def main(folder: Path) -> None:
    sizes = [str(size) for size in SIZES]
    printed = execute(folder, [compile_cuda(folder, "bench_link.cu", ["-lnccl"]), *sizes])
    lines = [line.split() for line in printed.splitlines()]
    others = {words[0]: float(words[1]) for words in lines if len(words) == 2}
    results = link(folder, "--time-probes", "--sizes", ",".join(sizes), *sys.argv[1:])

    print(results["ranks"][0]["name"])
    print("from to protocol      bytes       us  NCCL us  of memcpy  probes")
    for run in results["runs"]:
        time = run["time_ns"]
        nccl = f"{others[str(run['bytes'])] / 1000:.2f}" if run["from"] == run["to"] else "-"
        print(
            f"{run['from']:4} {run['to']:2} {run['protocol']:8} {run['bytes']:10} "
            f"{time / 1000:8.2f} {nccl:>8} {run['memcpy_ns'] / time:10.1%} "
            f"{run['probed_ns'] / time - 1:+7.1%}"
        )
    latencies = [pair["latency_ns"] for pair in results["pairs"] if pair["latency_ns"]]
    print(f"LL one way: {latencies} ns; a bare flag: {others['flag']} ns")
    added = [f"{name} {others[name]}" for name in ["instant", "span", "unrecorded"]]
    print(f"Added to a loop of {others['loop']} ns:", ", ".join(added))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
