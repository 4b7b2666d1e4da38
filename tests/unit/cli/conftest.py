import contextlib
import os
import shlex
import sys

import pytest

from ringspar.cli.errors import run_app
from ringspar.cli.main import app


@pytest.fixture
def run_line(tmp_path, monkeypatch, capfd):
    """Runs a command line in this process, in `tmp_path`. Returns its exit code and output."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("RINGSPAR_")]:
        monkeypatch.delenv(name)

    def run_line(line):
        monkeypatch.setattr(sys, "argv", ["ringspar", *shlex.split(line)])
        # A command may redirect standard output for the rest of its process.
        stdout = os.dup(1)
        with contextlib.redirect_stdout(sys.stdout), pytest.raises(SystemExit) as exit_info:
            run_app(app)
        os.dup2(stdout, 1)
        os.close(stdout)
        return exit_info.value.code or 0, *capfd.readouterr()

    return run_line
