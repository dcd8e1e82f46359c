"""Regions for the parts of a PyTorch training step. It needs PyTorch 2.3 or later."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.data import DataLoader, dataloader, get_worker_info

from . import _annotations

_installed: ExitStack | None = None


class _Outermost(threading.local):
    """Only the outermost part is a region: a module inside a data loader is no forward pass."""

    depth = 0

    def enter(self, name: str) -> None:
        self.depth += 1
        if self.depth == 1 and get_worker_info() is None:
            _annotations.push(name)

    def leave(self) -> None:
        if self.depth == 1 and get_worker_info() is None:
            _annotations.pop()
        self.depth = max(self.depth - 1, 0)


_outermost = _Outermost()


def annotate(model: torch.nn.Module | None = None, *, steps: bool = True) -> ExitStack:
    """Adds the regions `forward`, `backward`, `optimizer` and `data loader` from here on.

    `forward` is a call of `model`, or without one, of any module outside another. That costs
    microseconds for each module that is called. With `steps`, each optimizer's step ends one.
    The result undoes it all when it is closed, or its `with` ends.
    A second call replaces the first.
    """
    global _installed
    if _installed is not None:
        _installed.close()
    _installed = undo = ExitStack()
    if not _annotations.is_recorded():
        return undo

    hooks = torch.nn.modules.module
    before = (
        model.register_forward_pre_hook
        if model is not None
        else hooks.register_module_forward_pre_hook
    )
    after = model.register_forward_hook if model is not None else hooks.register_module_forward_hook
    handles = [
        before(_hook(lambda: _outermost.enter("forward"))),
        after(_hook(_outermost.leave), always_call=True),
        register_optimizer_step_pre_hook(_hook(lambda: _outermost.enter("optimizer"))),
        register_optimizer_step_post_hook(_hook(lambda: _end_optimizer(steps))),
    ]
    for handle in handles:
        undo.callback(handle.remove)
    _wrap(undo, torch.autograd, "backward", "backward")
    _wrap(undo, DataLoader, "__iter__", "data loader")
    _wrap(undo, dataloader._BaseDataLoaderIter, "__next__", "data loader")
    return undo


def _end_optimizer(ends_step: bool) -> None:
    _outermost.leave()
    if ends_step and _outermost.depth == 0:
        _annotations.step()


def _hook(action: Callable[[], None]) -> Callable[..., None]:
    def hook(*_: object) -> None:
        # The compiler would have to break its graph here.
        if not torch.compiler.is_compiling():
            action()

    return hook


def _wrap(undo: ExitStack, owner: object, attribute: str, region: str) -> None:
    original: Callable[..., Any] = getattr(owner, attribute)

    @functools.wraps(original)
    def wrapped(*arguments: object, **keywords: object) -> object:
        if torch.compiler.is_compiling():
            return original(*arguments, **keywords)
        _outermost.enter(region)
        try:
            return original(*arguments, **keywords)
        finally:
            _outermost.leave()

    setattr(owner, attribute, wrapped)
    undo.callback(setattr, owner, attribute, original)
