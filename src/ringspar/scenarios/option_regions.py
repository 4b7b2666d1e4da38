"""Divides the values of `env.options` into the regions that the curriculum weights."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ringspar.config.options import Option, build_option_box, format_choice
from ringspar.core.initial_conditions import InitialConditionSpace, Region

# Each range is divided into 2 to 8 slices, to give approximately this total.
_TOTAL_SLICE_COUNT = 16
_MAX_CHOICE_SLICES = 16  # adjacent choices are unrelated, so up to this many get a slice each


def build_option_space(options: Mapping[str, Option]) -> InitialConditionSpace:
    """The regions are the whole box, then for each option that varies, slices of its values."""
    space = build_option_box(options)
    regions = [box := space.regions[0]]
    varying_axes = [axis for axis in range(len(space.names)) if box.low[axis] < box.high[axis]]
    for axis in varying_axes:
        count = min(max(_TOTAL_SLICE_COUNT // len(varying_axes), 2), 8)
        for label, start, end in _iterate_slices(space, axis, count):
            low, high = list(box.low), list(box.high)
            low[axis], high[axis] = start, end
            regions.append(Region(space.names[axis] + label, tuple(low), tuple(high)))
    return replace(space, regions=tuple(regions))


def _iterate_slices(
    space: InitialConditionSpace, axis: int, count: int
) -> Iterator[tuple[str, float, float]]:
    name, low, high = space.names[axis], space.regions[0].low[axis], space.regions[0].high[axis]
    if name not in (*space.integer_names, *space.choices):
        edges = np.linspace(low, high, count + 1).tolist()
        for number, (start, end) in enumerate(pairwise(edges), start=1):
            yield f" {number}/{count}", start, end
        return
    value_count = int(high - low) + 1
    count = min(value_count, _MAX_CHOICE_SLICES if name in space.choices else count)
    edges = [low + value_count * index // count for index in range(count + 1)]
    for start, stop in pairwise(edges):
        labels = (format_choice(space.decode_value(name, end)) for end in (start, stop - 1))
        yield "=" + "..".join(dict.fromkeys(labels)), start, stop - 1
