"""Resolves a scenario's name and settings to a validated Config. It reads no user's file."""

import re
from typing import Any

from pydantic import ValidationError

from ringspar.config import coercion
from ringspar.config.coercion import Layer, Settings, flatten_settings, format_value, normalize_name
from ringspar.config.model import Config, TargetConfig
from ringspar.envs.faults import translate_errors
from ringspar.errors import RingsparError
from ringspar.scenarios.godot_scenario import GodotScenario, check_engine_settings
from ringspar.scenarios.gymnasium_scenario import GymnasiumScenario
from ringspar.scenarios.registry import get_scenario_type, normalize_scenario_name

# Stored weights and scores depend on these, and on the scenario's own sections.
_FIXED_ON_RESUME = ("scenario", "seed", "env", "agent", "sides", "recordings")
_FIXED_LEAGUE_SETTINGS = {"enabled", "main_side", "trained_sides", "symmetric", "opponents"}
_REQUIRED = ("seed", "device")  # unsetting one is an error
_DIRECTIONS = "to maximize or minimize"


def resolve_config(scenario: str, settings: Layer) -> Config:
    """The scenario's defaults, overridden by `settings`."""
    name = normalize_scenario_name(scenario)
    scenario_type, defaults = get_scenario_type(name), _load_defaults(name)
    values = merge_layers(name, defaults, settings)
    if normalize_scenario_name(str(other := values.pop("scenario", name))) != name:
        raise RingsparError(f"the settings name another scenario than {name}: {other}")
    # An unset table gets the model's defaults. An unset metric or threshold stays listed, so that
    # resolving the result again does not restore the scenario's default.
    values = {key: values[key] for key in values if values[key] is not None or key in _REQUIRED}
    metrics = dict.fromkeys(defaults.get("metrics", ())) | values.get("metrics", {})
    values["metrics"] = {metric: definition or {} for metric, definition in metrics.items()}
    values["target"] = _resolve_target(values.get("target", {}), values["metrics"])
    try:
        config = scenario_type.config_type.model_validate(values | {"scenario": name})
    except ValidationError as error:
        raise RingsparError(format_validation_error(error)) from None
    if scenario_type is GymnasiumScenario:
        # A name with a module or a namespace may be a PettingZoo game: only a worker can tell.
        if config.league.enabled and not {":", "/"} & set(name):
            raise RingsparError(f"league.enabled needs opponents; {name} has none")
        return config
    if scenario_type is GodotScenario:
        check_engine_settings(config)
        return config
    if config.sides:
        raise RingsparError(f"[sides] applies to a PettingZoo game, not to {name}")
    if (env := config.env).kwargs or env.options or env.wrappers or env.action_repeat > 1:
        names = "env.kwargs, env.options, env.wrappers and env.action_repeat"
        raise RingsparError(f"{names} apply to a Gymnasium id, not to {name}")
    return config


def merge_layers(scenario: str, base: Settings, *layers: Layer) -> Settings:
    config_type = get_scenario_type(scenario).config_type
    return coercion.apply_layers(config_type, _load_defaults(scenario), base, *layers)


def override_config(config: Config, *layers: Layer) -> Config:
    settings = merge_layers(config.scenario, config.model_dump(mode="json"), *layers)
    return resolve_config(config.scenario, settings)


def find_resume_conflicts(stored: Config, requested: Config) -> list[str]:
    """The differences that forbid resuming the run `stored` with the settings `requested`."""
    before, after = map(_get_fixed_settings, (stored, requested))
    # The other differences follow from a different scenario.
    keys = before | after if stored.scenario == requested.scenario else ["scenario"]
    return [
        f"{key} was {format_value(before.get(key))}, is {format_value(after.get(key))}"
        for key in keys
        if before.get(key, ...) != after.get(key, ...)
    ]


def format_validation_error(error: ValidationError) -> str:
    """The first error, as one line."""
    details = error.errors()[0]
    name = ".".join(part for part in details["loc"] if isinstance(part, str))
    if details["type"] == "value_error":
        cause = details["msg"].removeprefix("Value error, ")
        return f"{name}: {cause}" if name else cause
    if details["type"] == "missing":
        return f"{name} is incomplete: {format_value(details['input'])}"
    rule = re.sub(r"^\w+ (?=should)| after validation", "", details["msg"])
    separator = " " if rule.startswith("should") else ": "
    return f"{name}{separator}{rule}, got {format_value(details['input'])}"


def _load_defaults(scenario: str) -> Settings:
    scenario_type = get_scenario_type(scenario)
    with translate_errors(f"in get_defaults of {scenario}"):
        defaults = scenario_type.get_defaults(normalize_scenario_name(scenario))
        return coercion.apply_layers(scenario_type.config_type, {}, {}, defaults)


def _resolve_target(thresholds: Settings, metrics: Settings) -> Settings:
    built_in = TargetConfig.model_fields
    target: Settings = {name: None for name in metrics if normalize_name(name) not in built_in}
    names = [*built_in, *target]
    for key, threshold in thresholds.items():
        if (name := key if key in names else normalize_name(key)) not in names:
            match = coercion.find_closest_name(key, names)
            raise RingsparError(
                f"unknown setting {format_value(f'target.{key}')}; "
                + (f"did you mean target.{match}? " if match else "")
                + f"For a named metric, set metrics.{repr(key)[1:-1]:.64}.direction {_DIRECTIONS}"
            )
        target[name] = threshold
    for name in target.keys() - built_in:
        if target[name] is not None and not metrics[name].get("direction"):
            raise RingsparError(f"for target.{name}, set metrics.{name}.direction {_DIRECTIONS}")
    return target


def _get_fixed_settings(config: Config) -> Settings:
    names = *_FIXED_ON_RESUME, *config.list_scenario_sections()
    include: dict[str, Any] = {**dict.fromkeys(names, True), "league": _FIXED_LEAGUE_SETTINGS}
    return dict(flatten_settings(config.model_dump(mode="json", include=include)))
