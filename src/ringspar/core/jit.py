"""Numba compilation, cached on disk where a cache directory is writable."""

from collections.abc import Callable
from typing import Any, cast

import numba


def compile_cached[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # a read-only installation with no writable home directory
        return cast(Function, numba.njit(**options)(function))
