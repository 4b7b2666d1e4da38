"""Parses a sweep's axes, from NAME=LOW:HIGH:COUNT or NAME=A,B,C."""

import math
from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np

from ringspar.config.coercion import find_closest_name, format_value, normalize_name
from ringspar.config.model import Config
from ringspar.config.options import (
    Option,
    convert_override,
    decode_option,
    get_bounds,
    get_choices,
    parse_option,
)
from ringspar.core.limits import MAX_SWEEP_CELLS
from ringspar.errors import RingsparError
from ringspar.evaluation.sweep.results import Axis, Sweep, Value
from ringspar.scenarios.base import SweepSpace
from ringspar.scenarios.gymnasium_scenario import DEFAULT_AXIS_LENGTH, KWARGS_PREFIX, OPTIONS_PREFIX
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.sources import parse_value

_USAGE = "NAME=LOW:HIGH:COUNT or NAME=A,B,C"


def parse_axes(texts: Sequence[str], config: Config) -> tuple[Axis, ...]:
    """The axes that `texts` name, or the scenario's default axes if it is empty."""
    if len(texts) > 2:
        raise RingsparError(f"a sweep takes one or two parameters, got {len(texts)}")
    space = load_scenario(config).get_sweep_space()
    defaults = list(space.default_axes)[:2]
    axes = tuple(_parse_axis(text, space, config) for text in texts)
    axes = axes or tuple(_create_default_axis(name, space, config) for name in defaults)
    if not axes:
        raise RingsparError(f"name what to vary in {config.scenario}, {_format_example(space)}")
    if len({axis.name for axis in axes}) < len(axes):
        raise RingsparError(f"both parameters are {axes[0].name}")
    _check_cell_count(math.prod(len(axis.values) for axis in axes))
    return axes


def _resolve_name(text: str, space: SweepSpace, scenario: str) -> str:
    """A setting's dotted name, or an initial condition's bare one. The table may be omitted."""
    name = text.strip() if space.open_prefixes else normalize_name(text)
    if name.startswith(space.open_prefixes) and not name.endswith("."):
        return name
    aliases = {full.rpartition(".")[2]: full for full in space.names}
    aliases |= {full: full for full in space.names}
    if full_name := aliases.get(text.strip()) or aliases.get(name):
        return full_name
    # The last part decides, or a long table's name would make any misspelling look close.
    match = find_closest_name(name.rpartition(".")[2], aliases)
    hint = f"did you mean {aliases[match]}?" if match else f"give one {_format_example(space)}"
    raise RingsparError(f"{scenario} has no parameter {format_value(text.strip())}; {hint}")


def _format_example(space: SweepSpace) -> str:
    if space.open_prefixes:
        return f"such as {KWARGS_PREFIX}NAME=LOW:HIGH:COUNT or {OPTIONS_PREFIX}NAME=A,B,C"
    return f"such as {' or '.join([*space.default_axes, *space.names][:2])}"


def _parse_axis(text: str, space: SweepSpace, config: Config) -> Axis:
    given_name, equals, values = text.partition("=")
    name = _resolve_name(given_name, space, config.scenario)
    if not equals and name.startswith(OPTIONS_PREFIX) and name in space.default_axes:
        return _create_default_axis(name, space, config)
    if not values.strip(" ,"):
        raise RingsparError(f"{format_value(text)} has no values; write {_USAGE}")
    choices = get_choices(option := _get_option(name, config))
    if choices and all(isinstance(choice, str) for choice in choices):
        return _create_axis(name, _split_list(values))
    if ":" not in values or "," in values:
        parsed: Sequence[Value] = _parse_list(name, values)
    else:
        parsed = _parse_range(name, values, space)
        # A fixed integer, such as gravity = 10, may stand for a float.
        is_integer = choices and all(type(choice) is int for choice in choices)
        if is_integer and _has_integer_ends(values):
            parsed = [round(cast(float, value)) for value in parsed]
    if name.startswith(OPTIONS_PREFIX):
        parsed = [_convert_option_value(name, option, value) for value in parsed]
    return _create_axis(name, parsed)


