"""Restricts an evaluation to a region of its initial conditions: the flag `--where`."""

import functools
import json
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ringspar.config.coercion import find_closest_name, format_value
from ringspar.config.options import format_choice
from ringspar.core.arrays import Bools, Doubles
from ringspar.core.initial_conditions import InitialConditions, InitialConditionSpace
from ringspar.errors import RingsparError

_MAX_SAMPLES_PER_MATCH = 2000


class Constraint(NamedTuple):
    """Inclusive bounds on one column of InitialConditions.parameters."""

    column: int
    low: float
    high: float


def match_constraints(constraints: Sequence[Constraint], parameters: Doubles) -> Bools:
    """The mask of rows that satisfy every constraint."""
    is_match = np.ones(len(parameters), np.bool_)
    for column, low, high in constraints:
        is_match &= (low <= parameters[:, column]) & (parameters[:, column] <= high)
    return is_match


def select_matching_rows(
    blocks: Iterator[InitialConditions], constraints: Sequence[Constraint], count: int
) -> InitialConditions:
    """Rejection sampling, which is exact for any distribution. `blocks` must be endless."""
    matches, match_count, sampled_count = [], 0, 0
    while match_count < count:
        if sampled_count > _MAX_SAMPLES_PER_MATCH * (match_count + 10):
            raise RingsparError(
                f"--where matches {match_count:,} of {sampled_count:,} initial conditions, which"
                " is too few; widen it, or change their ranges with --set"
            )
        block = next(blocks)
        matches.append(block[np.flatnonzero(match_constraints(constraints, block.parameters))])
        match_count, sampled_count = match_count + len(matches[-1]), sampled_count + len(block)
    return functools.reduce(operator.add, matches)[:count]


def parse_constraint(text: str, space: InitialConditionSpace) -> Constraint:
    """From NAME=LOW:HIGH or NAME=VALUE. A name or a choice may contain any character."""
    names = [name for name in space.names if text.startswith(f"{name}=")]
    if not names:
        raise RingsparError(_describe_unknown_name(text, space))
    name = max(names, key=len)
    column, value = space.names.index(name), text[len(name) + 1 :]
    if name in space.choices:
        if value not in (labels := list_choice_labels(space, name)):
            expected = format_value(labels)
            raise RingsparError(
                f"--where {name} takes one of {expected}, got {format_value(value)}"
            )
        return Constraint(column, labels.index(value), labels.index(value))
    first, separator, second = value.partition(":")
    try:
        low, high = float(first), float(second if separator else first)
    except ValueError:
        low = high = math.nan
    if not low <= high:
        raise RingsparError(
            f"--where {name} takes a number or an ascending LOW:HIGH, got {format_value(value)}"
        )
    return Constraint(column, low, high)


def format_constraint(constraint: Constraint, space: InitialConditionSpace) -> str:
    """The inverse of `parse_constraint`."""
    name = space.names[constraint.column]
    if name in space.choices:
        return f"{name}={list_choice_labels(space, name)[int(constraint.low)]}"
    bounds = (repr(float(bound)).removesuffix(".0") for bound in dict.fromkeys(constraint[1:]))
    return f"{name}={':'.join(bounds)}"


def list_choice_labels(space: InitialConditionSpace, name: str) -> list[str]:
    """Text is quoted only if that is needed to tell it from another choice, as "1" from 1."""
    choices = space.choices[name]
    labels = list(map(format_choice, choices))
    return labels if len(set(labels)) == len(labels) else list(map(json.dumps, choices))


def _describe_unknown_name(text: str, space: InitialConditionSpace) -> str:
    name, separator, _ = text.partition("=")
    if not separator:
        return f"--where takes NAME=LOW:HIGH or NAME=VALUE, got {format_value(text)}"
    if match := find_closest_name(name.rpartition(".")[2], space.names):
        hint = f"did you mean {format_value(match)}?"
    else:
        hint = f"the scenario has {format_value(list(space.names)) if space.names else 'none'}"
    return f"--where names no initial condition: {format_value(name)}; {hint}"
