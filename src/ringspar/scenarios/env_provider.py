"""Decides where a scenario's instances run and how many, and constructs its batches."""

import gc
import logging
import math
import sys
from contextlib import ExitStack
from typing import Any

import psutil

from ringspar.core.cpus import count_usable_cpus, read_free_cgroup_memory
from ringspar.core.initial_conditions import SeedStream
from ringspar.envs.contract import BatchedEnv, StepCost
from ringspar.envs.faults import InstanceLimitError
from ringspar.envs.pool.batch import SimulatorPool
from ringspar.envs.pool.channel import Header
from ringspar.envs.pool.fork_server import ForkServer
from ringspar.envs.pool.process import SimulatorCrashError, SimulatorProcess, close_processes
from ringspar.envs.profile import SimulatorProfile, measure_simulator
from ringspar.errors import RingsparError
from ringspar.scenarios.base import Scenario
from ringspar.scenarios.gymnasium_scenario import GymnasiumScenario

log = logging.getLogger(__name__)

_SERVER_MODULE = "ringspar.scenarios.simulator_main"
# The CPU time that a step in a subprocess adds, and the memory that the process does.
_STEP_OVERHEAD_SECONDS, _PROCESS_BYTES = 0.25e-3, 16 * 2**20
# A subprocess pays if a step waits or computes for this long.
_MIN_WAIT_SECONDS, _MIN_CPU_SECONDS = 0.5e-3, 2e-3
_MIN_INSTANCES, _MAX_PROCESSES = 8, 64
_SIZE_FACTOR = 1.5  # an instance also waits for its caller
_MAX_RECEIVE_INTERVAL_SECONDS = 1.5e-3
_MEMORY_FRACTION = 0.25  # of the free memory, for each of the training and evaluation pools
_PROFILE_EPISODES, _FIRST_INDEX = 4, 2**21  # beyond the held-out initial conditions of a run


