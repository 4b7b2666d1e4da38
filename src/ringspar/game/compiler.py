"""Numba decorators for the game."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.extending import register_jitable

from ringspar.core.jit import compile_cached

# Numba's cache watches only the file of a kernel, not those of its callees. This digest is part of
# the rules' type, which every kernel takes, so an edit to any of these files recompiles them.
SOURCE_DIGEST = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()[:16]

# The game allocates nothing, so reference counting of array views is disabled.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, and cache the result on disk."""
    return compile_cached(function, **_OPTIONS)


def jitable[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call a function. It is inlined into them, and has no wrapper to compile."""
    register = register_jitable(no_cfunc_wrapper=True, forceinline=True, **_OPTIONS)
    return register(function)
