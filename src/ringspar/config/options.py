"""The values of `env.options`: float ranges, integer ranges, choices and fixed values."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ringspar.core.initial_conditions import InitialConditionSpace, Region, Value
from ringspar.core.limits import MAX_OPTION_CHOICES

# A float range (low, high), {"int": (low, high)}, {"choice": values}, or a fixed bool, int or str.
type Option = Any

_MAX_INTEGER = 2**52  # a float64 holds the integer, and the width of a range
_MAX_TEXT_LENGTH = 256
_FORMS = "[LOW, HIGH] for floats, {int = [LOW, HIGH]}, {choice = [A, B]}, or one fixed value"
_NUMBER = r"[-+]?(\d+(_\d+)*(\.\d*)?|\.\d+)(e[-+]?\d+)?"
_NUMBER_PAIR = re.compile(rf"[\s\[(]*({_NUMBER})(?:\s*,\s*|\s+)(?P<high>{_NUMBER})[\s,\])]*", re.I)
# Text that a user may have meant as a number, a bool, an unset value, a range or a list.
_AMBIGUOUS_TEXT = re.compile(
    r"([\W\d_]|(?<=\d)e|to(?=\s*[-\d]))*|\s*[-+]?(true|false|none|null|nan|inf)\s*|.*[,\[{].*", re.I
)


def parse_option(name: str, value: Any) -> Option:
    """The canonical form of a user's value. Raises ValueError for an invalid or ambiguous one."""
    match value:
        case {"float": bounds} if len(value) == 1:
            return _parse_range(name, bounds)
        case {"int": bounds} if len(value) == 1:
            _parse_range(name, bounds)
            if any(bound % 1 or abs(bound) > _MAX_INTEGER for bound in bounds):
                raise ValueError(f"{name}.int must be integers within ±2**52, got {bounds}")
            return {"int": tuple(map(int, bounds))}
        case {"choice": [*choices]} if len(value) == 1:
            return _parse_choices(name, choices)
        case [*items] if items and all(map(_is_number, items)):
            if len(items) > 2:
                raise ValueError(
                    f"{name} = {items!r:.60} is ambiguous, since a list of numbers is a float range"
                    f" [low, high]; to sample one of them, write {{choice = {items!r:.60}}}"
                )
            return _parse_range(name, [items[0], items[-1]])
        case [*items] if items:
            if len(set(map(type, items))) > 1 or all(map(_is_ambiguous_text, items)):
                raise ValueError(f"{name} = {items!r:.60} is ambiguous; write {_FORMS}")
            return _parse_choices(name, items)
        case float():
            return _parse_range(name, [value, value])
        case str() if pair := _NUMBER_PAIR.fullmatch(value[:_MAX_TEXT_LENGTH]):  # --set NAME=1,5
            return _parse_range(name, [float(pair[key]) for key in (1, "high")])
        case str() if _is_ambiguous_text(value):
            raise ValueError(
                f"{name} = {value!r:.60} is ambiguous; for that text, write"
                f" {{choice = [{json.dumps(value):.60}]}}, and otherwise {_FORMS}"
            )
        case bool() | int() | str():
            return _parse_choices(name, [value])["choice"][0]
    raise ValueError(f"{name} must be {_FORMS}, got {value!r:.60}")


def convert_override(name: str, previous: Any, value: Any) -> Any:
    """Give `value` the type of the option that it replaces, which the environment relies on."""
    try:
        previous = parse_option(name, previous)
    except ValueError:
        return value
    match previous:
        case tuple() | {"int": _} | int() if type(value) is str and re.fullmatch(_NUMBER, value):
            return convert_override(name, previous, float(value))  # TOML has no .5
        case tuple() | {"int": _} if isinstance(value, bool) or _is_plain_text(value):
            raise ValueError(f"{name} should be a number, got {value!r:.60}")
        case tuple() if _is_number(value) and abs(value) <= _MAX_INTEGER:
            return float(value)
        case {"int": _} if _is_number(value):
            if value % 1:
                raise ValueError(f"{name} should be an integer, got {value}")
            return int(value)
        case {"int": _} | {"choice": _} if _is_untyped_range(value):
            raise ValueError(
                f"{name} = {value!r:.60} is ambiguous: two numbers are a float range, but the"
                f" option is {format_toml(previous):.60}; write"
                f" {{{next(iter(previous))} = [A, B]}}, or {{float = [LOW, HIGH]}} to retype it"
            )
        case {"choice": choices} if isinstance(value, Value | None):
            return _convert_to_choice(name, choices, value)
        case bool() if isinstance(value, Value):
            return _convert_to_choice(name, (False, True), value)
    return value


