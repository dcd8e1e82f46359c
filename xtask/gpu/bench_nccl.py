"""What the default recording adds to an NCCL operation.

Usage: python3 bench_nccl.py [ROUNDS]
"""

import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

import rig


def main() -> None:
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 7
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        program = rig.compile_cuda(folder, "bench_nccl.cu", ["-lnccl"])
        tools = {"bare": [], "rankscope": [rig.RANKSCOPE, "run", "--quiet", "--"]}
        times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for _ in range(rounds):
            for tool, prefix in tools.items():
                printed = rig.execute(folder, [*prefix, program])
                for loop, microseconds in re.findall(r"^([\w ]+): ([\d.]+)$", printed, re.M):
                    times[loop][tool].append(float(microseconds))

    for loop, by_tool in times.items():
        for tool, each in by_tool.items():
            added = median(each) - median(by_tool["bare"])
            spread = f"{min(each):.2f} to {max(each):.2f}"
            print(f"{loop:26}{tool:11}{median(each):7.2f} us {added:+6.2f}   ({spread})")


if __name__ == "__main__":
    main()
