"""The fork server's protocol, with workers that import nothing."""

import contextlib
import os
import signal
import sys

import pytest

from ringspar.launch.fork_server import ForkServer
from ringspar.launch.services import Service
from tests.support.waiting import wait_until

SERVER_CODE = """
import sys
from ringspar.launch.fork_server import serve_fork_requests
name = serve_fork_requests()
print(name, flush=True)
if name == "crashing":
    sys.exit(3)
sys.stdin.read()
"""


@pytest.fixture
def start_workers(tmp_path):
    def start_server_and_workers(code, *names):
        server = ForkServer(Service("fork-server", [sys.executable, "-c", code], dict(os.environ)))
        cleanup.callback(server.kill_group)
        workers = [server.fork_worker(Service(name, [], {})) for name in names]
        for worker in workers:
            worker.start_logging(tmp_path / worker.service.name)
            cleanup.callback(worker.kill_group)
        return server, *workers

    with contextlib.ExitStack() as cleanup:
        yield start_server_and_workers


def wait_until_running(worker):
    wait_until(lambda: worker.output_summary.cause == worker.service.name, "the worker's output")
    assert worker.poll() is None and os.getpgid(worker.pid) == worker.pid


def test_each_worker_has_its_own_output_process_group_and_exit_code(start_workers):
    _, stopped, crashing, suspended = start_workers(SERVER_CODE, "stopped", "crashing", "suspended")
    assert crashing.wait(30) == 3
    wait_until_running(stopped)
    wait_until_running(suspended)
    stopped.request_exit()
    assert stopped.wait(30) == -signal.SIGTERM
    suspended.send_signal(signal.SIGSTOP)
    assert suspended.kill_group() == -signal.SIGKILL


def test_worker_outlives_the_server_and_its_exit_is_still_detected(start_workers):
    server, worker = start_workers(SERVER_CODE, "worker")
    wait_until_running(worker)
    server.kill_group()
    wait_until_running(worker)
    worker.send_signal(signal.SIGKILL)
    assert worker.wait(30) == 1


def test_worker_can_be_killed_while_the_server_is_suspended(start_workers):
    server, worker = start_workers(SERVER_CODE, "worker")
    wait_until_running(worker)
    server.send_signal(signal.SIGSTOP)
    assert worker.kill_group() == -signal.SIGKILL


def test_workers_count_as_crashed_if_the_server_fails_to_start(start_workers):
    server, queued = start_workers("raise ImportError", "queued")
    server.wait(30)
    late = server.fork_worker(Service("late", [], {}))
    assert queued.wait(30) == late.wait(30) == late.kill_group() == 1


def test_queued_request_is_cancelled_without_waiting_for_the_server(start_workers):
    server, stopped, killed = start_workers("import time; time.sleep(600)", "stopped", "killed")
    stopped.request_exit()
    assert stopped.poll() == killed.kill_group() == 1
    assert server.poll() is None
