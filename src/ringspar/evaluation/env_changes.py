"""Warns of settings with which a policy would silently be scored on another task."""

from collections.abc import Iterator
from typing import Any

from ringspar.config.coercion import find_closest_name, format_value
from ringspar.config.model import Config
from ringspar.config.options import get_choices
from ringspar.policy.inference import Policy


def describe_env_changes(policy: Policy, config: Config) -> Iterator[str]:
    """No environment declares its options, so a misspelled name or choice is not an error."""
    if not policy.provenance or not isinstance(env := policy.provenance.settings.get("env"), dict):
        return
    trained_wrappers = policy.provenance.wrapper_names
    if (wrappers := [wrapper.name for wrapper in config.env.wrappers]) != trained_wrappers:
        yield f"the policy was trained with env.wrappers = {trained_wrappers}, not {wrappers}"
    trained: Any = env.get("options")
    for name, option in config.env.options.items() if isinstance(trained, dict) else ():
        if name not in trained:
            if match := find_closest_name(name, trained):
                yield f"training did not set env.options.{name}; did you mean env.options.{match}?"
            continue
        known = trained[name].get("choice") if isinstance(trained[name], dict) else [trained[name]]
        for choice in get_choices(option):
            if isinstance(choice, str) and isinstance(known, list) and choice not in known:
                expected = ", ".join(map(str, known))[:100]
                yield f"training set env.options.{name} to {expected}, never {format_value(choice)}"
