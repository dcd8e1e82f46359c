"""What `--gpu` costs, beside its peers. Fails if it misses a target.

Usage: python3 bench_kernels.py [ROUNDS_OF_LAUNCHES ROUNDS_OF_STEPS]
"""

import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from rig import HERE, RANKSCOPE, Words, compile_cuda, execute

TORCH = [sys.executable, str(HERE / "kernels_torch.py")]
BARE, FLOOR, NSIGHT, US = "bare", "bare CUPTI client", "Nsight Systems", "rankscope --gpu"

# One process can be a few percent slower than the next, for its whole life.
COPIES = 2

Results = dict[str, list[float]]
Times = dict[str, float]


def find_nsys() -> str | None:
    inside_ncu = sorted(Path("/opt/nvidia/nsight-compute").glob("*/host/target-linux-x64/nsys"))
    return shutil.which("nsys") or next(map(str, inside_ncu), None)


def wrappers(folder: Path) -> dict[str, Words]:
    flags = ["-shared", "-Xcompiler=-fPIC", "--cudart=none", "-lcupti"]
    client = compile_cuda(folder, "kernels_client.c", flags, "client.so")
    found: dict[str, Words] = {
        BARE: [],
        FLOOR: ["env", f"CUDA_INJECTION64_PATH={client}"],
        US: [RANKSCOPE, "run", "--gpu", "--quiet", "-o", "recording", "--"],
    }
    if nsys := find_nsys():
        options = ["--trace=cuda,nvtx", "--sample=none", "--cpuctxsw=none", "-f", "true"]
        found[NSIGHT] = [nsys, "profile", *options, "-o", "nsight"]
    return found


def time_launches(folder: Path, tools: dict[str, Words], rounds: int) -> Results:
    program = compile_cuda(folder, "kernels.cu", ["-lcuda"])
    results: Results = {name: [] for name in tools}
    for _ in range(rounds):
        for name, tool in tools.items():
            # The Nsight Systems inside Nsight Compute records, and then fails to make its report.
            printed = execute(folder, [*tool, program, "launches"], check=name != NSIGHT)
            results[name].append(float(printed.split("result ")[1].split()[0]))
    return results


def time_steps(folder: Path, commands: dict[str, Words], rounds: int, copies: int) -> Results:
    """The jobs all stay loaded and take short turns, so that a slow spell reaches each alike."""
    results: Results = {name: [] for name in commands}
    with ExitStack() as stack:
        servers = []
        for number, name in enumerate([*commands] * copies):
            home = folder / str(number)
            home.mkdir()
            words = ["timeout", "--kill-after=10", "900", *commands[name], "turns"]
            server = stack.enter_context(socket.socket(socket.AF_UNIX))
            server.bind(str(home / "turns"))
            server.listen()
            server.settimeout(120)
            stack.enter_context(subprocess.Popen(words, cwd=home, stdout=subprocess.DEVNULL))
            servers.append((name, server))
        jobs = [(name, stack.enter_context(server.accept()[0])) for name, server in servers]
        for _ in range(rounds):
            for name, job in jobs:
                job.send(b".")
                results[name].append(float(job.recv(64)))
    return results


def summarise(title: str, results: Results) -> Times:
    medians = {name: statistics.median(times) for name, times in results.items()}
    print(f"\n{title}: median, over bare, and each turn, in microseconds")
    for name, times in results.items():
        each = " ".join(f"{time / 1000:.5g}" for time in times)
        share = medians[name] / medians[BARE] - 1
        print(f"{name:20} {medians[name] / 1000:10.2f} {share:+7.1%}   {each}", flush=True)
    return medians


def misses(launch: Times, step: Times) -> Iterator[str]:
    if (step[US] - step[FLOOR]) / step[BARE] > 0.03:
        yield "a step costs over 3 points more than under a bare CUPTI client"
    if NSIGHT not in launch:
        print("Nsight Systems is not installed, so two targets were not checked")
        return
    if launch[US] > 1.1 * launch[NSIGHT]:
        yield "a launch takes over 1.1 times as long as under Nsight Systems"
    if step[US] >= step[NSIGHT]:
        yield "a step is no faster than under Nsight Systems"


def main() -> int:
    launch_rounds, step_rounds = map(int, sys.argv[1:] or ["7", "20"])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tools = wrappers(folder)
        jobs: dict[str, Words] = {name: [*tool, *TORCH, "time"] for name, tool in tools.items()}
        jobs["torch.profiler"] = [*TORCH, "time-profiled"]
        step = summarise("A training step", time_steps(folder, jobs, step_rounds, COPIES))
        launch = summarise("An empty launch", time_launches(folder, tools, launch_rounds))
    missed = list(misses(launch, step))
    print(*(f"MISSED: {miss}" for miss in missed), sep="\n")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
