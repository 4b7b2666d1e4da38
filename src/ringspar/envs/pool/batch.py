"""A batch whose instances run in subprocesses, so that none blocks another or the caller."""

import logging
import math
import selectors
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ringspar.config.model import Config
from ringspar.core.arrays import Floats, Ints
from ringspar.core.episodes import Episodes
from ringspar.core.initial_conditions import InitialConditions
from ringspar.core.spaces import Spaces
from ringspar.envs.contract import AgentGroup, EpisodeResults, Step, allocate_step
from ringspar.envs.faults import HANG_CAUSE, FailureCounter
from ringspar.envs.gymnasium_base import AdaptedEnv
from ringspar.envs.outcomes import EpisodeReport, OutcomeReader, collect_results
from ringspar.envs.pool import records
from ringspar.envs.pool.channel import Header, decode_value
from ringspar.envs.pool.fork_server import ForkServer
from ringspar.envs.pool.process import (
    POLL_SECONDS,
    SimulatorCrashError,
    SimulatorProcess,
    close_processes,
)
from ringspar.envs.read_spaces import PrecisionLoss
from ringspar.errors import RingsparError

log = logging.getLogger(__name__)

# A process interrupts its own simulator first, which fails only for a hang in native code.
_TIMEOUT_FACTOR = 2
_MAX_CLOCK_STEP_SECONDS = 1  # so that suspending the caller does not cause a timeout
_RESTART_DELAY_SECONDS = 30  # after a replacement's constructor has failed


class _Group:
    """The consecutive slots that one process serves."""

    def __init__(self, size: int) -> None:
        self.size, self.first_slot = size, 0
        self.process: SimulatorProcess | None = None
        self.method = ""  # of the request in progress
        self.deadline = math.inf
        # By offset from `first_slot`.
        self.running: set[int] = set()
        self.queued_resets: dict[int, tuple[int, list[float]]] = {}
        self.should_cancel = self.has_faulted = False

    @property
    def slots(self) -> slice:
        return slice(self.first_slot, self.first_slot + self.size)


class _PoolAgents(AgentGroup):
    agent_ids: list[Any]
    fetch_observation: Callable[[_PoolAgents, int], Any]

    def get_raw_observation(self, agent: int) -> Any:
        return self.fetch_observation(self, agent)

    def get_agent_id(self, agent: int) -> Any:
        return self.agent_ids[agent % self.agent_count]


