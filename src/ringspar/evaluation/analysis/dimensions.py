"""Divides each randomized initial condition into bins."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ringspar.core.arrays import Doubles, Ints
from ringspar.core.initial_conditions import SCORED_REGION, InitialConditionSpace
from ringspar.evaluation.constraints import Constraint

_BIN_COUNT = 10

type Bins = list[tuple[float, float]]


class Dimension(NamedTuple):
    name: str
    column: int
    bins: Bins  # inclusive bounds, ascending
    is_ordered: bool  # False for a category

    def assign_bins(self, parameters: Doubles) -> Ints:
        """The index of each row's bin."""
        lows = [low for low, _ in self.bins[1:]]
        return np.searchsorted(lows, parameters[:, self.column], side="right")

    def list_spans(self) -> list[tuple[int, int]]:
        """The first and last bin of each interval that a region can have, except the whole."""
        count = len(self.bins)
        if not self.is_ordered:
            return [(index, index) for index in range(count)]
        spans = ((first, last) for first in range(count) for last in range(first, count))
        return [span for span in spans if span != (0, count - 1)]

    def create_constraint(self, first: int, last: int) -> Constraint:
        return Constraint(self.column, self.bins[first][0], self.bins[last][1])


def list_dimensions(space: InitialConditionSpace) -> list[Dimension]:
    """The parameters that vary in the scored region."""
    dimensions = (
        Dimension(name, column, _create_bins(space, column), name not in space.choices)
        for column, name in enumerate(space.names)
    )
    return [dimension for dimension in dimensions if len(dimension.bins) > 1]


def _create_bins(space: InitialConditionSpace, column: int) -> Bins:
    name, region = space.names[column], space.regions[SCORED_REGION]
    low, high = region.low[column], region.high[column]
    for group in space.categoricals:
        if name in group.names:
            rows = (row for row, weight in zip(group.values, group.weights, strict=True) if weight)
            values = sorted({row[group.names.index(name)] for row in rows})
            chunks = np.array_split(values, min(len(values), _BIN_COUNT))
            return [(float(chunk[0]), float(chunk[-1])) for chunk in chunks]
    if name in space.choices:
        return [(index, index) for index in range(int(low), int(high) + 1)]
    if name in space.integer_names:
        edges = np.unique(np.floor(np.linspace(low, high + 1, _BIN_COUNT + 1))).tolist()
        return [(start, stop - 1) for start, stop in pairwise(edges)]
    if not (width := (high - low) / _BIN_COUNT):
        return []
    # The edges appear in commands, so they are rounded to the second digit of a bin's width.
    digits = 1 - math.floor(math.log10(width))
    edges = [round(low + index * width, digits) + 0.0 for index in range(_BIN_COUNT + 1)]
    return list(pairwise(sorted(set(edges))))
