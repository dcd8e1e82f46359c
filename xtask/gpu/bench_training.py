"""What the default recording adds to a training step under DDP, on one rank that sends
each bucket to itself.

Usage: python3 bench_training.py [OTHER_RANKSCOPE...], to compare with other builds too.
"""

import os
import sys
import tempfile
from pathlib import Path

from bench_kernels import BARE, TORCH, summarise, time_steps
from rig import LOOPBACK_ONLY, RANKSCOPE, Words

ROUNDS, COPIES = 12, 4


def main() -> None:
    os.environ.update(LOOPBACK_ONLY)
    job = [*TORCH, "time-ddp"]
    jobs: dict[str, Words] = {BARE: job}
    for build in map(Path, [RANKSCOPE, *sys.argv[1:]]):
        jobs[build.name] = [build.resolve(), "run", "--quiet", "-o", "recording", "--", *job]
    with tempfile.TemporaryDirectory() as folder:
        summarise("A training step", time_steps(Path(folder), jobs, ROUNDS, COPIES))


if __name__ == "__main__":
    main()
