"""Lets several NCCL ranks use one GPU."""

import os


def pose_as_own_host(rank: int) -> None:
    """NCCL refuses two ranks on one device of one host. Call this before it starts."""
    os.environ["NCCL_HOSTID"] = f"host-of-rank-{rank}"
