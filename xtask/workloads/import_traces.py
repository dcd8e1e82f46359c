"""Times `rankscope import` on made-up PyTorch traces, and beside Holistic Trace Analysis.

Usage: import_traces.py RANKSCOPE FOLDER. The traces have Kineto's layout and a training step's
mix: for each kernel, its launch, two flow events and five operators.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

MB = 10**6
LAYERS = 200
KERNEL = "void at::native::vectorized_elementwise_kernel<4, at::native::Functor{}<float>>(int)"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
LAUNCH = (
    '"queued": 0, "device": 0, "context": 1, "registers per thread": 32, "shared memory": 0, '
    '"blocks per SM": 5.92, "warps per SM": 23.7, "grid": [640, 1, 1], "block": [128, 1, 1]'
)
# What a report answers too: where each GPU's time went, its kernels, and exposed communication.
HTA = """import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1])
analysis.get_temporal_breakdown(visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
analysis.get_comm_comp_overlap(visualize=False)"""


def span(category: str, name: str, track: str, start: int, duration: int, args: str) -> str:
    return (
        f'  {{\n    "ph": "X", "cat": "{category}", "name": "{name}", {track},\n'
        f'    "ts": {start}.125, "dur": {duration}.5,\n'
        f'    "args": {{\n      {args}\n    }}\n  }},\n'
    )


def step(number: int, pid: int) -> str:
    host, start = f'"pid": {pid}, "tid": {pid}', 4_458_676_000_000 + number * 100 * (LAYERS + 1)
    name = f"ProfilerStep#{number}"
    events = [span("user_annotation", name, host, start, 100 * LAYERS, '"External id": 1')]
    for layer in range(LAYERS):
        at, launch = start + 100 * layer, number * LAYERS + layer + 1
        ids = f'"External id": {launch}, "correlation": {launch}'
        for depth in range(5):
            args = f'"External id": {launch}, "Record function id": 0, "Ev Idx": {launch}'
            name = f"aten::operator_{layer % 20}_{depth}"
            events.append(span("cpu_op", name, host, at + depth, 40 - 2 * depth, args))
        events.append(span("cuda_runtime", "cudaLaunchKernel", host, at + 10, 5, ids))
        name, stream = (KERNEL.format(layer % 40), 7) if layer % 50 else (ALL_REDUCE, 20)
        gpu, args = f'"pid": 0, "tid": {stream}', f'{ids}, "stream": {stream}, {LAUNCH}'
        events.append(span("kernel", name, gpu, at + 20, 70, args))
        for phase, track in [("s", host), ("f", gpu)]:
            flow = f'"ph": "{phase}", "id": {launch}, {track}, "ts": {at + 10}.125'
            events.append(f'  {{\n    {flow},\n    "cat": "ac2g", "name": "ac2g"\n  }},\n')
    return "".join(events)


def write_traces(folder: Path, ranks: int, size: int) -> Path:
    folder.mkdir()
    for rank in range(ranks):
        with (folder / f"rank{rank}.json").open("w") as file:
            job = f'"backend": "nccl", "rank": {rank}, "world_size": {ranks}'
            file.write(f'{{"schemaVersion": 1,\n"distributedInfo": {{{job}}},\n"traceEvents": [\n')
            for number in range(size // len(step(0, 1000 + rank))):
                file.write(step(number, 1000 + rank))
            file.write('{"ph": "M", "name": "process_name", "pid": 0, "args": {"name": "x"}}]}')
    os.sync()
    return folder


def measure(*command: str | Path) -> tuple[float, float]:
    """The seconds, and the megabytes of the largest process."""
    start = time.monotonic()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"failed: {command}")
    return time.monotonic() - start, usage.ru_maxrss * 1024 / MB


def main(rankscope: str, folder: Path) -> None:
    large = write_traces(folder / "large", 1, 2000 * MB)
    command = ["taskset", "--cpu-list", "0", rankscope, "import", large, "-o"]
    seconds, memory = sorted(measure(*command, folder / f"out{turn}") for turn in range(3))[1]
    print(f"import_s={seconds:.1f} import_mb={memory:.0f}")
    shutil.rmtree(large)

    job = write_traces(folder / "job", 4, 100 * MB)
    tools = {"ours": [rankscope, "report", job], "hta": [sys.executable, "-c", HTA, job]}
    rounds = [{name: measure(*command) for name, command in tools.items()} for _ in range(3)]
    for name in tools:
        seconds, memory = sorted(one[name] for one in rounds)[1]
        print(f"{name}_s={seconds:.2f} {name}_mb={memory:.0f}")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
