"""Initial conditions: boxes of named parameters, and seeded samples from them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Self

import numpy as np

from ringspar.core.arrays import Doubles, Ints
from ringspar.core.limits import MAX_WORKERS

Value = bool | int | float | str  # of a parameter, as an environment receives it

SCORED_REGION = 0  # the index of the region that scores are taken from
NO_REGION = -1  # of a training episode that the curriculum ignores

# Opponent ids besides a pool member's: the default players, and the environment's own.
DEFAULT_OPPONENT, BUILT_IN_OPPONENT = 0, -1

# Episode seeds stay under 2**31, which every seeding function accepts.
_STREAM_BITS = 29
_SLOT_BITS = (MAX_WORKERS - 1).bit_length()


class SeedStream(IntEnum):
    """What initial conditions are used for. The streams' ranges of episode seeds are disjoint."""

    TRAINING = 0
    HELD_OUT = 1
    CONFIRMATION = 2
    EVALUATION = 3


@dataclass(frozen=True)
class Region:
    """A box in which every parameter is uniform. A discrete one can equal either bound."""

    name: str
    low: tuple[float, ...]
    high: tuple[float, ...]


@dataclass(frozen=True)
class Categorical:
    """Parameters that take one of `values` together, with probability proportional to `weights`.

    The first parameter's range in a region must lie within 0 to 1: its sample selects the value.
    """

    names: tuple[str, ...]
    values: tuple[tuple[float, ...], ...]
    weights: tuple[float, ...]

    def __post_init__(self) -> None:
        expected, actual = (len(self.weights), len(self.names)), np.shape(self.values)
        if actual != expected or not all(expected):
            raise ValueError(f"values must have the non-empty shape {expected}, got {actual}")
        if min(self.weights) < 0 or not 0 < sum(self.weights) < np.inf:
            raise ValueError(f"weights must be non-negative and not all zero, got {self.weights}")


@dataclass(frozen=True)
class InitialConditions:
    """A batch of initial conditions, one per row."""

    seeds: Ints
    parameters: Doubles  # a column for each of InitialConditionSpace.names
    regions: Ints
    # Each row holds an opponent's id, and the index of a side that this opponent does not play.
    # Without it, every episode has DEFAULT_OPPONENT and the main side.
    matchups: Ints | None = None

    def get_matchups(self) -> Ints:
        return np.zeros((len(self), 2), np.int64) if self.matchups is None else self.matchups

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, rows: slice | Ints) -> Self:
        matchups = None if self.matchups is None else self.matchups[rows]
        return type(self)(self.seeds[rows], self.parameters[rows], self.regions[rows], matchups)

    def __add__(self, other: Self) -> Self:
        parts = ((p.seeds, p.parameters, p.regions, p.get_matchups()) for p in (self, other))
        return type(self)(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class InitialConditionSpace:
    """The first region is the scored one, and the others are only for training."""

    names: tuple[str, ...]
    regions: tuple[Region, ...]
    # The number of trailing parameters that are sampled last, leaving the others' values unchanged.
    appended_count: int = field(default=0, kw_only=True)
    categoricals: tuple[Categorical, ...] = field(default=(), kw_only=True)
    # The discrete parameters. The column of one with choices holds an index into them.
    integer_names: tuple[str, ...] = field(default=(), kw_only=True)
    choices: dict[str, tuple[Value, ...]] = field(default_factory=dict, kw_only=True, hash=False)

    def __post_init__(self) -> None:
        size = len(self.names)
        lengths = {len(bound) for region in self.regions for bound in (region.low, region.high)}
        if lengths != {size}:
            raise ValueError(f"regions must have bounds of length {size}, got {sorted(lengths)}")
        if not 0 <= self.appended_count <= size:
            raise ValueError(f"appended_count must be 0 to {size}, got {self.appended_count}")
        if unknown := {name for group in self.categoricals for name in group.names} - {*self.names}:
            raise ValueError(f"categoricals must use names in {self.names}, got {sorted(unknown)}")
        if unknown := {*self.integer_names, *self.choices} - {*self.names}:
            raise ValueError(f"discrete parameters must be in {self.names}, got {sorted(unknown)}")
        for column in self._discrete_columns:
            name, bounds = self.names[column], self._bounds[..., column]
            if (bounds % 1).any():
                raise ValueError(f"{name} must have integer bounds, got {bounds.T.tolist()}")
            if name in self.choices and not np.isin(bounds, range(len(self.choices[name]))).all():
                raise ValueError(f"the bounds of {name} must be indices into its choices")

    def decode_value(self, name: str, number: float) -> Value:
        """The value that `number` stands for in the parameter's column."""
        if name in self.choices:
            return self.choices[name][int(number)]
        return int(number) if name in self.integer_names else float(number)

    def decode_row(self, row: Iterable[float]) -> dict[str, Value]:
        pairs = zip(self.names, row, strict=True)
        return {name: self.decode_value(name, number) for name, number in pairs}

    @property
    def own_names(self) -> tuple[str, ...]:
        """Without the appended parameters."""
        return self.names[: len(self.names) - self.appended_count]

    def sample(
        self,
        count: int,
        *,
        seed: int,
        stream: SeedStream,
        slot: int = 0,
        first_index: int = 0,
        region_probabilities: Doubles | None = None,
    ) -> InitialConditions:
        """Sample a stream from `first_index`: by region probability, or the scored region."""
        rng = np.random.default_rng([seed, stream, slot, first_index])
        if region_probabilities is None:
            regions = np.full(count, SCORED_REGION, dtype=np.int64)
        else:
            regions = rng.choice(len(self.regions), size=count, p=region_probabilities)
        low, high = self._bounds
        # Equivalent to rng.uniform, which is slow when its bounds are arrays.
        widths = len(self.own_names), self.appended_count
        unit_samples = np.hstack([rng.random((count, width)) for width in widths])
        parameters = low[regions] + (high - low)[regions] * unit_samples
        if columns := self._discrete_columns:
            offsets = np.floor((high - low + 1)[regions] * unit_samples)
            parameters[:, columns] = (low[regions] + offsets)[:, columns]
        for categorical in self.categoricals:
            columns = list(map(self.names.index, categorical.names))
            edges = np.cumsum(categorical.weights)[:-1] / sum(categorical.weights)
            indices = np.searchsorted(edges, parameters[:, columns[0]], side="right")
            parameters[:, columns] = np.array(categorical.values)[indices]
        seeds = _compute_episode_seeds(seed, stream, slot, first_index + np.arange(count))
        return InitialConditions(seeds, parameters, regions)

    @cached_property
    def _discrete_columns(self) -> list[int]:
        return [self.names.index(name) for name in (*self.integer_names, *self.choices)]

    @cached_property
    def _bounds(self) -> Doubles:
        return np.array([(box.low, box.high) for box in self.regions], np.float64).swapaxes(0, 1)


def _compute_episode_seeds(seed: int, stream: SeedStream, slot: int, indices: Ints) -> Ints:
    """Seeds count up from an offset derived from the run's seed, so a stream never repeats."""
    run_offset = int(np.random.default_rng(seed).integers(2**_STREAM_BITS))
    # Reversing the slot's bits spreads any number of slots evenly over the range.
    slot_offset = int(f"{slot:0{_SLOT_BITS}b}"[::-1], 2) << (_STREAM_BITS - _SLOT_BITS)
    offsets: Ints = (run_offset + slot_offset + indices) % 2**_STREAM_BITS
    return offsets + (int(stream) << _STREAM_BITS)
