"""Records episodes under fixed random actions, to find what an episode depends on."""

import itertools
import math
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ringspar.config.model import EnvConfig
from ringspar.config.options import get_bounds, get_choices
from ringspar.core.arrays import Floats
from ringspar.core.initial_conditions import InitialConditions
from ringspar.envs.contract import BatchedEnv, Step, step_sides
from ringspar.errors import RingsparError

_MIN_DRIFT_STEPS = 16  # over fewer, observation noise can look like convergence
# Each keeps the false positive rate well under 1% of checks.
_REPEAT_COUNT, _RANK_TEST_Z = 8, 4.5

SHARED_STATE = (
    "an episode changes when another runs concurrently: instances share state, "
    "such as a class attribute or a global variable"
)
OBSERVATION_DRIFT = (
    "repeats of one episode give the same rewards and converging observations, as a wrapper that "
    "normalizes with running statistics does; a policy would not work in a new instance, so remove "
    "it, since ringspar normalizes observations itself"
)


class TraceFaultError(RingsparError):
    """The simulator faulted during a trace."""


class Trace(NamedTuple):
    """A row for each step of the first slot: its observation, its reward, and whether it ended."""

    rows: Floats

    def matches(self, other: Trace) -> bool:
        """Over their common length: `max_seconds` truncates a slow simulator's traces."""
        return np.array_equal(self.rows[: len(other.rows)], other.rows[: len(self.rows)])


class Tracer(NamedTuple):
    env: BatchedEnv
    max_steps: int
    max_seconds: float
    # Seeds the global generators before each call, so that their use does not look like a fault.
    should_seed_globals: bool = False

    def record_trace(self, conditions: InitialConditions) -> Trace:
        """Trace the first initial condition, while any others run concurrently."""
        env, rng = self.env, np.random.default_rng(0)
        deadline = time.monotonic() + self.max_seconds
        env.cancel_episodes()
        self._seed_global_generators(0)
        env.reset(np.arange(len(conditions)), conditions)
        rows = [np.append(self._observe_first_slot(), np.zeros(2, np.float32))]
        while len(rows) <= self.max_steps and not rows[-1][-1]:
            self._seed_global_generators(len(rows))
            step = self._step_randomly(rng, deadline)
            for cause in step.faults.values():
                raise TraceFaultError(cause)
            if step.acted[0]:
                has_ended = np.float32(step.ended[0])
                rows.append(np.append(self._observe_first_slot(), [step.rewards[0], has_ended]))
            if time.monotonic() > deadline:
                break
        return Trace(np.array(rows))

    def find_state_fault(self, conditions: InitialConditions) -> str | None:
        """SHARED_STATE, OBSERVATION_DRIFT or None. The first trace must be the instance's first."""
        first = self.record_trace(conditions[:1])
        second = self.record_trace(conditions[: min(self.env.size, 2)])
        if first.matches(second):
            return None
        # An unseeded simulator can show either pattern by chance, but not over many repeats.
        repeats = (self.record_trace(conditions[:1]) for _ in range(_REPEAT_COUNT))
        third = next(repeats)
        if self.env.size > 1 and first.matches(third) and all(map(first.matches, repeats)):
            return SHARED_STATE
        if _is_converging(itertools.chain([first, second, third], repeats)):
            return OBSERVATION_DRIFT
        is_shared = self.env.size > 1 and self._is_changed_by_other_resets(conditions)
        return SHARED_STATE if is_shared else None

    def find_ignored_options(
        self, config: EnvConfig, conditions: InitialConditions, deadline: float = math.inf
    ) -> Iterator[str]:
        """A message for each option whose bounds, or all choices, give equal traces."""
        for index, name in enumerate(config.option_names):
            option = config.options[name]
            (low, high), choices = get_bounds(option), get_choices(option)
            others = range(1, len(choices)) if choices else [high]
            if low == high:
                continue
            for row, other in itertools.product(range(len(conditions)), others):
                pair = conditions[np.array([row, row])]
                pair.parameters[:, index] = low, other
                if time.monotonic() > deadline:
                    break
                if not self.record_trace(pair[:1]).matches(self.record_trace(pair[1:])):
                    break
            else:
                values = "its choices" if choices else f"{low:g} and {high:g}"
                yield (
                    f"the option {name!r} makes no difference between {values}: "
                    f"reset should read options[{name!r}]"
                )

    def _is_changed_by_other_resets(self, conditions: InitialConditions) -> bool:
        """For episodes that do not repeat: whether slot 0 jumps when slot 1 has just been reset."""
        env, rng = self.env, np.random.default_rng(0)
        deadline, has_ended = time.monotonic() + self.max_seconds, True
        distances: tuple[list[float], list[float]] = ([], [])  # without a reset, and with one
        for should_reset_other in rng.integers(2, size=self.max_steps):
            if has_ended:
                env.cancel_episodes()
                env.reset(np.arange(2), conditions[:2])
            if should_reset_other:
                env.reset(np.array([1]), conditions[1:2])
            before = self._observe_first_slot()
            step = self._step_randomly(rng, deadline)
            if step.faults or time.monotonic() > deadline:
                break
            has_ended = bool(step.ended[:2].any())
            change = self._observe_first_slot() - before
            distances[should_reset_other].append(float(np.abs(change).sum()))
        # The Mann-Whitney test.
        signs = np.sign(np.subtract.outer(distances[1], distances[0]))
        return bool(signs.sum() > _RANK_TEST_Z * math.sqrt(signs.size * (sum(signs.shape) + 1) / 3))

    def _observe_first_slot(self) -> Floats:
        """An agent that needs no action may still have an observation from another episode."""
        rows = [
            agents.observations[: agents.agent_count]
            * agents.needs_action[: agents.agent_count, None]
            for agents in self.env.sides
        ]
        return np.concatenate(rows, axis=None)

    def _step_randomly(self, rng: np.random.Generator, deadline: float) -> Step:
        """Repeat one action until slot 0 has acted, so that its latency does not alter a trace."""
        state = rng.bit_generator.state
        while True:
            rng.bit_generator.state = state  # the same action, unless an agent's mask has changed
            step = step_sides(self.env, sample_side_actions(self.env, rng))
            step = step.by_slot or step
            if step.acted[0] or step.faults or time.monotonic() > deadline:
                return step

    def _seed_global_generators(self, seed: int) -> None:
        if self.should_seed_globals:
            random.seed(seed)
            np.random.seed(seed)


@contextmanager
def run_synchronously(env: BatchedEnv) -> Iterator[None]:
    """A trace reads an observation directly after a reset."""
    is_asynchronous, env.is_asynchronous = env.is_asynchronous, False
    try:
        yield
    finally:
        env.is_asynchronous = is_asynchronous


def sample_side_actions(
    env: BatchedEnv, rng: np.random.Generator, bound: float = 1
) -> list[Floats]:
    return [side.action_codec.sample_actions(rng, side.action_masks, bound) for side in env.sides]


def _is_converging(traces: Iterator[Trace]) -> bool:
    """Whether rewards repeat, while observations change by less and less."""
    first = previous = next(traces)
    length, changes = len(first.rows), [math.inf]
    for trace in traces:
        length = min(length, len(trace.rows))
        difference = trace.rows[:length].astype(np.float64) - previous.rows[:length]
        previous = trace
        changes.append(float(np.abs(difference[:, :-2]).sum()))
        if length <= _MIN_DRIFT_STEPS or difference[:, -2].any() or changes[-1] > changes[-2]:
            return False
    return bool(np.ptp(first.rows[1:length, -2]) > 0 and 0 < changes[2] < changes[1] / 2)
