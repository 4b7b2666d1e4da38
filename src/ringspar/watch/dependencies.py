"""The optional packages that videos and windows need."""

from collections.abc import Iterator
from contextlib import contextmanager

from ringspar.errors import RingsparError


@contextmanager
def require_watch_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"the module {error.name} is missing: pip install av pillow pygame-ce"
        raise RingsparError(message) from error
