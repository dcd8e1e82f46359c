"""Runs the tests that need a GPU.

Usage: python3 run.py [FOLDER [GLOB...]], where FOLDER keeps the recordings and reports, and each
GLOB picks tests by name, such as 'nccl.*'.

A test is a function `test_*` in one of this folder's modules. It is given an empty folder, and
yields a line for each fault that it finds.
"""

import importlib
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from pathlib import Path

from rig import HERE, Skipped

Test = Callable[[Path], Iterator[str]]


def all_tests() -> Iterator[tuple[str, Test]]:
    # The other files are jobs, which importing would start.
    for path in sorted(HERE.glob("*.py")):
        if "\ndef test_" in path.read_text():
            for name, test in vars(importlib.import_module(path.stem)).items():
                if name.startswith("test_"):
                    yield f"{path.stem}.{name.removeprefix('test_')}", test


def outcome(name: str, test: Test, results: Path) -> str:
    print(f"\n=== {name}", flush=True)
    started, faults = time.monotonic(), []
    try:
        for fault in test(Path(tempfile.mkdtemp(prefix=f"{name}-", dir=results))):
            faults.append(fault)
    except Skipped as reason:
        print(f"{name} skipped: {reason}", flush=True)
        return "skipped"
    except Exception:
        faults.append(traceback.format_exc())
    verdict = "FAILED" if faults else "passed"
    print(
        f"{name} {verdict} in {time.monotonic() - started:.0f} s", *faults, sep="\n  ", flush=True
    )
    return verdict


def main() -> int:
    results = Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp()).resolve()
    results.mkdir(parents=True, exist_ok=True)
    globs = sys.argv[2:] or ["*"]
    chosen = [test for test in all_tests() if any(fnmatch(test[0], glob) for glob in globs)]
    verdicts = [outcome(name, test, results) for name, test in chosen]
    counts = [f"{verdicts.count(verdict)} {verdict}" for verdict in sorted(set(verdicts))]
    print(f"\n{', '.join(counts) or 'No such test'}. Recordings and reports are in {results}")
    return 0 if verdicts and "FAILED" not in verdicts else 1


if __name__ == "__main__":
    sys.exit(main())
