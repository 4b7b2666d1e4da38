"""Prints warnings on standard error, including those that the library logs."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ringspar.cli.errors import to_single_line

_LOGGER = logging.getLogger("ringspar")
# A record that only reports progress has `extra={"prefix": ""}`.
_FORMATTER = logging.Formatter("%(prefix)s%(message)s", defaults={"prefix": "warning: "})


def print_warning(text: str) -> None:
    print(f"warning: {to_single_line(text)}", file=sys.stderr)


@contextmanager
def use_log_handler(handler: logging.Handler) -> Iterator[None]:
    """Within the block, `handler` replaces the library's other handlers."""
    handler.setFormatter(_FORMATTER)
    previous, _LOGGER.handlers = _LOGGER.handlers, [handler]
    try:
        yield
    finally:
        _LOGGER.handlers = previous
