"""Reads a user's settings from a scenario file and from KEY=VALUE assignments."""

import json
import os
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ringspar.config.coercion import Layer, Settings, format_value, normalize_name
from ringspar.config.migration import drop_unused_game_settings
from ringspar.config.model import Config
from ringspar.core.limits import MAX_SCENARIO_BYTES
from ringspar.errors import RingsparError
from ringspar.scenarios.registry import list_scenario_names
from ringspar.scenarios.resolution import merge_layers, resolve_config

FORMAT = 1
_LITERALS = {"true": True, "false": False, "none": None, "null": None}


def load_config(scenario: str | os.PathLike[str], *layers: Layer) -> Config:
    """Resolve a scenario's name, a Gymnasium id or a scenario file, with `layers` applied."""
    return resolve_config(*gather_settings(scenario, *layers))


def gather_settings(scenario: str | os.PathLike[str], *layers: Layer) -> tuple[str, Settings]:
    """The scenario's name, and only those settings that the user gave."""
    name = os.fspath(scenario)
    name, settings = read_scenario_file(Path(name)) if _is_file_name(name) else (name, {})
    return name, merge_layers(name, settings, *layers)


def read_scenario_file(path: Path) -> tuple[str, Settings]:
    """The scenario that a TOML file, or a run's config.json, builds on, and its settings."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SCENARIO_BYTES + 1)
        if data.startswith((b"\x7fELF", b"#!/")) and path.suffix.lower() != ".toml":
            raise RingsparError(f"it is a program; if it is a game, write godot:{path}")
        if len(data) > MAX_SCENARIO_BYTES:
            raise RingsparError(f"a scenario file must be at most {MAX_SCENARIO_BYTES:,} bytes")
        parse = json.loads if path.suffix.lower() == ".json" else tomllib.loads
        return _parse_document(parse(data.decode("utf-8-sig")))
    except OSError as error:
        raise RingsparError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise RingsparError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise RingsparError(f"cannot parse {path}: {error}") from None
    except RingsparError as error:
        raise RingsparError(f"{path}: {error}") from None


def format_scenario_file(config: Config) -> str:
    """Every setting, as JSON because TOML has no null."""
    return json.dumps({"format": FORMAT} | config.model_dump(mode="json"), indent=2) + "\n"


def parse_assignments(assignments: Iterable[str]) -> Layer:
    """Parse KEY=VALUE strings. A value that is not valid TOML is a string."""
    pairs = []
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise RingsparError(f"--set takes KEY=VALUE, got {format_value(assignment)}")
        pairs.append((key.strip(), parse_value(text.strip())))
    return pairs


def parse_value(text: str) -> Any:
    if text.lower() in _LITERALS:
        return _LITERALS[text.lower()]
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except ValueError, RecursionError:
        return text


def _is_file_name(name: str) -> bool:
    # os.path, because Path raises on a name that is too long to be a file's.
    is_file = os.path.exists(name) and not os.path.isdir(name)  # noqa: PTH110, PTH112
    has_suffix = name.lower().endswith((".toml", ".json"))
    return (is_file or has_suffix) and name.lower() not in list_scenario_names()


def _parse_document(document: Any) -> tuple[str, Settings]:
    if not isinstance(document, dict):
        raise RingsparError(f"expected a table of settings, got {format_value(document)}")
    if (version := document.pop("format", FORMAT)) != FORMAT:
        raise RingsparError(f"expected format {FORMAT}, got format {format_value(version)}")
    key = next((key for key in document if normalize_name(key) == "scenario"), None)
    if not isinstance(scenario := document.pop(key, None), str):
        raise RingsparError('expected a line such as scenario = "Pendulum-v1" above any table')
    return scenario, merge_layers(scenario, {}, drop_unused_game_settings(document))
