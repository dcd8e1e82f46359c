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

ROUNDS, COPIES = 12, 3
STEPS = {"time-ddp-large": "A step that keeps the GPU busy", "time-ddp": "One bound by launches"}


def main() -> None:
    os.environ.update(LOOPBACK_ONLY)
    for mode, title in STEPS.items():
        job = [*TORCH, mode]
        jobs: dict[str, Words] = {BARE: job}
        for build in map(Path, [RANKSCOPE, *sys.argv[1:]]):
            jobs[build.name] = [build.resolve(), "run", "--quiet", "-o", "recording", "--", *job]
        with tempfile.TemporaryDirectory() as folder:
            summarise(title, time_steps(Path(folder), jobs, ROUNDS, COPIES))


if __name__ == "__main__":
    main()
