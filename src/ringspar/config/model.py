"""Every setting of a run. The defaults suit a Gymnasium environment; a scenario overrides them."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, JsonValue, field_validator, model_validator

from ringspar.config.league import LeagueConfig
from ringspar.config.options import Option, decode_option, get_bounds, parse_option
from ringspar.config.play import PlayConfig
from ringspar.config.recordings import RecordingsConfig
from ringspar.config.simulators import SimulatorsConfig
from ringspar.config.sizing import NetworkSizing, select_sizing
from ringspar.config.wrappers import WrapperConfig
from ringspar.core import limits
from ringspar.core.initial_conditions import Value
from ringspar.core.metrics import MetricDefinition, check_metric_names
from ringspar.core.network_spec import NetworkSpec, check_layer_names, get_widths
from ringspar.core.section import Section
from ringspar.core.spaces import Spaces

_MAX_WIDTH = 2048
Range = tuple[float, float]
_MIN_TRANSITION_BYTES = 24  # a row with one observation, one action and four more columns


def _declare_auto(description: str, **bounds: Any) -> Any:
    return Field(None, description=f"{description}; if unset, the learner's default", **bounds)


def _declare_sized(description: str, **bounds: Any) -> Any:
    return Field(None, description=f"{description}; if unset, by the action's size", **bounds)


class EnvConfig(Section):
    """A Gymnasium environment's arguments."""

    kwargs: dict[str, JsonValue] = Field({}, description="keyword arguments for gymnasium.make")
    options: dict[str, Option] = Field(
        {}, max_length=64, description="each option of reset: a range, choices or a fixed value"
    )
    wrappers: tuple[WrapperConfig, ...] = Field(
        (), max_length=limits.MAX_WRAPPERS, description="wrappers to apply, innermost first"
    )
    step_timeout_seconds: float = Field(
        30,
        gt=0,
        le=86_400,
        description="timeout of a step or reset; a constructor gets twice that, and at least 10",
    )
    max_episode_steps: int | None = Field(
        None, ge=1, le=2**31, description="time limit; if unset, the registered one or 10,000"
    )
    action_repeat: int = Field(
        1, ge=1, le=limits.MAX_ACTION_REPEAT, description="steps for which each action is held"
    )
    native_vector: bool = Field(
        True, description="use the native vector environment if it supports reset_mask"
    )

    @property
    def constructor_timeout_seconds(self) -> float:
        return max(2 * self.step_timeout_seconds, 10)

    @property
    def option_names(self) -> tuple[str, ...]:
        """The order of the parameters. Sorted, because a table loses its order over gRPC."""
        return tuple(sorted(self.options))

    @property
    def default_options(self) -> dict[str, Value]:
        """For a reset that begins no episode."""
        return self.decode_options(get_bounds(self.options[name])[0] for name in self.option_names)

    @property
    def all_kwargs(self) -> list[dict[str, JsonValue]]:
        """Of the environment and of each wrapper. They may contain credentials."""
        return [self.kwargs, *(wrapper.kwargs for wrapper in self.wrappers)]

    def decode_options(self, parameters: Iterable[float]) -> dict[str, Value]:
        """The options of a reset, from a row of the initial conditions."""
        pairs = zip(self.option_names, parameters, strict=True)
        return {name: decode_option(self.options[name], number) for name, number in pairs}

    @field_validator("options")
    @classmethod
    def _parse_options(cls, options: dict[str, Any]) -> dict[str, Option]:
        given = ((name, value) for name, value in options.items() if value is not None)
        return {name: parse_option(name, value) for name, value in given}

    @field_validator("wrappers", mode="before")
    @classmethod
    def _allow_unset_wrappers(cls, wrappers: Any) -> Any:
        return () if wrappers is None else wrappers


