"""What the default level costs NCCL, beside a plugin that asks for the same events and drops them.

Usage: python3 bench_nccl.py [ROUNDS]
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

import rig
from nccl import event_logger


def main() -> None:
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 7
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        program = rig.compile_cuda(folder, "bench_nccl.cu", ["-lnccl"])
        tools = {
            "bare": [],
            "empty plugin": ["env", f"NCCL_PROFILER_PLUGIN={event_logger(folder, 5)}"],
            "rankscope": [rig.RANKSCOPE, "run", "--quiet", "--"],
        }
        times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for launcher in [[]] * rounds + [rig.mpirun(2)] * min(rounds, 3):
            for tool, prefix in tools.items():
                for line in rig.execute(folder, [*prefix, *launcher, program]).splitlines():
                    match line.split():
                        case [
                            ("send" | "replay" | "collective" | "all-to-all") as loop,
                            microseconds,
                        ]:
                            times[loop][tool].append(float(microseconds))

    for loop, by_tool in times.items():
        for tool, each in by_tool.items():
            added = median(each) / median(by_tool["bare"]) - 1
            spread = f"{min(each):.2f} to {max(each):.2f}"
            print(f"{loop:12}{tool:14}{median(each):7.2f} us {added:+7.1%}   ({spread})")


if __name__ == "__main__":
    main()
