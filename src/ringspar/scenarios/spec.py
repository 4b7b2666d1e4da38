"""A scenario as serializable data. Workers report it, so the coordinator runs no scenario code."""

from dataclasses import replace
from typing import Self

from pydantic import Field, PositiveInt, model_validator

from ringspar.core.initial_conditions import InitialConditionSpace, Region
from ringspar.core.limits import MAX_SIDES
from ringspar.core.metrics import MetricDefinition
from ringspar.core.section import Section
from ringspar.core.spaces import DEFAULT_SIDE, Spaces


class Side(Section):
    """Agents that share a policy."""

    name: str = DEFAULT_SIDE
    spaces: Spaces
    agent_count: PositiveInt = 1


class OpponentSpace(Section):
    """The parameters of a scripted opponent: a box that the league and `exploit` search.

    Initial conditions may have them as extra last columns. Otherwise `setting` applies.
    """

    setting: str  # the dotted name of the settings table that holds them
    names: tuple[str, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    default: tuple[float, ...]
    default_name: str = "default"
    fixed: tuple[float, ...] | None = None  # the setting's values, if the user gave any

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        vectors = self.low, self.high, self.default, self.low if self.fixed is None else self.fixed
        if any(len(vector) != len(self.names) for vector in vectors):
            raise ValueError(f"low, high, default and fixed must have {len(self.names)} values")
        if any(low > high for low, high in zip(self.low, self.high, strict=True)):
            raise ValueError(f"low must be at most high, got {self.low} and {self.high}")
        return self

    def convert_to_dict(self, values: tuple[float, ...]) -> dict[str, float]:
        return dict(zip(self.names, values, strict=True))

    def append_to(self, space: InitialConditionSpace) -> InitialConditionSpace:
        low, high = self.fixed or self.low, self.fixed or self.high
        regions = (Region(box.name, box.low + low, box.high + high) for box in space.regions)
        names = space.names + self.names
        return replace(space, names=names, regions=tuple(regions), appended_count=len(self.names))


class ScenarioSpec(Section):
    # Empty where only a constructed environment knows its spaces; a worker then adds them.
    # The order is that of BatchedEnv.sides, so the main side is first.
    sides: tuple[Side, ...] = Field((), max_length=MAX_SIDES)
    initial_conditions: InitialConditionSpace
    metrics: dict[str, MetricDefinition] = Field({})  # Scenario.spec adds them from the settings
    opponents: OpponentSpace | None = None
    built_in_sides: tuple[str, ...] = ()  # that the environment can play; a worker adds them