def get_choices(option: Option) -> tuple[Value, ...]:
    """Empty for a range. A fixed value is its only choice."""
    if isinstance(option, dict):
        return tuple(option.get("choice", ()))
    return () if isinstance(option, tuple) else (option,)


def get_bounds(option: Option) -> tuple[float, float]:
    """Of the option's column in the initial conditions."""
    if choices := get_choices(option):
        return 0.0, len(choices) - 1.0
    low, high = option["int"] if isinstance(option, dict) else option
    return float(low), float(high)


def decode_option(option: Option, number: float) -> Value:
    """What the environment receives for `number` in the option's column."""
    if isinstance(option, tuple):
        return number
    return choices[int(number)] if (choices := get_choices(option)) else int(number)


def build_option_box(options: Mapping[str, Option]) -> InitialConditionSpace:
    """The space with one region, in which every option has all its values."""
    names = tuple(sorted(options))
    low, high = (tuple(get_bounds(options[name])[end] for name in names) for end in (0, 1))
    choices = {name: values for name in names if (values := get_choices(options[name]))}
    integer_names = (n for n in names if isinstance(options[n], dict) and n not in choices)
    return InitialConditionSpace(
        names, (Region("all", low, high),), integer_names=tuple(integer_names), choices=choices
    )


def format_toml(option: Option) -> str:
    """As `--set` reads it."""
    if isinstance(option, dict):
        ((kind, values),) = option.items()
        return f"{{{kind} = {format_toml(values)}}}"
    return json.dumps(option, ensure_ascii=False)


def format_choice(value: Value) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _parse_range(name: str, bounds: Any) -> tuple[float, float]:
    match bounds:
        case [low, high] if _is_number(low) and _is_number(high) and -1e300 < low <= high < 1e300:
            return float(low), float(high)
    raise ValueError(f"{name} must be a finite range [low, high], got {bounds!r:.60}")


def _parse_choices(name: str, choices: list[Any]) -> Option:
    if not 1 <= len(choices) <= MAX_OPTION_CHOICES:
        raise ValueError(f"{name} must have 1 to {MAX_OPTION_CHOICES} choices, got {len(choices)}")
    for choice in choices:
        if isinstance(choice, str):
            if not (choice.isprintable() and len(choice) <= _MAX_TEXT_LENGTH):
                limit = f"at most {_MAX_TEXT_LENGTH} printable characters"
                raise ValueError(f"{name} must be text of {limit}, got {choice!r:.60}")
        elif not (isinstance(choice, int | float) and abs(choice) <= _MAX_INTEGER):
            raise ValueError(
                f"{name} must be a bool, text or a number within ±2**52, got {choice!r:.60}"
            )
    labels = list(map(format_choice, choices))
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise ValueError(f"{name} has the choice {repeated[0]!r:.60} twice")
    return {"choice": tuple(choices)}


def _convert_to_choice(name: str, choices: tuple[Value, ...], value: Value | None) -> Any:
    """`--set` reads 1, true and none as TOML, though the choice may be that text."""
    label = "none" if value is None else format_choice(value)
    equal_numbers = [c for c in choices if _is_number(c) and _is_number(value) and c == value]
    same_labels = [choice for choice in choices if format_choice(choice) == label]
    for choice in same_labels + equal_numbers:
        return {"choice": [choice]}
    if value is None:
        return None
    if not any(_describe_type(choice) == _describe_type(value) for choice in choices):
        raise ValueError(f"{name} should be {_describe_type(choices[0])}, got {value!r:.60}")
    are_floats = all(type(choice) is float for choice in choices)
    return convert_override(name, 0.0, value) if are_floats else value


def _describe_type(value: Value) -> str:
    return "a number" if _is_number(value) else "text" if type(value) is str else "true or false"


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_untyped_range(value: Any) -> bool:
    if isinstance(value, str):
        return bool(_NUMBER_PAIR.fullmatch(value[:_MAX_TEXT_LENGTH]))
    return isinstance(value, list) and len(value) == 2 and all(map(_is_number, value))


def _is_ambiguous_text(value: Any) -> bool:
    return isinstance(value, str) and bool(_AMBIGUOUS_TEXT.fullmatch(value[:_MAX_TEXT_LENGTH]))


def _is_plain_text(value: Any) -> bool:
    return isinstance(value, str) and not _is_ambiguous_text(value)
