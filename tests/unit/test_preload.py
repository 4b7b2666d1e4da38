"""A process from the preload server behaves as one from a new interpreter does."""

import os
import signal
import subprocess

import psutil
import pytest

from tests.support.coordinator import TOKEN, WORKER_TOKEN
from tests.support.local_run import is_running, run_ringspar
from tests.support.preload import PythonProcess
from tests.support.waiting import wait_until


@pytest.mark.parametrize("arguments", [["--version"], ["status", "absent"], ["--unknown"]])
def test_output_and_exit_code_match(tmp_path, arguments):
    forked, new = (
        run_ringspar(*arguments, cwd=tmp_path, use_preload=use_preload)
        for use_preload in (True, False)
    )
    assert (forked.returncode, forked.stdout, forked.stderr) == (
        new.returncode,
        new.stdout,
        new.stderr,
    )


def test_exit_by_signal_is_reported(make_coordinator):
    process = make_coordinator().start().process
    process.send_signal(signal.SIGUSR1)
    assert process.wait(30) == -signal.SIGUSR1


def test_process_ends_if_its_client_is_killed(tmp_path):
    variables = {"RINGSPAR_TOKEN": TOKEN, "RINGSPAR_WORKER_TOKEN": WORKER_TOKEN}
    process = PythonProcess(
        ["-m", "ringspar_coordinator", "--listen=127.0.0.1:0"],
        env=os.environ | variables | {"RINGSPAR_STORE": str(tmp_path)},
        stdout=subprocess.PIPE,
    )
    assert process.stdout.readline()
    psutil.Process(process._popen.pid).kill()
    wait_until(lambda: not is_running(process), "the coordinator to exit")
    process.communicate()
