"""Sums over two processes with JAX, which finds NCCL at run time. Its argument is a free port."""

import sys

import jax
import jax.numpy as jnp
from ledger import expect, me
from shared_gpu import pose_as_own_host

COUNT = 4096

pose_as_own_host(me)
address = f"127.0.0.1:{sys.argv[1]}"
jax.distributed.initialize(address, 2, me, local_device_ids=[0], coordinator_bind_address=address)
total = jax.pmap(lambda values: jax.lax.psum(values, "ranks"), axis_name="ranks")

for step in range(10):
    expect("ncclAllReduce", sent=4 * COUNT, received=4 * COUNT)
    summed = total(jnp.full((1, COUNT), me + step, dtype=jnp.float32))
    assert jax.device_get(summed.addressable_data(0)).flat[0] == 2 * step + 1
