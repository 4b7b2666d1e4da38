"""Fixtures for real Redis and coordinator processes."""

import os
import signal
from contextlib import nullcontext

import hypothesis
import pytest

from tests.support.coordinator import CoordinatorProcess
from tests.support.pool import Pool
from tests.support.preload import run_preload_server
from tests.support.redis_server import RedisServer

# As in a worker. On a busy machine, OpenMP's spin-waiting slows small updates severalfold.
os.environ["OMP_NUM_THREADS"] = "1"
# A shell starts background jobs with SIGINT ignored, and tests interrupt themselves with it.
signal.signal(signal.SIGINT, signal.default_int_handler)
hypothesis.settings.load_profile("ci")  # derandomized and without deadlines, outside CI too


def pytest_addoption(parser):
    parser.addoption("--no-preload", action="store_true", help="start a new interpreter each time")


@pytest.fixture(scope="session", autouse=True)
def _preload_server(pytestconfig):
    with nullcontext() if pytestconfig.option.no_preload else run_preload_server():
        yield


@pytest.fixture
def redis_server(tmp_path):
    server = RedisServer(tmp_path / "redis")
    server.start()
    yield server
    server.kill()


@pytest.fixture
def make_coordinator(tmp_path):
    """A factory of unstarted coordinator processes, which are killed after the test."""
    processes = []

    def create_process(store=tmp_path / "store", *flags, **variables):
        log_path = tmp_path / f"coordinator-{len(processes)}.log"
        processes.append(CoordinatorProcess(store, log_path, *flags, **variables))
        return processes[-1]

    yield create_process
    for coordinator in processes:
        if coordinator.process and coordinator.process.poll() is None:
            coordinator.kill()


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """One standing worker serves a whole module, so each run must leave it reusable."""
    with Pool(tmp_path_factory.mktemp("pool")) as pool:
        pool.add_worker()
        yield pool
