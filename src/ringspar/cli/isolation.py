"""Keeps a simulator's output and working directory from affecting a command."""

import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import TextIO

from ringspar.core.simulator_output import redirect_stdout_descriptor


@contextmanager
def isolate_user_code() -> Iterator[TextIO]:
    """Yields the only stream that still reaches standard output.

    Until the process exits, all other output goes to standard error: that of Python, native code,
    threads and exit handlers. A simulator that hangs in native code terminates the process.
    """
    from ringspar.envs.watchdog import Watchdog

    Watchdog.should_exit_if_stuck = True
    stdout = os.fdopen(redirect_stdout_descriptor(), "w", 1, sys.stdout.encoding, sys.stdout.errors)
    sys.stdout = sys.stderr
    with chdir(Path.cwd()):
        yield stdout
