"""The interface of a batched environment."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ringspar.core.actions import ActionCodec
from ringspar.core.arrays import Bools, Doubles, Floats, Ints
from ringspar.core.episodes import Episodes
from ringspar.core.initial_conditions import InitialConditions
from ringspar.core.spaces import DEFAULT_SIDE, Spaces


class Step(NamedTuple):
    """What `receive` returns, by agent. The arrays are valid until the next call on the batch.

    An agent that has not `acted` is idle, busy or waiting for its turn. Its reward and flags are
    zero, and its episode continues unless its slot is in `faults`.
    """

    rewards: Floats  # the sum since the agent's action was sent
    terminated: Bools  # the agent's episode ended, and no reward can follow
    truncated: Bools  # the agent's episode was truncated
    acted: Bools  # the agent completed a transition, which ends in its row of `observations`
    faults: dict[int, str]  # the cause of each episode that a simulator fault aborted, by slot
    # Required where a slot has several agents: the same by slot, with the reward that is scored.
    by_slot: Step | None = None
    other_sides: tuple[Step, ...] = ()  # one for each of BatchedEnv.other_sides, with its by_slot

    @property
    def ended(self) -> Bools:
        return self.terminated | self.truncated

    def with_faults(self, faults: dict[int, str]) -> Step:
        """A copy with `faults` in every part."""
        by_slot = self.by_slot and self.by_slot.with_faults(faults)
        other_sides = tuple(other.with_faults(faults) for other in self.other_sides)
        return self._replace(faults=faults, by_slot=by_slot, other_sides=other_sides)


class StepCost(NamedTuple):
    """Of one instance's step in another process, which the caller cannot time."""

    seconds: float
    cpu_seconds: float
    parallelism: float  # how many instances can step at once without slowing each other
    is_cpu_bound: bool  # whether the cores limit that, so that another batch would slow this one

    @property
    def interval_seconds(self) -> float:
        """Between two steps of the whole batch, at its full speed."""
        return max(self.seconds, self.cpu_seconds) / self.parallelism


class EpisodeResults(NamedTuple):
    """Columns with one entry per ended episode."""

    success: Doubles  # 1 or 0, or NaN where the scenario does not define it
    metrics: Mapping[str, Doubles] = {}  # NaN is a missing value
    endings: Ints | None = None  # values of Ending; by default, all complete


class AgentGroup:
    """One side's `agent_count` agents in each of `size` slots. They share one policy.

    Agent `a` of slot `s` has the index `s * agent_count + a`.
    """

    # Where the environment can play this side itself: the slots in which it must. The caller
    # writes it before `reset`.
    is_built_in: Bools | None = None
    step_timeout_seconds = 30.0  # for a scripted opponent's call

    def __init__(
        self, spaces: Spaces, size: int, agent_count: int = 1, name: str = DEFAULT_SIDE
    ) -> None:
        self.spaces, self.size, self.agent_count, self.name = spaces, size, agent_count, name
        self.action_codec = ActionCodec(spaces)
        # Raw and flat, and overwritten in place.
        self.observations: Floats = np.zeros(
            (size * agent_count, spaces.observation_size), np.float32
        )
        # Which choices each agent has, as Spaces defines it; also overwritten in place.
        self.action_masks: Bools = np.ones(
            (size * agent_count, self.action_codec.choice_count), np.bool_
        )
        # The mask of agents whose action `send` reads. An environment clears an agent's entry in
        # place while its last action is pending, or while it is another agent's turn.
        self.needs_action: Bools = np.ones(size * agent_count, np.bool_)

    def get_raw_observation(self, agent: int) -> Any:
        """As the game returned it, for a scripted opponent."""
        return self.observations[agent].copy()

    def get_agent_id(self, agent: int) -> Any:
        """The game's name for the agent, for a scripted opponent."""
        return self.name if self.agent_count == 1 else f"{self.name}_{agent % self.agent_count}"


class BatchedEnv(AgentGroup, ABC):
    """`size` slots, each an environment instance. Its own agents are the side that is scored.

    A slot is idle until it is reset, and again once its episode has ended or faulted. No slot
    resets itself, so `observations` keeps the last observation of an ended episode. Every returned
    number is finite.
    """

    other_sides: tuple[AgentGroup, ...] = ()
    # Whether its instances step while the caller does other work. If the caller clears it, `reset`
    # and `receive` wait for all of them. `is_ready` and `wait_until_ready` apply while it is set.
    is_asynchronous = False
    step_cost: StepCost | None = None
    # Whether an episode depends on its slot. An evaluation then gives each slot equally many.
    has_distinct_slots = False

    def __init__(
        self,
        spaces: Spaces,
        size: int,
        *,
        max_episode_steps: int,
        agent_count: int = 1,
        name: str = DEFAULT_SIDE,
    ) -> None:
        super().__init__(spaces, size, agent_count, name)
        self.max_episode_steps = max_episode_steps

    @property
    def sides(self) -> tuple[AgentGroup, ...]:
        """A side's index refers to this order."""
        return self, *self.other_sides

    @property
    def is_ready(self) -> bool:
        """Whether a step would send an action or receive a result, without waiting."""
        return True

    def wait_until_ready(self, timeout_seconds: float) -> None:
        """It may return early."""

    def send_other_sides(self, actions: Sequence[Floats]) -> None:
        """Like `send`, which follows it, with an array for each of `other_sides`."""
        raise NotImplementedError

    @abstractmethod
    def reset(self, slots: Ints, initial_conditions: InitialConditions) -> None:
        """Begin an episode in each slot. A failed reset appears in the next Step's `faults`."""

    @abstractmethod
    def send(self, actions: Floats) -> None:
        """Submit a unit action for each agent. The caller keeps them intact until `receive`."""

    @abstractmethod
    def receive(self) -> Step:
        """Return the transitions that have completed. It follows each `send`."""

    @abstractmethod
    def get_results(self, slots: Ints) -> EpisodeResults:
        """Describe the episodes that have just ended in these slots."""

    @abstractmethod
    def cancel_episodes(self) -> None:
        """Make every slot idle."""

    def revise_episodes(self, episodes: Episodes) -> Episodes:
        """Correct the results of ended episodes with what later ones have shown."""
        return episodes

    def step(self, actions: Floats) -> Step:
        self.send(actions)
        return self.receive()

    def close(self) -> None:
        """Release the simulators."""


def allocate_step(sides: Sequence[AgentGroup], has_by_slot: bool) -> Step:
    """A step of zeros for all `sides`."""

    def allocate_rows(row_count: int) -> Step:
        terminated, truncated, acted = np.zeros((3, row_count), np.bool_)
        return Step(np.zeros(row_count, np.float32), terminated, truncated, acted, {})

    main, *others = (
        allocate_rows(len(side.observations))._replace(
            by_slot=allocate_rows(side.size) if has_by_slot else None
        )
        for side in sides
    )
    return main._replace(other_sides=tuple(others))


def step_sides(env: BatchedEnv, actions: Sequence[Floats]) -> Step:
    """`actions` has an array for each of `env.sides`."""
    if env.other_sides:
        env.send_other_sides(actions[1:])
    return env.step(actions[0])
