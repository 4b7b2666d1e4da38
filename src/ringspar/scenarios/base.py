"""The interface of a scenario. docs/scenarios.md explains how to write and register one."""

import hashlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from ringspar.config.coercion import Settings, iterate_settings
from ringspar.config.model import Config
from ringspar.core.episodes import Episodes
from ringspar.core.initial_conditions import InitialConditions
from ringspar.envs.contract import BatchedEnv
from ringspar.envs.faults import translate_errors
from ringspar.envs.players import Opponent
from ringspar.errors import RingsparError
from ringspar.policy.inference import Policy
from ringspar.scenarios.report_sections import SectionBuilder
from ringspar.scenarios.spec import ScenarioSpec

if TYPE_CHECKING:
    from ringspar.play.view import PlayView


class SweepSpace(NamedTuple):
    """What `ringspar sweep` can vary: settings by dotted name, initial conditions by bare name."""

    names: list[str]
    integer_names: set[str]
    default_axes: Mapping[str, tuple[float, float, int]] = {}  # low, high and count
    open_prefixes: tuple[str, ...] = ()  # any name that begins with one is accepted too
    measure: Literal["mean_return", "success_rate"] = "mean_return"  # what the table shows


class Scenario[ConfigType: Config](ABC):
    """A subclass is registered by an entry point in the group `ringspar.scenarios`.

    The coordinator imports its module for `config_type` and `get_defaults` alone, so the module
    should import its simulator inside `make_env`.
    """

    config_type: ClassVar[type[Config]] = Config
    allow_list: Sequence[str] | None = None  # a worker sets its own
    keeps_milestones: ClassVar[bool] = False  # whether the run directory keeps earlier policies
    # Whether an initial condition determines its episode. The checks that replay one need that.
    has_seeded_episodes: ClassVar[bool] = True

    def __init__(
        self, config: ConfigType, before_construction: Callable[[], None] = lambda: None
    ) -> None:
        """`before_construction` extends a worker's timeout: call it before a slow constructor."""
        self.config, self.before_construction = config, before_construction

    @classmethod
    def get_defaults(cls, name: str) -> Settings:
        """The settings of the entry point `name`, which the user's settings override."""
        return {}

    @abstractmethod
    def get_spec(self) -> ScenarioSpec:
        """Describe the scenario for `self.config`."""

    @abstractmethod
    def make_env(self, size: int) -> BatchedEnv:
        """Construct `size` simulations."""

    @cached_property
    def spec(self) -> ScenarioSpec:
        """With the metric definitions and, in a league, an opponent in each initial condition."""
        with translate_errors(f"in get_spec of {self.config.scenario}"):
            spec = ScenarioSpec.model_validate(self.get_spec())
        if spec.metrics:
            raise RingsparError("get_spec must not set metrics; define them in get_defaults")
        spec = spec.model_copy(update={"metrics": self.config.metrics})
        # With several sides, a league needs no scripted opponent. A spec may leave them unknown.
        if not self.config.league.enabled or (len(spec.sides) != 1 and not spec.opponents):
            return spec
        if not spec.opponents:
            raise RingsparError(f"league.enabled needs opponents; {self.config.scenario} has none")
        space = spec.opponents.append_to(spec.initial_conditions)
        return spec.model_copy(update={"initial_conditions": space})

    def reject_league_settings(self) -> None:
        """Call it if the environment has one side. Scripted opponents still allow a league."""
        names = ["main_side", "trained_sides", "symmetric", "opponents"]
        # A preset may name its only side.
        own = tuple(side.name for side in self.spec.sides)
        for name in names if self.spec.opponents else ["enabled", *names]:
            if (value := getattr(self.config.league, name)) and value not in (own, *own):
                raise RingsparError(
                    f"league.{name} needs opponents; {self.config.scenario} has only one side"
                )

    @property
    def env_count(self) -> int:
        """How many simulations a worker trains on."""
        return self.config.agent.envs or 8

    @property
    def max_batch_size(self) -> int:
        """How many simulations an evaluation runs at once."""
        return self.env_count

    def compute_source_digest(self, earlier_modules: Collection[str]) -> str:
        """Hash the scenario's package, or its module, so that a change of code is detected."""
        module = sys.modules[type(self).__module__]
        path = Path(str(module.__file__))
        paths = path.parent.rglob("*.py") if module.__package__ else [path]
        return hash_files({file.relative_to(path.parent).as_posix(): file for file in paths})

    def get_sweep_space(self) -> SweepSpace:
        sections = tuple(f"{name}." for name in self.config.list_scenario_sections())
        settings = iterate_settings(type(self.config))
        types = {name: kind for name, kind in settings if name.startswith(sections)}
        integer_names = {name for name, kind in types.items() if kind is int}
        return SweepSpace([*types, *self.spec.initial_conditions.own_names], integer_names)

    def pin_parameters(self, conditions: InitialConditions, values: Mapping[str, float]) -> None:
        """Give some parameters one value in every initial condition."""
        names = self.spec.initial_conditions.names
        for name, value in values.items():
            if name not in names:
                raise RingsparError(f"no parameter {name!r}; there are {', '.join(names)}")
            conditions.parameters[:, names.index(name)] = value

    def record_replays(
        self,
        policy: Policy,
        conditions: InitialConditions,
        write: Callable[[Any], object],
        opponents: Mapping[int, Opponent] = {},
    ) -> Episodes:
        """Play as an evaluation does, and pass each episode's replay to `write`, ready for JSON."""
        raise RingsparError(f"--replays is not supported by {self.config.scenario}")

    def get_report_sections(self) -> Mapping[str, SectionBuilder]:
        """By HTML id, in page order. If a builder raises, the page has a warning in its place."""
        return {}

    def create_play_view(self, side: str | None) -> PlayView | None:
        """The view for a person who plays `side`. None uses the environment's own renderer."""
        return None


def hash_files(paths: dict[str, Path]) -> str:
    digest = hashlib.sha256()
    for name, path in sorted(paths.items()):
        digest.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
