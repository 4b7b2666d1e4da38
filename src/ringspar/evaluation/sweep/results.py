"""The results of a sweep."""

import hashlib
import itertools
import math
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from ringspar.core.intervals import compute_wilson_interval
from ringspar.core.score_text import format_number
from ringspar.core.section import Section
from ringspar.policy.inference import Policy
from ringspar.status import TOP_LEVEL_METRIC

Value = bool | int | float | str | None
Measure = Literal["success_rate", "mean_return"]


class Axis(Section):
    name: str
    values: tuple[Value, ...] = Field(min_length=1)

    @property
    def labels(self) -> list[str]:
        """Floats have the fewest digits, from three, that tell all the values apart."""
        for digits in range(3, 18):
            labels = [
                format_number(value, digits) if isinstance(value, float) else str(value)
                for value in self.values
            ]
            if len(set(labels)) == len(labels):
                break
        return labels


class Estimate(Section):
    """A statistic with its 95% confidence interval."""

    value: float
    low: float
    high: float


class Cell(Section):
    """One combination of values: its scores, or why its evaluation failed."""

    episodes: int = 0
    success_rate: Estimate | None = None
    mean_return: Estimate | None = None
    metrics: dict[str, float] = Field({})
    impossible: str | None = None
    faulted_episodes: int = 0
    cut_episodes: int = 0

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_1(cls, stored: Any) -> Any:
        if isinstance(stored, dict) and (value := stored.pop(TOP_LEVEL_METRIC, None)) is not None:
            stored["metrics"] = {TOP_LEVEL_METRIC: value}
        return stored


class Sweep(Section):
    format: Literal[1, 2] = 2  # format 1 lacks named metrics and the counts of abnormal endings
    scenario: str
    policy_digest: str
    seed: int
    episodes: int  # requested per cell
    side: str | None = None  # this and `against` are those of an Evaluation
    against: dict[str, list[str]] = Field({})
    measure: Measure
    axes: tuple[Axis, ...] = Field(min_length=1, max_length=2)
    cells: tuple[Cell, ...]  # in the order of `list_combinations`

    @model_validator(mode="after")
    def _check_cell_count(self) -> Self:
        if len(self.cells) != (expected := math.prod(len(axis.values) for axis in self.axes)):
            raise ValueError(f"cells must have length {expected}, got {len(self.cells)}")
        return self

    @property
    def rows(self) -> list[tuple[Cell, ...]]:
        """A row for each value of the second axis, along the first. One axis makes one row."""
        count = len(self.cells) // len(self.axes[0].values)
        return [self.cells[row::count] for row in range(count)]

    @property
    def measures(self) -> list[Measure]:
        """The success rate if the task defines it, and the scenario's own measure."""
        has_success = any(cell.success_rate for cell in self.cells)
        return (
            list(dict.fromkeys(["success_rate", self.measure])) if has_success else ["mean_return"]
        )

    def get_estimate(self, cell: Cell, measure: Measure) -> Estimate | None:
        """None for a cell that cannot be played."""
        if measure == "mean_return":
            return cell.mean_return
        if cell.success_rate or not cell.episodes:
            return cell.success_rate
        # An environment may report success only when it occurs.
        return Estimate(value=0, low=0, high=compute_wilson_interval(0, cell.episodes)[1])

    def find_ineffective_axes(self) -> list[str]:
        """The parameters that had no effect, such as an option that the environment ignores."""
        lines = self.rows, list(zip(*self.rows, strict=True))
        return [
            axis.name
            for axis, axis_lines in zip(self.axes, lines, strict=False)
            if len(axis.values) > 1 and all(line.count(line[0]) == len(line) for line in axis_lines)
        ]


def list_combinations(axes: tuple[Axis, ...]) -> list[dict[str, Value]]:
    """Each cell's values by name. The last axis changes fastest."""
    names = [axis.name for axis in axes]
    grid = itertools.product(*(axis.values for axis in axes))
    return [dict(zip(names, values, strict=True)) for values in grid]


def compute_policy_digest(policy: Policy) -> str:
    tensors = policy.observation_mean, policy.observation_scale, policy.weights
    return hashlib.sha256(b"".join(tensor.tobytes() for tensor in tensors)).hexdigest()
