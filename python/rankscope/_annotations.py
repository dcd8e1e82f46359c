"""What `rankscope.h` is for C. In a job that is not recorded, none of it does anything."""

from __future__ import annotations

import ctypes
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast, overload

Function = TypeVar("Function", bound=Callable[..., Any])

# Unlike `CDLL`, this keeps the interpreter's lock, which another thread might not soon give back.
_PROCESS = ctypes.PyDLL(None)
_NAME = (ctypes.c_char_p, ctypes.c_size_t)


def is_recorded() -> bool:
    """Whether the job runs under `rankscope run`, paused or not."""
    return hasattr(_PROCESS, "rankscope_record_pop")


def _bind(name: str, *parameters: Any) -> Callable[..., None]:  # noqa: ANN401
    if not is_recorded():
        return lambda *_: None
    function = getattr(_PROCESS, f"rankscope_record_{name}")
    function.argtypes, function.restype = parameters, None
    return cast("Callable[..., None]", function)


_push, _pop, _mark = _bind("push", *_NAME), _bind("pop"), _bind("mark", *_NAME)
_counter, _step = _bind("counter", *_NAME, ctypes.c_double), _bind("step")
_pause, _resume = _bind("pause"), _bind("resume")


def _encoded(name: str) -> tuple[bytes, int]:
    text = name.encode(errors="backslashreplace")
    return text, len(text)


def push(name: str) -> None:
    """Begins a region, inside those that are open on this thread."""
    _push(*_encoded(name))


def pop() -> None:
    """Ends this thread's innermost region."""
    _pop()


def mark(name: str) -> None:
    """Marks a moment."""
    _mark(*_encoded(name))


def counter(name: str, value: float) -> None:
    """Records a value that changes over time, such as a loss."""
    _counter(*_encoded(name), float(value))


def step() -> None:
    """Begins a step of the program's main loop, and ends the one before."""
    _step()


def pause() -> None:
    """Leaves what the whole process does out of the report, until each pause is resumed."""
    _pause()


def resume() -> None:
    _resume()


@contextmanager
def paused() -> Iterator[None]:
    _pause()
    try:
        yield
    finally:
        _resume()


class Region:
    """A context manager and a decorator. One may be used many times, and on any thread."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = _encoded(name)

    def __enter__(self) -> None:
        _push(*self._name)

    def __exit__(self, *_: object) -> None:
        _pop()

    def __call__(self, function: Function) -> Function:
        lazy = [
            inspect.iscoroutinefunction,
            inspect.isgeneratorfunction,
            inspect.isasyncgenfunction,
        ]
        if any(is_lazy(function) for is_lazy in lazy):
            raise TypeError(
                f"{function.__qualname__} returns before it has run, so its region would be "
                "empty; use `with rankscope.region(...)` between its yields and awaits"
            )

        @functools.wraps(function)
        def inside(*arguments: object, **keywords: object) -> object:
            with self:
                return function(*arguments, **keywords)

        return cast("Function", inside)


@overload
def region(name: str) -> Region: ...
@overload
def region(name: Function) -> Function: ...
def region(name: str | Function) -> Region | Function:
    """For `with region("load"):`, `@region("load")`, or `@region` with the function's name."""
    return Region(name) if isinstance(name, str) else Region(name.__qualname__)(name)


def idle() -> Region:
    """A region in which the program waits by design, as a server does for its next request."""
    return Region("(idle)")