class SimulatorPool(_PoolAgents, AdaptedEnv):
    """While `is_asynchronous` is false, every call waits, and equals an in-process batch's."""

    def __init__(
        self,
        server: ForkServer,
        config: Config,
        size: int,
        instances_per_process: int = 1,
        on_wait: Callable[[], None] = lambda: None,
    ) -> None:
        """Instances that cannot be constructed are left out, and `size_limit_cause` says why."""
        self._server, self._config = server, config
        self._selector = selectors.DefaultSelector()
        self._clock, self._clock_time, self._next_timeout_check = 0.0, time.monotonic(), 0.0
        self._next_restart_time = 0.0
        self._ready_groups: set[_Group] = set()  # each has a running episode, and no request
        self._faults: dict[int, str] = {}
        self._has_sent = self._is_closed = False
        self.size_limit_cause = ""
        # A call has a fixed cost for the caller, which responses that arrive meanwhile then share.
        self.min_receive_interval_seconds = self._next_receive_time = 0.0
        offsets = range(0, size, instances_per_process)
        self._groups = [_Group(min(instances_per_process, size - offset)) for offset in offsets]
        server.acquire()
        try:
            self._allocate_arrays(self._start_processes(on_wait))
        except BaseException:
            self.close()
            raise

    @property
    def is_ready(self) -> bool:
        if self._ready_groups or self._faults or not self.is_asynchronous:
            return True
        if self._update_clock() < self._next_receive_time:
            return False
        return bool(self._selector.select(0)) or self._clock >= self._find_next_deadline()

    def wait_until_ready(self, timeout_seconds: float) -> None:
        if (delay := self._next_receive_time - self._update_clock()) > 0:
            time.sleep(min(delay, timeout_seconds))
        else:
            self._selector.select(timeout_seconds)

    def reset(self, slots: Ints, conditions: InitialConditions) -> None:
        rows = slots.tolist(), conditions.seeds.tolist(), conditions.parameters.tolist()
        for slot, seed, parameters in zip(*rows, strict=True):
            group = self._slot_groups[slot]
            group.running.discard(slot - group.first_slot)
            group.queued_resets[slot - group.first_slot] = seed, parameters
        for group in dict.fromkeys(self._slot_groups[slot] for slot in rows[0]):
            if not group.method:
                self._continue_group(group)
        self._provide_processes()
        if not self.is_asynchronous:
            self._wait_for_responses()

    def send_other_sides(self, actions: Sequence[Floats]) -> None:
        self._other_actions = actions

    def send(self, actions: Floats) -> None:
        sides = [
            np.asarray(rows, np.float32).reshape(self.size, -1)
            for rows in (actions, *self._other_actions)
        ]
        groups, self._ready_groups = self._ready_groups, set()
        self._update_clock()
        for group in groups:
            slots = group.slots
            self._send_request(
                group, "step", {}, b"".join([rows[slots].tobytes() for rows in sides])
            )
        if groups:
            for column in self._needs_action_columns:
                column.fill(False)

    def receive(self) -> Step:
        """If nothing was sent since the last call, it waits briefly, so that no caller spins."""
        for column in self._step_columns:
            column.fill(0)
        if not self.is_asynchronous:
            self._wait_for_responses()
        else:
            if not (self._has_sent or self._faults):
                self.wait_until_ready(POLL_SECONDS)
            if self._update_clock() >= self._next_receive_time and self._apply_responses(0):
                self._next_receive_time = self._clock + self.min_receive_interval_seconds
        faults, self._has_sent = self.take_faults(), False
        return self._step.with_faults(faults) if faults else self._step

    def get_results(self, slots: Ints) -> EpisodeResults:
        return collect_results([self._reports[slot] for slot in slots], self._endings[slots])

    def revise_episodes(self, episodes: Episodes) -> Episodes:
        return self.outcome_reader.revise_episodes(episodes) if self.outcome_reader else episodes

    def cancel_episodes(self) -> None:
        for group in self._groups:
            group.running, group.queued_resets, group.should_cancel = set(), {}, True
        self._ready_groups, self._faults = set(), {}
        for column in self._needs_action_columns:
            column.fill(False)

    def collect_deviations(self) -> dict[str, str]:
        deviations: dict[str, str] = {}
        for group in self._groups if self.outcome_reader else ():
            deviations = (self._call_method(group, "collect_deviations") or {}) | deviations
        return deviations

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._selector.close()
            try:
                close_processes(group.process for group in self._groups if group.process)
            finally:
                self._server.release()

    def _start_processes(self, on_wait: Callable[[], None]) -> Header:
        """Construct the instances concurrently, and return the description of one."""
        description: Header = {}
        for group in self._groups:
            self._start_process(group)
        while any(group.method for group in self._groups):
            on_wait()
            for group, response in self._poll_processes(POLL_SECONDS):
                if isinstance(response, RingsparError):
                    prefix = f"cannot make {self._config.scenario}: "
                    is_crash = isinstance(response, SimulatorCrashError)
                    self.size_limit_cause = f"{prefix if is_crash else ''}{response}"
                    self._kill_process(group)
                else:
                    description = description or response[0]
        if not description:
            raise RingsparError(self.size_limit_cause)
        self._groups = [group for group in self._groups if group.process]
        return description

    def _allocate_arrays(self, description: Header) -> None:
        self._slot_groups: list[_Group] = []
        for group in self._groups:
            group.first_slot = len(self._slot_groups)
            self._slot_groups += [group] * group.size
        size, limit = len(self._slot_groups), description["max_episode_steps"]
        (spaces, count, name), *others = [
            (Spaces.model_validate(side["spaces"]), len(side["agent_ids"]), side["name"])
            for side in description["sides"]
        ]
        super().__init__(spaces, size, max_episode_steps=limit, agent_count=count, name=name)
        other_sides = [_PoolAgents(spaces, size, count, name) for spaces, count, name in others]
        self.other_sides, self._other_actions = tuple(other_sides), ()
        for agents, side in zip((self, *other_sides), description["sides"], strict=True):
            agents.agent_ids = decode_value(side["agent_ids"])
            agents.fetch_observation = self._fetch_observation
            agents.step_timeout_seconds = self._config.env.step_timeout_seconds
            agents.needs_action.fill(False)
        loss = description["precision_loss"]
        self.precision_loss = PrecisionLoss(*loss) if loss else None
        self.outcome_reader = OutcomeReader() if description["is_game"] else None
        self.failure_counter = FailureCounter(self._config.scenario, size, len(self._groups))
        self._reports, self._endings = [EpisodeReport(np.nan, {})] * size, np.zeros(size, np.int64)
        self._step = allocate_step(self.sides, description["is_game"])
        state_columns = [part.reshape(size, -1) for part in records.list_state_columns(self)]
        self._needs_action_columns = state_columns[: len(self.sides)]
        step_columns = records.list_step_columns(self._step)
        self._step_columns = [part.reshape(size, -1) for part in step_columns]
        self._column_bytes = [
            (column.data.cast("B"), column.nbytes // size)
            for column in state_columns + self._step_columns
        ]

    def _start_process(self, group: _Group) -> None:
        group.process, group.has_faulted = SimulatorProcess(self._server), False
        self._selector.register(group.process, selectors.EVENT_READ, group)
        self._send_request(group, "open", {"method": "open", "size": group.size})

    def _kill_process(self, group: _Group) -> None:
        if process := group.process:
            self._selector.unregister(process)
            process.kill()
        group.process, group.method, group.deadline = None, "", math.inf

    def _send_request(self, group: _Group, method: str, header: Header, data: bytes = b"") -> None:
        assert group.process
        config = self._config.env
        seconds = config.step_timeout_seconds * config.action_repeat * group.size
        if method == "open" or (method == "reset" and group.size > 1):  # it may reconstruct one
            seconds += config.constructor_timeout_seconds * group.size
        clock = self._clock if method == "step" else self._update_clock()
        group.method, group.deadline = method, clock + _TIMEOUT_FACTOR * seconds
        group.process.send_request(header, data)
        self._has_sent = True

    def _continue_group(self, group: _Group) -> None:
        """For a group with no request in progress: send its resets, or let its agents act."""
        if group.running and not group.queued_resets:
            self._ready_groups.add(group)
            return
        self._ready_groups.discard(group)
        for column in self._needs_action_columns:
            column[group.slots] = False
        if group.queued_resets and group.process:
            resets = [(offset, *reset) for offset, reset in group.queued_resets.items()]
            group.running.update(group.queued_resets)
            header = {"method": "reset", "resets": resets, "cancel": group.should_cancel}
            group.queued_resets, group.should_cancel = {}, False
            self._send_request(group, "reset", header)

    def _provide_processes(self) -> None:
        """Start one for each group that needs it or, during the restart delay, take an idle one."""
        for group in [group for group in self._groups if group.queued_resets and not group.process]:
            peers = self._list_live_peers(group)
            if not peers or self._clock >= self._next_restart_time:
                self._start_process(group)
            elif donor := next((peer for peer in peers if not (peer.method or peer.running)), None):
                assert donor.process
                self._selector.modify(donor.process, selectors.EVENT_READ, group)
                group.process, group.should_cancel, donor.process = donor.process, True, None
                group.has_faulted = donor.has_faulted
                self._continue_group(group)

    def _list_live_peers(self, group: _Group) -> list[_Group]:
        return [peer for peer in self._groups if peer.process and peer.size == group.size]

    def _update_clock(self) -> float:
        now = time.monotonic()
        self._clock += min(now - self._clock_time, _MAX_CLOCK_STEP_SECONDS)
        self._clock_time = now
        return self._clock

    def _find_next_deadline(self) -> float:
        """A lower bound, which is cheaper to keep than the exact time."""
        if self._clock >= self._next_timeout_check:
            deadline = min(group.deadline for group in self._groups)
            self._next_timeout_check = min(deadline, self._clock + POLL_SECONDS)
        return self._next_timeout_check

    def _poll_processes(
        self, timeout_seconds: float
    ) -> list[tuple[_Group, tuple[Header, bytes, str] | RingsparError]]:
        """Each response with its request's method, or an error, after which the caller kills."""
        events: list[tuple[_Group, tuple[Header, bytes, str] | RingsparError]] = []
        for key, _ in self._selector.select(timeout_seconds):
            group = key.data
            try:
                if response := group.process.receive_response():
                    events.append((group, (*response, group.method)))
                    group.method, group.deadline = "", math.inf
            except RingsparError as error:
                group.deadline = math.inf
                events.append((group, error))
        if self._update_clock() >= self._find_next_deadline():
            for group in self._groups:
                if group.process and self._clock >= group.deadline:
                    events.append((group, group.process.abort_hung_request()))
        return events

    def _wait_for_responses(self) -> None:
        while any(group.method for group in self._groups):
            self._apply_responses(POLL_SECONDS)

    def _apply_responses(self, timeout_seconds: float) -> bool:
        if not (events := self._poll_processes(timeout_seconds)):
            return False
        for group, response in events:
            if isinstance(response, RingsparError):
                self._abort_group(group, response)
            elif response[2] != "open":
                header, payload, _ = response
                self._copy_rows(group, payload)
                if header:
                    self._record_endings(group, header)
        for group, _ in events:
            self._continue_group(group)
        self._provide_processes()
        return True

    def _copy_rows(self, group: _Group, payload: bytes) -> None:
        """Only for running slots: the others' rows belong to cancelled episodes."""
        start = 0
        for column, row_size in self._column_bytes:
            if start == len(payload):  # the response to a reset has no step columns
                return
            for offset in group.running:
                source, target = start + offset * row_size, (group.first_slot + offset) * row_size
                column[target : target + row_size] = payload[source : source + row_size]
            start += group.size * row_size
        assert start == len(payload)

    def _record_endings(self, group: _Group, header: Header) -> None:
        if self.outcome_reader and "outcome_state" in header:
            self.outcome_reader.merge_state(*header["outcome_state"])
        for offset, success, metrics, ending in header.get("results", ()):
            if offset in group.running:
                group.running.remove(offset)
                slot, group.has_faulted = group.first_slot + offset, False
                self._reports[slot], self._endings[slot] = EpisodeReport(success, metrics), ending
                self.failure_counter.record_completion()
        for offset, cause in header.get("faults", ()):
            # The process has closed such an instance, and its global state may prevent another.
            if group.size == 1 and (HANG_CAUSE in cause or group.has_faulted):
                self._kill_process(group)
            group.has_faulted = True
            if offset in group.running:
                group.running.remove(offset)
                self._record_faults(group, [offset], cause)

    def _abort_group(self, group: _Group, error: RingsparError) -> None:
        """The group's next reset starts a new process."""
        method, offsets, group.running = group.method, sorted(group.running), set()
        self._kill_process(group)
        if method == "open":
            # A dead instance may still hold a licence or a port. That must not cost other episodes.
            if self._list_live_peers(group):
                self._next_restart_time = self._clock + _RESTART_DELAY_SECONDS
                log.warning("continuing without a simulator whose replacement failed to start")
                return
            offsets, group.queued_resets = sorted(group.queued_resets), {}
        context = {"open": "in the constructor", "": "between steps"}.get(method, f"in {method}")
        self._record_faults(group, offsets, f"{context}, {error}")

    def _record_faults(self, group: _Group, offsets: list[int], cause: str) -> None:
        if offsets:
            self._faults |= {group.first_slot + offset: cause for offset in offsets}
            self.failure_counter.record_fault(cause, len(offsets), is_timeout=HANG_CAUSE in cause)

    def _fetch_observation(self, agents: _PoolAgents, agent: int) -> Any:
        """An agent that needs an action has an idle process."""
        group, side = self._slot_groups[agent // agents.agent_count], self.sides.index(agents)
        agent -= group.first_slot * agents.agent_count
        if response := self._call_method(group, "get_raw_observation", side=side, agent=agent):
            return decode_value(response["value"])
        raise RingsparError(f"a process of {self._config.scenario} died between two steps")

    def _call_method(self, group: _Group, method: str, **arguments: Any) -> Header | None:
        if group.method or not group.process:
            return None
        try:
            timeout = self._config.env.step_timeout_seconds
            return group.process.call({"method": method, **arguments}, timeout)
        except RingsparError as error:
            self._abort_group(group, error)
            self._continue_group(group)
            self._provide_processes()
            return None
