"""Rewrites the table of settings in docs/configuration.md from the model and the presets."""

import json
from pathlib import Path
from typing import Any

from ringspar.config.coercion import iterate_settings
from ringspar.core.metrics import MetricDefinition
from ringspar.game.config import GameRunConfig
from ringspar.scenarios.resolution import resolve_config

PAGE_PATH = Path(__file__).parents[1] / "docs/configuration.md"
MARKER = "<!-- `make settings-table` writes everything below this line. -->\n"


def render_page() -> str:
    presets = {name: resolve_config(name, {}) for name in ("fleet", "pair", "solo")}
    # Tables that are unset by default show the defaults that apply once they are set.
    game = resolve_config("solo", {"game": {"fleet": {}, "doctrine": {}}}).game
    defaults = GameRunConfig(scenario="any", game=game)
    lines, heading = [], None
    names = [name for name, _ in iterate_settings(GameRunConfig)]
    for name in sorted(names, key=lambda name: "." in name):  # the top level is one table
        if name == "metrics":
            continue
        *tables, key = name.split(".")
        if tables != heading:
            heading = tables
            title = f"`[{'.'.join(tables)}]`" if tables else "Top level"
            lines += ["", f"### {title}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        default = _format_value(_get_nested_value(defaults, [*tables, key]))
        cell = [default if name != "scenario" else "required"]
        for preset, config in presets.items():
            value = (
                _format_value(_get_nested_value(config, [*tables, key]))
                if _get_nested_value(config, tables)
                else default
            )
            if value != default and name != "scenario":
                cell.append(f"{preset}: {value}")
        description = type(_get_nested_value(defaults, tables)).model_fields[key].description
        lines.append(f"| `{name}` | {'; '.join(cell)} | {description} |")
    lines += ["", "### `[metrics.NAME]`", "", "| Key | Default | Meaning |", "|---|---|---|"]
    for key, field in MetricDefinition.model_fields.items():
        lines.append(
            f"| `metrics.NAME.{key}` | {_format_value(field.default)} | {field.description} |"
        )
    introduction = PAGE_PATH.read_text().partition(MARKER)[0]
    return introduction + MARKER + "\n".join(lines) + "\n"


def _get_nested_value(value: Any, path: list[str]) -> Any:
    for name in path:
        value = getattr(value, name)
    return value


def _format_value(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_format_value, value))}]"
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "none" if value is None else json.dumps(value)


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page())
