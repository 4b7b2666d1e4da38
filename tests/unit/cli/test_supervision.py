import signal
import sys

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.errors import RingsparError
from ringspar.launch.process import (
    LIVENESS_TIMEOUT_SECONDS,
    MAX_LOG_BYTES,
    ServiceProcess,
    SupervisedProcess,
)
from ringspar.launch.restarts import (
    HEALTHY_UPTIME_SECONDS,
    MAX_KILLS_WITHOUT_PROGRESS,
    RestartPolicy,
)
from ringspar.launch.services import LocalServices, Service
from tests.support.local_run import is_running
from tests.support.waiting import wait_until


def build_python_command(code):
    return [sys.executable, "-uc", code]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from([0, -9, -15]), st.integers(0, 3)), max_size=200))
def test_external_kills_are_tolerated_while_the_run_progresses(faults):
    policy = RestartPolicy(max_crashes=4)
    for progress, (exit_code, crashes) in enumerate(faults, start=1):
        assert policy.get_restart_delay(exit_code, uptime_seconds=0.5, progress=progress) == 0
        for _ in range(crashes):  # as when its store is briefly unavailable
            assert policy.get_restart_delay(1, uptime_seconds=0.5, progress=progress) is not None


@pytest.mark.parametrize("exit_code", [1, -signal.SIGSEGV])
def test_rapid_crashes_are_a_loop_despite_progress(exit_code):
    policy = RestartPolicy(max_crashes=4)
    delays = [
        policy.get_restart_delay(exit_code, uptime_seconds=3, progress=step) for step in range(4)
    ]
    assert delays == [0.25, 0.5, 1, None]


def test_long_uptime_resets_the_crash_count():
    policy = RestartPolicy(max_crashes=4)
    delays = {
        policy.get_restart_delay(1, uptime_seconds=HEALTHY_UPTIME_SECONDS, progress=0)
        for _ in range(50)
    }
    assert delays == {0.25}


def test_kills_without_progress_are_a_loop():
    policy = RestartPolicy(max_crashes=4)
    kills = range(MAX_KILLS_WITHOUT_PROGRESS)
    *tolerated, last = (policy.get_restart_delay(-9, uptime_seconds=2, progress=0) for _ in kills)
    assert set(tolerated) == {0} and last is None


def test_crash_loop_error_quotes_the_last_output_line(tmp_path):
    service = Service("worker-0", build_python_command("print('starting'); exit('no licence')"), {})
    supervised = SupervisedProcess(ServiceProcess(service), tmp_path, max_crashes=2)
    with pytest.raises(RingsparError, match=r"worker-0 is in a crash loop.*status 1: no licence"):
        wait_until(lambda: supervised.restart_if_failed(0), "the launcher to detect the crash loop")
    assert supervised.restart_count == 1


def test_unresponsive_process_group_is_killed_and_restarted(tmp_path):
    code = "import os, time; os.fork() or print(os.getpid()); time.sleep(600)"
    service = Service("worker-0", build_python_command(code), {})
    supervised = SupervisedProcess(ServiceProcess(service), tmp_path, max_crashes=2)
    try:
        first = supervised.process
        grandchild = psutil.Process(
            int(wait_until(lambda: first.output_summary.cause, "its child"))
        )
        psutil.Process(first.pid).suspend()
        supervised.unresponsive_seconds = LIVENESS_TIMEOUT_SECONDS + 1
        supervised.restart_if_failed(0)
        assert first.poll() == -signal.SIGKILL and supervised.process.poll() is None
        wait_until(lambda: not is_running(grandchild), "the grandchild's exit")
    finally:
        supervised.process.kill_group()


def test_log_size_is_bounded(tmp_path):
    service = Service(
        "verbose", build_python_command(f"print('x' * {4 * MAX_LOG_BYTES}); print('100%s')"), {}
    )
    child = ServiceProcess(service)
    child.start_logging(tmp_path / "log")
    wait_until(lambda: child.output_summary.cause == "100%s", "its last line")
    child.wait(10)
    child.kill_group()
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 2 * MAX_LOG_BYTES
    assert (tmp_path / "log").read_text().endswith("100%s\n")


def test_worker_environment_limits_threads_and_omits_coordinator_secrets(monkeypatch):
    for name in ("OMP_NUM_THREADS", "RINGSPAR_REDIS_PASSWORD", "RINGSPAR_TOKEN", "RINGSPAR_CA"):
        monkeypatch.setenv(name, "64")
    services = LocalServices(
        address="127.0.0.1:1",
        metrics_address="127.0.0.1:2",
        token="for-clients",
        worker_token="for-workers",
    )
    environment = services.describe_worker(0, "sims.walker:Walker-v0").environment
    assert {key: value for key, value in environment.items() if key.startswith("RINGSPAR_")} == {
        "RINGSPAR_WORKER_TOKEN": "for-workers",
        "RINGSPAR_ALLOW_MODULES": "sims.walker",
    }
    assert {environment[f"{name}_NUM_THREADS"] for name in ("OMP", "MKL", "OPENBLAS")} == {"1"}
