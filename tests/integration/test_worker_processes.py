"""How a local run's worker processes start and exit."""

import os
import signal
from dataclasses import replace

import psutil
import pytest

from ringspar.launch.process import ServiceProcess
from ringspar.launch.services import LocalServices
from tests.support.coordinator import TOKEN, WORKER_TOKEN, CoordinatorProcess
from tests.support.local_run import LocalRun, is_running
from tests.support.waiting import wait_until

SAMPLING_MODULE = """
import os, pathlib, random, gymnasium, numpy, torch
samples = random.random(), numpy.random.random(), torch.rand(1).item()
pathlib.Path(f"{os.getppid()}.samples").write_text(" ".join(map(str, samples)))
torch.empty(3, device="meta").median()  # raises unless all of PyTorch is imported
gymnasium.register("Sampling-v0", "gymnasium.envs.classic_control:PendulumEnv")
"""
BLOCKING_MODULE = "import time; print('importing', flush=True); time.sleep(600)"


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    directory = tmp_path_factory.mktemp("coordinator")
    coordinator = CoordinatorProcess(directory / "store", directory / "log").start()
    yield LocalServices(
        address=coordinator.address,
        metrics_address="",
        token=TOKEN,
        worker_token=WORKER_TOKEN,
    )
    coordinator.stop()


@pytest.fixture
def start_worker(tmp_path):
    processes = []

    def start_process(service):
        processes.append(ServiceProcess(service))
        processes[-1].start_logging(tmp_path / service.name)
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill_group()


def test_each_worker_has_its_own_log_process_group_and_exit_code(services, start_worker, tmp_path):
    workers = [start_worker(services.describe_worker(index, "solo")) for index in range(3)]
    rejected = start_worker(replace(services, worker_token="wrong").describe_worker(3, "solo"))
    assert rejected.wait(120) == rejected.kill_group() == 1
    assert "refused this worker" in rejected.output_summary.cause
    for index, worker in enumerate(workers):
        log = tmp_path / f"worker-{index}"
        wait_until(lambda log=log: log.exists() and "joined" in log.read_text(), "a join")
        assert os.getpgid(worker.pid) == worker.pid

    stopped, crashed, suspended = workers
    stopped.request_exit()
    crashed.send_signal(signal.SIGUSR1)
    assert (stopped.wait(30), crashed.wait(30)) == (0, -signal.SIGUSR1)
    [child] = psutil.Process(suspended.pid).children()
    suspended.send_signal(signal.SIGSTOP)
    assert suspended.kill_group() == -signal.SIGKILL
    wait_until(lambda: not is_running(child), "the exit of the suspended worker's child")


@pytest.mark.parametrize(("is_local", "exit_code"), [(True, -signal.SIGTERM), (False, 0)])
def test_worker_exits_during_its_imports(services, start_worker, tmp_path, is_local, exit_code):
    (tmp_path / "torch.py").write_text(BLOCKING_MODULE)
    service = services.describe_worker(0, "solo")
    service.environment["PYTHONPATH"] = str(tmp_path)
    if not is_local:
        service.command.remove("--local")
    worker = start_worker(service)
    wait_until(lambda: worker.output_summary.cause == "importing", "the import")
    worker.request_exit()
    assert worker.wait(30) == exit_code


def test_workers_have_distinct_seeds_and_a_suspended_one_does_not_block_exit(tmp_path):
    (tmp_path / "sampling.py").write_text(SAMPLING_MODULE)
    with LocalRun(tmp_path / "run", "sampling:Sampling-v0", "--workers=2", cwd=tmp_path) as run:
        pids = [worker["pid"] for worker in run.wait_for_training(2)["workers"]]
        samples = [(tmp_path / f"{pid}.samples").read_text().split() for pid in pids]
        assert all(first != second for first, second in zip(*samples, strict=True))

        run.send_signal("worker-1", signal.SIGSTOP)
        run.process.send_signal(signal.SIGINT)
        assert run.wait_for_summary(exit_status=130)["restarts"] == {}
        assert run.list_children() == []


def test_fork_server_is_replaced_if_a_scenario_file_names_a_module(tmp_path):
    (tmp_path / "sampling.py").write_text(SAMPLING_MODULE)
    (tmp_path / "task.toml").write_text('scenario = "sampling:Sampling-v0"')
    with LocalRun(tmp_path / "run", "task.toml", "--workers=1", cwd=tmp_path) as run:
        run.wait_for_training(1)
        assert len(psutil.Process(run.process.pid).children()) == 2  # with the coordinator
        run.process.send_signal(signal.SIGINT)
        assert run.wait_for_summary(exit_status=130)["restarts"] == {}