class EnvProvider:
    """Close it once its batches are constructed, or later. It does not close them."""

    def __init__(
        self,
        scenario: Scenario[Any],
        *,
        is_repeatable: bool = False,
        should_isolate: bool = False,
        worker_count: int = 1,
    ) -> None:
        """With `is_repeatable`, no measurement or timing changes a batch's size or its results.

        `should_isolate` prefers subprocesses at any cost. `worker_count` workers share the machine.
        """
        self.scenario, self._settings = scenario, scenario.config.simulators
        self._is_repeatable, self._worker_count = is_repeatable, worker_count
        self.warnings: list[str] = []
        self.uses_subprocesses = self._can_use_subprocesses = self._has_pool = False
        self._profile, self._remote_profile = SimulatorProfile(), dict[str, Any]()
        self._earlier_modules, self._cleanup = set(sys.modules), ExitStack()
        self._constructor_libraries: list[str] = []  # a constructor may import more than its module
        self._instances_per_process = self._settings.instances_per_process
        execution = self._settings.execution
        if not isinstance(scenario, GymnasiumScenario):
            if execution == "subprocess":
                raise RingsparError(
                    "simulators.execution = 'subprocess' applies to a Gymnasium or PettingZoo"
                    f" environment, not to {scenario.config.scenario}"
                )
        elif execution != "in_process":
            settings = scenario.config.model_dump(mode="json")
            arguments = {"settings": settings, "allow_list": scenario.allow_list}
            self._server = ForkServer(_SERVER_MODULE, arguments)
            self._server.acquire()
            self._cleanup.callback(self._server.release)
            try:
                self._select_execution(scenario, execution == "subprocess" or should_isolate)
            except BaseException:
                self.close()
                raise

    @property
    def env_count(self) -> int:
        """How many instances to train on."""
        if self.uses_subprocesses and not (self.scenario.config.agent.envs or self._is_repeatable):
            count = self._compute_pool_size()
        else:
            count = self._remote_profile.get("env_count") or self.scenario.env_count
        return min(count, self._settings.max_instances or count)

    @property
    def max_batch_size(self) -> int:
        """How many episodes to evaluate at once."""
        count = self.env_count if self.uses_subprocesses else self.scenario.max_batch_size
        return min(count, self._settings.max_instances or count)

    def make_env(self, size: int) -> BatchedEnv:
        """A pool may have fewer instances than `size`, as under a licence."""
        if self.uses_subprocesses:
            try:
                return self._make_pool(size)
            except RingsparError as error:
                if size > 1 and self._get_instances_per_process(size) > 1:
                    raise InstanceLimitError(str(error)) from error
                if self._has_pool or self._remote_profile:
                    raise
                # A script may have registered the id, which a new process then does not know.
                log.warning("running the environment in this process, because: %s", error)
                self.uses_subprocesses = self._can_use_subprocesses = False
        try:
            return self.scenario.make_env(size)
        except RingsparError as error:
            if not self._can_use_subprocesses:
                raise
            # The profile's instance was constructed, so this process cannot have another.
            raise InstanceLimitError(str(error)) from error.__cause__

    def isolate_instances(self, size: int) -> bool:
        """Give each instance its own process from now on. False if that changes nothing."""
        is_isolated = self.uses_subprocesses and self._get_instances_per_process(size) == 1
        if is_isolated or not self._can_use_subprocesses:
            return False
        self.uses_subprocesses, self._instances_per_process = True, 1
        return True

    def compute_source_digest(self) -> str:
        """Call it once a batch is constructed."""
        digest: str | None = self._remote_profile.get("source_digest")
        return digest or self.scenario.compute_source_digest(self._earlier_modules)

    def call_in_subprocess(self, method: str, extra_seconds: float = 0, **arguments: Any) -> Header:
        """Run a method of simulator_main.py in a new simulator process."""
        config, process = self.scenario.config.env, SimulatorProcess(self._server)
        timeout = 2 * (config.constructor_timeout_seconds + config.step_timeout_seconds)
        try:
            request = {"method": method, **arguments}
            return process.call(request, timeout + extra_seconds, self.scenario.before_construction)
        finally:
            close_processes([process])

    def close(self) -> None:
        self._cleanup.close()

    def _select_execution(self, scenario: GymnasiumScenario, must_isolate: bool) -> None:
        if must_isolate:
            self._remote_profile = self._profile_in_subprocess()
            self._server.preload_libraries(self._remote_profile["libraries"])
            self._profile = SimulatorProfile(*self._remote_profile["profile"])
        else:
            self._profile = profile_scenario(scenario)
            self._constructor_libraries = scenario.list_libraries(self._earlier_modules)
        if self._profile.fault:
            self.warnings.append(f"lost an episode: {self._profile.fault}")
        seconds, cpu_seconds, *_ = self._profile
        is_slow = seconds - cpu_seconds >= _MIN_WAIT_SECONDS or seconds >= _MIN_CPU_SECONDS
        if is_slow and not must_isolate and scenario.may_use_vector_env:
            # It may give other results than separate instances do, or be the only form.
            is_slow = not self._is_repeatable and bool(scenario.factory.spec.entry_point)
        self._can_use_subprocesses, self.uses_subprocesses = True, must_isolate or is_slow
        available = min(psutil.virtual_memory().available, read_free_cgroup_memory())
        self._core_count = count_usable_cpus() / self._worker_count
        self._memory_bytes = _MEMORY_FRACTION * available / self._worker_count

    def _profile_in_subprocess(self) -> Header:
        try:
            return self.call_in_subprocess("profile", should_step=True)
        except SimulatorCrashError as error:
            self.warnings.append(f"lost an episode: {error}")
        try:
            return self.call_in_subprocess("profile", should_step=False)
        except SimulatorCrashError as error:
            raise RingsparError(f"cannot make {self.scenario.config.scenario}: {error}") from None

    def _compute_parallelism(self) -> float:
        """How many instances can step at full speed, on the cores and for one caller."""
        seconds, cpu_seconds, *_ = self._profile
        # The caller's loop is on one core.
        step_interval = max(
            (cpu_seconds + _STEP_OVERHEAD_SECONDS) / self._core_count, _STEP_OVERHEAD_SECONDS
        )
        return max(seconds / step_interval, 1)

    def _compute_pool_size(self) -> int:
        count = round(_SIZE_FACTOR * self._compute_parallelism())
        count = min(max(count, _MIN_INSTANCES), _MAX_PROCESSES)
        instance_bytes = self._profile.memory_bytes + _PROCESS_BYTES
        return max(min(count, int(self._memory_bytes / instance_bytes)), 1)

    def _get_instances_per_process(self, size: int) -> int:
        return self._instances_per_process or math.ceil(size / _MAX_PROCESSES)

    def _make_pool(self, size: int) -> SimulatorPool:
        if not (self._has_pool or self._remote_profile):
            gc.collect()  # a closed instance may hold a port until it is collected
            libraries = self.call_in_subprocess("list_libraries")["libraries"]
            self._server.preload_libraries(libraries + self._constructor_libraries)
        scenario, per_process = self.scenario, self._get_instances_per_process(size)
        pool = SimulatorPool(
            self._server, scenario.config, size, per_process, scenario.before_construction
        )
        seconds, cpu_seconds, memory_bytes, _ = self._profile
        parallelism = min(self._compute_parallelism(), pool.size / min(per_process, pool.size))
        total_cpu_seconds = cpu_seconds + _STEP_OVERHEAD_SECONDS
        is_cpu_bound = 2 * pool.size * total_cpu_seconds > seconds * self._core_count
        pool.step_cost = StepCost(seconds, total_cpu_seconds, parallelism, is_cpu_bound)
        if is_cpu_bound and pool.size >= _MIN_INSTANCES:
            pool.min_receive_interval_seconds = min(seconds / 4, _MAX_RECEIVE_INTERVAL_SECONDS)
        pool.is_asynchronous, self._has_pool = not self._is_repeatable, True
        log.info(
            "started %d instances in subprocesses; a step takes %.2f ms, with %.2f ms of CPU time,"
            " and an instance %.0f MiB",
            *(pool.size, 1e3 * seconds, 1e3 * cpu_seconds, memory_bytes / 2**20),
        )
        return pool


def profile_scenario(scenario: GymnasiumScenario, *, should_step: bool = True) -> SimulatorProfile:
    conditions = scenario.spec.initial_conditions.sample(
        _PROFILE_EPISODES * should_step,
        seed=scenario.config.seed,
        stream=SeedStream.HELD_OUT,
        first_index=_FIRST_INDEX,
    )
    return measure_simulator(lambda: scenario.make_env(1), conditions)