def _create_default_axis(name: str, space: SweepSpace, config: Config) -> Axis:
    if choices := get_choices(_get_option(name, config)):
        return _create_axis(name, choices)
    values = _space_values(*space.default_axes[name])
    return _create_axis(name, map(round, values) if name in space.integer_names else values)


def _create_axis(name: str, values: Iterable[Value]) -> Axis:
    # Deduplicated by repr, because 1 equals True.
    return Axis(name=name, values=tuple({repr(value): value for value in values}.values()))


def _get_option(name: str, config: Config) -> Option:
    """An empty table, unless `name` is that of an option in the settings."""
    is_option = name.startswith(OPTIONS_PREFIX)
    return config.env.options.get(name.removeprefix(OPTIONS_PREFIX), {}) if is_option else {}


def _convert_option_value(name: str, option: Option, value: Value) -> Value:
    """It gets the option's type. For an option that is not in the settings, a number is a float."""
    previous = 0.0 if option == {} and type(value) is int else option
    try:
        converted = parse_option(name, convert_override(name, previous, value))
    except ValueError as error:
        raise RingsparError(str(error)) from None
    low, high = get_bounds(converted)
    if low != high:
        raise RingsparError(f"{name}: {format_value(value)} is not one value; write {_USAGE}")
    return decode_option(converted, low)


def _parse_range(name: str, text: str, space: SweepSpace) -> tuple[Value, ...]:
    parts = [_parse_number(name, part) for part in text.split(":")]
    if len(parts) > 3:
        raise RingsparError(f"{name}: a range is LOW:HIGH:COUNT, got {format_value(text)}")
    low, high, count = (*parts, DEFAULT_AXIS_LENGTH)[:3]
    if count < 2 or count != int(count):
        raise RingsparError(f"{name}: COUNT should be a whole number from 2 up, got {count:g}")
    _check_cell_count(int(count))
    values = _space_values(low, high, int(count))
    if name in space.integer_names:
        return tuple(map(round, values))
    # An environment's argument may have to be an integer, which integer bounds indicate.
    is_integral = _has_integer_ends(text) and all(map(float.is_integer, values))
    return tuple(map(int, values)) if is_integral else values


def _has_integer_ends(text: str) -> bool:
    return all(isinstance(parse_value(end.strip()), int) for end in text.split(":")[:2])


def _split_list(text: str) -> list[str]:
    items = [item.strip() for item in text.split(",") if item.strip()]
    _check_cell_count(len(items))
    return items


def _parse_list(name: str, text: str) -> list[Value]:
    items = _split_list(text)
    if not name.startswith((KWARGS_PREFIX, OPTIONS_PREFIX)):
        return [_parse_number(name, item) for item in items]
    values: list[Value] = []
    for item in items:
        value = parse_value(item)
        if isinstance(value, float):
            value = _parse_number(name, item)
        values.append(value if isinstance(value, Value) else item)  # a date stays text
    return values


def _parse_number(name: str, text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not abs(number) < 1e100:
        raise RingsparError(f"{name}: {format_value(text.strip())} is not a number; write {_USAGE}")
    return number


def _space_values(low: float, high: float, count: int) -> tuple[float, ...]:
    """Evenly spaced and rounded, so that 0:1:11 has 0.3 and not 0.30000000000000004."""
    digits = 11 - math.floor(math.log10(max(abs(low), abs(high)) or 1))
    return tuple(round(value, digits) + 0.0 for value in np.linspace(low, high, count).tolist())


def _check_cell_count(cell_count: int) -> None:
    if cell_count > MAX_SWEEP_CELLS:
        raise RingsparError(f"a sweep has at most {MAX_SWEEP_CELLS:,} cells, got {cell_count:,}")


def reject_unknown_options(sweep: Sweep, config: Config) -> None:
    """No environment declares its options, so a misspelled one shows only in the results."""
    for name in sweep.find_ineffective_axes():
        if name.startswith(OPTIONS_PREFIX) and _get_option(name, config) == {}:
            match = find_closest_name(name.removeprefix(OPTIONS_PREFIX), config.env.options)
            hint = f"; did you mean {OPTIONS_PREFIX}{match}?" if match else ""
            raise RingsparError(f"{name} is not in the settings, and made no difference{hint}")