class AgentConfig(Section):
    """The D4PG learner on each worker."""

    hidden: tuple[int | str, ...] | None = _declare_sized(
        "hidden layers of actor and critic, as widths or rms_norm", min_length=1, max_length=8
    )
    history_length: int = Field(
        0, ge=0, le=256, description="earlier observations and actions that the networks receive"
    )
    stochastic: bool | None = Field(
        None, description="whether the policy samples its actions; if unset, only in self-play"
    )
    temperature: float | None = Field(
        None,
        gt=0,
        description="return that the actor gives up for a nat of entropy; if unset, near zero",
    )
    relative_temperature: float | None = Field(
        None,
        ge=0,
        description="without temperature: its initial multiple of the TD error per episode step",
    )
    average_share: float | None = Field(
        None,
        ge=0,
        le=1,
        description="fraction of the run's updates over which the policy averages the actor",
    )
    critics: int | None = _declare_sized("with 2, targets use the lower value", ge=1, le=2)
    atoms: int | None = Field(
        None, ge=2, le=512, description="atoms in the critic's distribution; if unset, 32"
    )
    discount: float | None = _declare_auto("discount factor per step", ge=0, lt=1)
    horizon_updates: int | None = _declare_auto("updates to anneal the discount from 0.975", ge=0)
    n_step: int | None = _declare_auto("rewards summed before bootstrapping", ge=1, le=64)
    batch_size: int = Field(128, ge=1, le=8192, description="transitions per update")
    bfloat16: bool | None = Field(
        None, description="matrix products in bfloat16; if unset, where that is faster on the CPU"
    )
    actor_every: int = Field(2, ge=1, le=16, description="critic updates per actor update")
    actor_rate: float | None = _declare_sized("actor learning rate, per update", gt=0, le=1)
    critic_rate: float | None = _declare_sized("critic learning rate", gt=0, le=1)
    momentum: float | None = _declare_auto("optimizer momentum, per update", ge=0, lt=1)
    rate_halving_updates: int | None = _declare_sized("updates until learning rates halve", ge=1)
    target_rate: float | None = _declare_auto("Polyak coefficient of the target critic", gt=0, le=1)
    policy_rate: float = Field(
        0.15, gt=0, le=1, description="Polyak coefficient of the policy, an average of the actor"
    )
    saturation_cost: float | None = _declare_auto(
        "action saturation penalty, relative to the critic's action gradient", ge=0, le=100
    )
    value_range: Range | None = Field(
        None, description="the critic's value support; if unset, fitted to the returns"
    )
    first_value: float | None = Field(
        None, description="initial value estimate; if unset, uniform over the support"
    )
    normalize: bool = Field(True, description="standardize observations")
    envs: int | None = Field(
        None,
        ge=1,
        le=4096,
        description="instances per worker; if unset, 8, 32 of a game, or by their cost in a pool",
    )
    steps_per_update: float | None = Field(
        None, ge=0.01, le=65536, description="steps per update; if unset, adapted to their cost"
    )
    warmup_steps: int | None = _declare_auto(
        "steps before the first update, divided among a new ring's workers", ge=1
    )
    restart_after: int | None = _declare_auto(
        "mean length at which early episodes are truncated, or 0 for never", ge=0
    )
    replay_size: int | None = Field(
        None, ge=1, description="transitions per worker; if unset, a million, up to 384 MiB"
    )
    recency: float = Field(
        2, ge=1, le=16, description="bias of unprioritized sampling to new transitions; 1 is none"
    )
    priority_exponent: float = Field(
        0, ge=0, le=1, description="prioritized replay's exponent; 0 disables it"
    )
    noise: Range | None = _declare_auto("exploration noise range over the instances")
    noise_memory: float | None = _declare_auto(
        "maximum correlation time of the noise, in steps", ge=0, le=10_000
    )

    def resolve_sizing(self, spaces: Spaces) -> NetworkSizing:
        overrides = self.model_dump(include=set(NetworkSizing._fields), exclude_none=True)
        return select_sizing(spaces)._replace(**overrides)

    def build_network_spec(self, spaces: Spaces, side_count: int = 0) -> NetworkSpec:
        sizing, is_stochastic = self.resolve_sizing(spaces), bool(self.stochastic)
        layout = sizing.hidden, sizing.atoms, self.history_length
        return NetworkSpec(spaces, *layout, is_stochastic, sizing.critics, side_count)

    @model_validator(mode="after")
    def _check_ranges_and_sizes(self) -> Self:
        hidden = check_layer_names(self.hidden or ())
        widths = get_widths(hidden)
        if not all(1 <= width <= _MAX_WIDTH for width in widths):
            raise ValueError(f"hidden widths must be 1 to {_MAX_WIDTH}, got {list(hidden)}")
        if (noise := self.noise) and not 0 <= noise[0] <= noise[1]:
            raise ValueError(f"noise must be [low, high] with 0 <= low <= high, got {list(noise)}")
        if self.value_range and self.value_range[0] >= self.value_range[1]:
            raise ValueError(f"value_range must be [low, high], got {list(self.value_range)}")
        # Lower bounds on the sizes. A worker checks again with the environment's spaces.
        if 2 * sum(map(math.prod, pairwise(widths))) > (limit := limits.MAX_PARAMETERS):
            raise ValueError(f"hidden {list(hidden)} needs over {limit:,} parameters")
        if (self.replay_size or 0) * _MIN_TRANSITION_BYTES > (limit := limits.MAX_REPLAY_BYTES):
            raise ValueError(f"replay_size {self.replay_size:,} needs over {limit // 2**30} GiB")
        return self


