"""Prints how many times JAX's own profiler saw each kernel of a small job."""

import gzip
import json
import os
import tempfile
from collections import Counter
from pathlib import Path

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax

step = jax.jit(lambda values: jax.numpy.sin(values) + 1)
values = step(jax.numpy.ones(1 << 20)).block_until_ready()
with tempfile.TemporaryDirectory() as folder:
    with jax.profiler.trace(folder):
        for _ in range(50):
            values = step(values)
        values.block_until_ready()
    [trace] = Path(folder).rglob("*.trace.json.gz")
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]

kernels = Counter(event["name"] for event in events if "kernel_details" in event.get("args", {}))
print(json.dumps(kernels, sort_keys=True))
