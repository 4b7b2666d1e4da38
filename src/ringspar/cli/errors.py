"""Runs a command, and reports every user error as one line."""

import atexit
import gc
import sys
from typing import NoReturn

import typer

from ringspar.errors import RingsparError


def run_app(app: typer.Typer) -> NoReturn:
    atexit.register(gc.freeze)  # skips 0.1 s of garbage collection at exit
    try:
        exit_code = typer.main.get_command(app).main(standalone_mode=False)
    except typer.TyperException as error:
        _exit_with_error(error.format_message(), error.exit_code)
    except RingsparError as error:
        _exit_with_error(str(error), 1)
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    sys.exit(exit_code)


def to_single_line(text: str) -> str:
    """Remove line breaks and terminal control characters from untrusted text."""
    return "".join(char if char.isprintable() else "?" for char in " ".join(text.split()))


def _exit_with_error(message: str, exit_code: int) -> NoReturn:
    print(f"error: {to_single_line(message)}", file=sys.stderr)
    sys.exit(exit_code)
