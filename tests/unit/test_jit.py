import numba
import pytest

from ringspar.core.jit import compile_cached


def test_function_compiles_where_numba_has_no_cache_directory():
    # Numba finds no cache directory for a function with no file, as for a read-only one.
    function = eval(compile("lambda value: value + 1", "no-such-file.py", "eval"))
    with pytest.raises(RuntimeError, match="no locator available"):
        numba.njit(cache=True)(function)
    assert compile_cached(function)(1) == 2
