"""Runs a coordinator and workers as subprocesses on loopback, and supervises them."""

import contextlib
import logging
import math
import os
import secrets
import socket
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from ringspar.core.limits import CLOSE_TIMEOUT_SECONDS
from ringspar.envs.godot.names import parse_editor_address
from ringspar.errors import RingsparError
from ringspar.launch.fork_server import ForkServer
from ringspar.launch.process import ServiceProcess, SupervisedProcess
from ringspar.launch.services import LocalServices
from ringspar.runs import directory as files
from ringspar.runs.directory import RunDirectory, StoreLocation
from ringspar.runs.state import State
from ringspar.status import RunStatus

if TYPE_CHECKING:
    from ringspar.config.model import Config

log = logging.getLogger(__name__)

_MAX_WORKER_CRASHES = 4
_MAX_COORDINATOR_CRASHES = 30  # it cannot start during a Redis outage, which workers train through
_EXIT_TIMEOUT_SECONDS = 0.5
_WORKER_EXIT_TIMEOUT_SECONDS = CLOSE_TIMEOUT_SECONDS + 10  # a worker's own timeouts expire first


class Launcher(contextlib.AbstractContextManager["Launcher"]):
    """Starts the fork server on construction, since its imports are most of a run's start-up."""

    def __init__(self, scenario: str) -> None:
        self._poll_time = time.monotonic()
        self._last_serving_pid: int | None = None
        self._cleanup = contextlib.ExitStack()
        self.services = LocalServices(
            token=os.environ.get("RINGSPAR_TOKEN") or secrets.token_urlsafe(32),
            worker_token=os.environ.get("RINGSPAR_WORKER_TOKEN") or secrets.token_urlsafe(32),
            address=self._reserve_address(),
            metrics_address=self._reserve_address(),
        )
        self._fork_server = ForkServer(self.services.describe_fork_server(scenario))
        self._children: list[SupervisedProcess] = []  # the coordinator, then the workers

    def __exit__(self, *_: object) -> None:
        self._fork_server.kill_group()
        self._cleanup.close()

    def start(
        self, directory: RunDirectory, config: Config, location: StoreLocation, store: str | None
    ) -> None:
        """Start the other processes. The caller must call `shut_down`, even if this raises."""
        services, log_directory = self.services, directory.make_logs_directory()
        tokens = {files.TOKEN: services.token, files.WORKER_TOKEN: services.worker_token}
        for name, token in tokens.items():
            if token in os.environ.values():  # a configured token is never stored
                (directory.path / name).unlink(missing_ok=True)
            else:
                directory.write_file(name, token.encode(), mode=0o600, durable=False)
        store = store or str((directory.path / files.STORE).absolute())
        prefix = files.get_store_prefix(location.run_id)
        process = ServiceProcess(services.describe_coordinator(store, prefix))
        self._children.append(SupervisedProcess(process, log_directory, _MAX_COORDINATOR_CRASHES))
        # The services differ if a scenario file, an opponent or a wrapper names a module to allow.
        wrappers = (wrapper.name for wrapper in config.env.wrappers)
        names = config.scenario, (*config.league.opponents, *wrappers)
        if (service := services.describe_fork_server(*names)) != self._fork_server.service:
            self._fork_server.kill_group()
            self._fork_server = ForkServer(service)
        self._fork_server.start_logging(log_directory / f"{service.name}.log")
        for index in range(config.workers or 1):
            worker = self._fork_server.fork_worker(services.describe_worker(index, *names))
            self._children.append(SupervisedProcess(worker, log_directory, _MAX_WORKER_CRASHES))
        if address := parse_editor_address(config.scenario):
            log.warning("once the run is running, press Play in the editor (%s:%d)", *address)

    @property
    def restart_counts(self) -> dict[str, int]:
        return {child.name: child.restart_count for child in self._children if child.restart_count}

    @property
    def is_serving(self) -> bool:
        process = self._children[0].process
        return process.has_printed_address and process.poll() is None

    @property
    def _workers(self) -> list[SupervisedProcess]:
        return self._children[1:]

    def supervise_processes(self, run: RunStatus | None, *, is_responsive: bool) -> None:
        """`run` is the coordinator's last response, and `is_responsive` whether that is recent."""
        now, coordinator = time.monotonic(), self._children[0]
        # The cap excludes time for which this process was itself suspended.
        elapsed, self._poll_time = min(now - self._poll_time, 1), now
        if coordinator.process.has_printed_address:
            self._last_serving_pid = coordinator.process.pid
        # One retry covers a store that was still locked. A second failure is a misconfiguration.
        is_retry = coordinator.restart_count and not self._last_serving_pid
        if is_retry and (coordinator.process.poll() or 0) > 0:
            raise RingsparError(f"the coordinator cannot start: {coordinator.get_last_error()}")
        coordinator.unresponsive_seconds += elapsed
        if is_responsive:
            coordinator.unresponsive_seconds = 0
        if run and is_responsive and run.state == "running":
            pids = {worker.id: worker.pid for worker in run.workers}
            for worker in self._workers:
                worker.unresponsive_seconds += elapsed
                is_listed = pids.get(worker.name) == worker.process.pid
                if is_listed or worker.name in run.excluded_workers:
                    worker.unresponsive_seconds = 0
        for child in self._children:
            child.restart_if_failed(run.env_steps if run else 0)

    def get_coordinator_state(self, is_responsive: bool) -> State | None:
        if not self._last_serving_pid:
            return None
        return {
            "address": self.services.address,
            "metrics_url": f"http://{self.services.metrics_address}/metrics",
            "pid": self._last_serving_pid,
            "up": is_responsive and self.is_serving,
        }

    def has_exited(self, listed_worker: State) -> bool:
        """The coordinator still lists a worker for a few seconds after its exit."""
        return any(
            worker.process.pid != listed_worker["pid"] or worker.process.poll() is not None
            for worker in self._workers
            if worker.name == listed_worker["id"]
        )

    def shut_down(
        self,
        deadline: float = math.inf,
        should_wait_for_workers: Callable[[], bool] = lambda: False,
    ) -> None:
        """While `should_wait_for_workers`, they may exceed `deadline` to close their simulators."""
        deadline = min(deadline, time.monotonic() + _EXIT_TIMEOUT_SECONDS)
        worker_deadline = time.monotonic() + _WORKER_EXIT_TIMEOUT_SECONDS
        for child in self._children:
            child.process.request_exit()
        # Every worker: one that no status has listed may still have constructed simulators.
        for worker in self._workers:
            worker.process.wait_while(
                lambda: should_wait_for_workers() and time.monotonic() < worker_deadline
            )
        for child in self._children:
            child.process.wait_while(lambda: time.monotonic() < deadline)
            child.process.kill_group()

    def _reserve_address(self) -> str:
        """Choose a free port in advance, so that the workers can start with the coordinator."""
        reservation = self._cleanup.enter_context(socket.socket())
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        port = reservation.getsockname()[1]
        # On Linux a server can bind a port that a non-listening socket holds, and the kernel
        # assigns that port to no other process. It is thus still free for a restarted coordinator.
        if sys.platform != "linux":
            reservation.close()
        return f"127.0.0.1:{port}"
