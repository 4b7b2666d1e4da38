"""Runs the `ringspar` command as a subprocess."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from ringspar.runs.directory import CONFIG, RunDirectory
from ringspar.runs.state import read_directory_state
from tests.support.preload import get_python
from tests.support.waiting import wait_until

RINGSPAR = [sys.executable, "-P", "-m", "ringspar"]
TIMEOUT_SECONDS = 180


def build_environment(extra=None):
    """Without the developer's own tokens and coordinator."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("RINGSPAR_")}
    return inherited | (extra or {})


def run_ringspar(*arguments, env=None, cwd=None, use_preload=True):
    return subprocess.run(
        [get_python(use_preload), *RINGSPAR[1:], *map(str, arguments)],
        env=build_environment(env),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )


def run_ringspar_json(*arguments, **options):
    completed = run_ringspar(*arguments, "--json", **options)
    assert completed.returncode == 0, completed.stderr
    return json.loads(completed.stdout)


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class LocalRun:
    """`ringspar train ARGUMENTS --out OUT --json`. Its `with` kills any remaining process.

    It does not use the preload server, so its process tree is the one that a user has.
    """

    def __init__(self, out, *arguments, env=None, cwd=None):
        self.out = Path(out)
        self._command = [*RINGSPAR, "train", *map(str, arguments), "--out", str(out), "--json"]
        self._env, self._cwd = build_environment(env), cwd
        self._files = contextlib.ExitStack()
        self._descendants = set()

    def __enter__(self):
        self._stdout = self._files.enter_context(tempfile.NamedTemporaryFile())
        self._stderr = self._files.enter_context(tempfile.NamedTemporaryFile())
        self.process = psutil.Popen(
            self._command,
            env=self._env,
            cwd=self._cwd,
            stdout=self._stdout,
            stderr=self._stderr,
            start_new_session=True,
        )
        return self

    def __exit__(self, *_):
        self.kill_all_processes()
        self._files.close()

    @property
    def stdout(self):
        return Path(self._stdout.name).read_text()

    @property
    def stderr(self):
        return Path(self._stderr.name).read_text()

    def get_status(self):
        """What `ringspar status --json` prints, without the cost of a process. None at first."""
        self.list_children()
        return (
            read_directory_state(RunDirectory(self.out)) if (self.out / CONFIG).exists() else None
        )

    def wait_for(self, condition, description, timeout=TIMEOUT_SECONDS):
        """The first status of the live run that meets `condition`."""

        def get_matching_status():
            assert self.process.poll() is None, f"it ended before {description}:\n{self.stderr}"
            status = self.get_status()
            return status and status["coordinator"] and condition(status) and status

        return wait_until(get_matching_status, description, timeout=timeout)

    def wait_for_training(self, workers):
        return self.wait_for(
            lambda status: sum(worker["updates"] > 0 for worker in status["workers"]) == workers,
            f"updates on {workers} workers",
        )

    def get_pids(self):
        """By name: "coordinator", "worker-0" and so on."""
        status = self.get_status()
        workers = {worker["id"]: worker["pid"] for worker in status["workers"]}
        return workers | {"coordinator": status["coordinator"]["pid"]}

    def send_signal(self, name, number=signal.SIGKILL):
        """Signal one of the run's own processes, and return its id."""
        pid = self.get_pids()[name]
        (child,) = (child for child in self.list_children() if child.pid == pid)
        child.send_signal(number)
        return pid

    def list_children(self):
        """The descendants that any call has found, and that are still running."""
        if self.process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._descendants.update(self.process.children(recursive=True))
        return [child for child in self._descendants if is_running(child)]

    def wait(self, timeout=TIMEOUT_SECONDS):
        """The command's exit status."""

        def has_exited():
            self.list_children()
            return self.process.poll() is not None

        wait_until(has_exited, "the end of `ringspar train`", timeout=timeout)
        return self.process.returncode

    def wait_for_summary(self, exit_status=0):
        assert self.wait() == exit_status, f"exit code {self.process.returncode}: {self.stderr}"
        return json.loads(self.stdout)

    def kill_all_processes(self):
        for process in [self.process, *self.list_children()]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.wait()