class RingConfig(Section):
    """How replicas exchange gradients and weights."""

    exchange: Literal["ring", "allreduce"] = Field("ring", description="the exchange algorithm")
    send_every: int = Field(
        32, ge=1, le=1024, description="updates per ring message and per training iteration (K)"
    )
    forward_gradients: bool = Field(True, description="average and forward upstream gradients")
    forward_transitions: bool = Field(
        True, description="share transitions where simulators are slower than the learner"
    )
    mix_weights: bool = Field(True, description="mix in the upstream replica's weights")
    overwrite_lag: int = Field(
        200, ge=1, description="lag in updates at which a replica copies the upstream weights"
    )


class CurriculumConfig(Section):
    """How the coordinator samples initial conditions for training."""

    adaptive: bool = Field(True, description="prioritize regions with a success rate near 0.5")
    scored_share: float = Field(0.25, ge=0, le=1, description="minimum scored-region fraction")


class TargetConfig(Section):
    """The run ends once all set thresholds are met. Any other key is a named metric's threshold."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float | None] = Field(init=False)

    success_rate: float | None = Field(None, gt=0, lt=1, description="minimum success rate")
    mean_return: float | None = Field(None, description="minimum mean return")

    @property
    def metric_thresholds(self) -> dict[str, float]:
        return {name: value for name, value in self.__pydantic_extra__.items() if value is not None}

    def __eq__(self, other: object) -> bool:
        """An unset threshold equals an absent one."""
        thresholds = self.model_dump(exclude_none=True)
        return isinstance(other, TargetConfig) and other.model_dump(exclude_none=True) == thresholds


class BudgetConfig(Section):
    """The run also ends when either limit is reached."""

    max_seconds: float | None = Field(None, gt=0, description="seconds from the command's start")
    max_steps: int | None = Field(
        None, ge=1, le=2**53, description="steps over all workers, across resumes"
    )


class EvaluationConfig(Section):
    """How replicas are scored during a run."""

    episodes: int = Field(4, ge=2, le=4096, description="held-out episodes per evaluation")
    time_share: float = Field(
        0.1, gt=0, le=0.9, description="fraction of a worker's time spent on held-out episodes"
    )


class CheckpointConfig(Section):
    """How often the run is saved."""

    every_seconds: float = Field(5, ge=0.1, description="checkpoint interval")
    keep: int = Field(3, ge=2, le=100, description="newest checkpoints kept, besides the best")


class Config(Section):
    """A whole run. A scenario adds its own section in a subclass."""

    # The default of `evaluate` and `report`, and the maximum for a run's final score.
    default_episode_count: ClassVar[int] = 100

    scenario: str = Field(min_length=1, max_length=256, description="a scenario or a Gymnasium id")
    seed: int = Field(0, ge=0, lt=2**53, description="seeds weights and initial conditions")
    workers: int | None = Field(
        None, ge=1, le=limits.MAX_WORKERS, description="maximum workers; a local run starts them"
    )
    priority: int = Field(
        0, ge=-1000, le=1000, description="on a coordinator, a run preempts those with a lower one"
    )
    device: Literal["cpu", "cuda"] = Field("cpu", description="the learner's device")
    env: EnvConfig = EnvConfig()
    simulators: SimulatorsConfig = SimulatorsConfig()
    agent: AgentConfig = AgentConfig()
    ring: RingConfig = RingConfig()
    curriculum: CurriculumConfig = CurriculumConfig()
    league: LeagueConfig = LeagueConfig()
    recordings: RecordingsConfig = RecordingsConfig()
    sides: dict[str, tuple[str, ...]] = Field(
        {}, max_length=limits.MAX_SIDES, description="each side's agents; if empty, by their names"
    )
    metrics: dict[str, MetricDefinition] = Field({}, max_length=limits.MAX_METRICS)
    target: TargetConfig = TargetConfig()
    budget: BudgetConfig = BudgetConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    play: PlayConfig = PlayConfig()

    @classmethod
    def list_scenario_sections(cls) -> list[str]:
        return [name for name in cls.model_fields if name not in Config.model_fields]

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        warmup, size = self.agent.warmup_steps, self.agent.replay_size
        if warmup and size and warmup > size:
            limit = f"agent.replay_size ({size:,})"
            raise ValueError(f"agent.warmup_steps must be at most {limit}, got {warmup:,}")
        check_metric_names(self.metrics)
        return self
