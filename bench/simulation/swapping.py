"""Changing what a function does for a while, wherever it has been imported."""

import inspect
from contextlib import contextmanager
from functools import partial
from types import FunctionType


def _forward(*args, _to, **options):
    return _to(*args, **options)


async def _forward_async(*args, _to, **options):
    return await _to(*args, **options)


@contextmanager
def swapped(function, stand_in):
    """`stand_in` is given the real function, and then each call's arguments.

    The function object stays and its code is exchanged, so every reference to it follows.
    """
    code, defaults = function.__code__, function.__kwdefaults__
    real = FunctionType(code, function.__globals__, function.__name__, function.__defaults__)
    real.__kwdefaults__ = defaults
    forward = _forward_async if inspect.iscoroutinefunction(function) else _forward
    function.__code__, function.__kwdefaults__ = forward.__code__, {"_to": partial(stand_in, real)}
    try:
        yield
    finally:
        function.__code__, function.__kwdefaults__ = code, defaults


@contextmanager
def set_to(owner, name, value):
    """Even where the owner is frozen."""
    before = getattr(owner, name)
    object.__setattr__(owner, name, value)
    try:
        yield
    finally:
        object.__setattr__(owner, name, before)
