"""A Python test program's own account of what it does, in the format of ledger.h."""

import os
import sys

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "RANK")
me = next((int(os.environ[name]) for name in _RANK_VARIABLES if name in os.environ), 0)
_ledger = open(os.environ.get("LEDGER", "ledger"), "a", buffering=1)


def expect(name, *, sent=0, received=0, to=None):
    """Notes that the caller's next line calls `name`, and sends a message if `to` is a rank."""
    caller = sys._getframe(1)
    site = f"{caller.f_code.co_filename}:{caller.f_lineno + 1}"
    _ledger.write(f"call {me} {name} {site} 1 {sent} {received}\n")
    if to is not None:
        _ledger.write(f"message {me} {to} {sent}\n")
