"""Applies layers of user-written settings, converting their keys and values for the model."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic_core import to_jsonable_python

from ringspar.config.model import Config, TargetConfig
from ringspar.config.options import convert_override
from ringspar.core.section import Section
from ringspar.errors import RingsparError

Settings = dict[str, Any]
# Settings as a user gave them: a table, or key and value pairs that apply in order.
type Layer = Mapping[str, Any] | list[tuple[str, Any]]


def apply_layers(
    config_type: type[Config], defaults: Settings, base: Settings, *layers: Layer
) -> Settings:
    """`base` with each layer applied in order. An unknown key is an error.

    Dotted keys are nested, letter case is normalized and numbers are parsed. A table that is unset
    and then modified gets explicit values that override the scenario's `defaults`.
    """
    for layer in layers:
        base = _apply_layer(config_type, config_type, defaults, base, layer, "")
    return base


def iterate_settings(section: type[Section], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The dotted name and the type of every setting."""
    for name, field in section.model_fields.items():
        kind = _unwrap_annotation(field.annotation)
        if _is_section(kind):
            yield from iterate_settings(kind, f"{prefix}{name}.")
        else:
            yield prefix + name, kind


def flatten_settings(table: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten_settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def normalize_name(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def find_closest_name(name: str, choices: Iterable[str]) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(name[:100].lower(), by_lower_case, n=1, cutoff=0.5)
    return by_lower_case[matches[0]] if matches else None


def format_value(value: object) -> str:
    """A user's value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def _apply_layer(
    root: type[Config], table: Any, defaults: Settings, base: Any, layer: Layer, prefix: str
) -> Settings:
    """`table` is the type at `prefix`: a Section, or a dict of them by name."""
    result = {key: _get_default(table, key) for key in defaults} if base is None else dict(base)
    for key, value in layer.items() if isinstance(layer, Mapping) else layer:
        name, kind, value = _resolve_key(table, str(key), _convert_to_builtin(value))
        path, previous = prefix + name, result.get(name, {})
        if kind is None:
            raise RingsparError(_describe_unknown_key(root, table, prefix, str(key), value))
        if value is None or (isinstance(value, str) and value.strip().lower() in ("none", "null")):
            result[name] = None
        elif path == "env.options" and isinstance(value, Mapping):
            result[name] = _merge_options(previous, value)
        elif not (section := _find_section(kind)):
            result[name] = _merge_values(previous, _coerce_value(value, kind, path))
        elif isinstance(value, Mapping):
            nested = defaults.get(name) or {}
            result[name] = _apply_layer(root, kind, nested, previous, value, f"{path}.")
        else:
            example, _ = next(iterate_settings(section, "" if section is kind else "NAME."))
            raise RingsparError(f"{path} is a table of settings, such as {path}.{example}")
    return result


def _resolve_key(table: Any, key: str, value: Any) -> tuple[str, Any, Any]:
    """The name in `table` that a dotted key begins with, its type or None, and the nested value."""
    if get_origin(table) is dict:  # by metric name, which is case-sensitive and may contain dots
        name, dot, field = key.rpartition(".")
        if dot and not isinstance(value, Mapping):
            key, value = name.strip('"'), {field: value}
        return key, get_args(table)[1], value
    if table is TargetConfig and normalize_name(key) not in table.model_fields:
        return key, float, value  # a metric name, which resolve_config checks
    head, dot, rest = key.partition(".")
    if (name := normalize_name(head)) not in table.model_fields:
        return name, None, value
    kind = _unwrap_annotation(table.model_fields[name].annotation)
    for part in reversed([rest] if _find_section(kind) else rest.split(".")) if dot else ():
        value = {part: value}
    return name, kind, value


def _get_default(table: Any, name: str) -> Any:
    field = table.model_fields.get(name) if _is_section(table) else None
    if not field or field.is_required():
        return None
    return to_jsonable_python(field.get_default(call_default_factory=True))


def _merge_values(base: Any, changes: Any) -> Any:
    """Dicts merge key by key, and any other value is replaced."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merge_values(base.get(key), value) for key, value in changes.items()}


def _merge_options(base: Any, changes: Mapping[str, Any]) -> Settings:
    """An option is replaced whole, even if it is a table."""
    result = dict(base) if isinstance(base, dict) else {}
    for name, value in changes.items():
        try:
            result[name] = convert_override(str(name), result.get(name), value)
        except ValueError as error:
            raise RingsparError(f"env.options: {error}") from None
    return result


def _coerce_value(value: Any, kind: Any, name: str) -> Any:
    origin, arguments = get_origin(kind), [*map(_unwrap_annotation, get_args(kind))]
    if origin is dict and isinstance(value, Mapping) and get_origin(arguments[1]) is tuple:
        return {key: _coerce_value(value[key], arguments[1], f"{name}.{key}") for key in value}
    if origin is tuple:
        if isinstance(value, str):
            value = re.split(r"\s*,\s*|\s+", value.strip(" []()").rstrip(","))
        items = value if isinstance(value, list) else [value]
        if arguments[-1] is not Ellipsis and len(items) == 1:
            items = items * len(arguments)  # one number sets both ends of a range
        return [_coerce_value(item, arguments[0], name) for item in items]
    if origin is Literal and isinstance(value, str):
        return value.strip().lower()
    if kind == int | str and not (isinstance(value, str) and value.isidentifier()):
        kind = int
    if kind in (int, float) and isinstance(value, str):
        with suppress(ValueError):
            value = float(value)  # exact for every count that a setting allows
    if kind in (int, float) and isinstance(value, bool | str):
        raise RingsparError(f"{name} should be a number, got {format_value(value)}")
    return int(value) if kind is int and isinstance(value, float) and value.is_integer() else value


def _describe_unknown_key(root: type[Config], table: Any, prefix: str, key: str, value: Any) -> str:
    name = format_value(prefix + key)
    if isinstance(value, Mapping) and (match := find_closest_name(key, table.model_fields)):
        return f"unknown table {name}; did you mean {prefix}{match}?"
    # A valid name in the wrong table is as common as a misspelled one.
    choices = {full.rpartition(".")[2]: full for full, _ in iterate_settings(root)}
    choices |= {short: prefix + short for short, _ in iterate_settings(table)}
    if match := find_closest_name(key.replace("-", "_"), choices):
        return f"unknown setting {name}; did you mean {choices[match]}?"
    owner = prefix.rstrip(".") or "this scenario"
    return f"unknown setting {name}; {owner} has {', '.join(table.model_fields)}"


def _convert_to_builtin(value: Any) -> Any:
    """Convert tuples and NumPy's scalars and arrays to numbers and lists, recursively."""
    if isinstance(value, Mapping):
        return {key: _convert_to_builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_convert_to_builtin, value))
    return value.tolist() if hasattr(value, "tolist") else value


def _find_section(kind: Any) -> Any:
    """The Section that `kind` is, or is a dict of; otherwise None."""
    section = get_args(kind)[1] if get_origin(kind) is dict else kind
    return section if _is_section(section) else None


def _unwrap_annotation(annotation: Any) -> Any:
    """The type without its constraints and its `| None`."""
    arguments = [argument for argument in get_args(annotation) if argument is not NoneType]
    origin = get_origin(annotation)
    if origin is Annotated or (origin in (Union, UnionType) and len(arguments) == 1):
        return _unwrap_annotation(arguments[0])
    return annotation


def _is_section(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Section)
