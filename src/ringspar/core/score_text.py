"""Text that accompanies every display of a score."""

from collections.abc import Mapping, Sequence
from typing import Any

_MEASURE_TITLES = {"env_steps": "Steps", "train_seconds": "Training seconds"}


def get_score_caveats(score: Mapping[str, Any]) -> list[str]:
    total, caveats = score["episodes"], []
    if count := score.get("faulted_episodes"):
        caveats.append(
            f"{count:,} of {total:,} episodes were aborted by simulator faults, and count as"
            " failures with the worst return"
        )
    if count := score.get("cut_episodes"):
        caveats.append(
            f"{count:,} of {total:,} episodes were truncated by the default time limit, so their"
            " returns are incomplete: set env.max_episode_steps"
        )
    return caveats


def format_metric_name(name: str) -> str:
    """A side's name is left as the user must type it."""
    return name if name.startswith("return/") else name.replace("_", " ")


def format_title(name: str) -> str:
    text = format_metric_name(name)
    return text[:1].upper() + text[1:]


def format_players(players: Mapping[str, Sequence[str]]) -> str:
    """Who played each side, as in Evaluation.against."""
    return "; ".join(f"{', '.join(labels)} (as {side})" for side, labels in players.items())


def format_metric_threshold(name: str, threshold: float, direction: str | None) -> str:
    return f"{format_metric_name(name)} {'<=' if direction == 'minimize' else '>='} {threshold:g}"


def format_percent(fraction: float) -> str:
    return f"{fraction:.1%}".replace(".0%", "%")


def format_number(value: float, digits: int = 4) -> str:
    """At least `digits` significant digits, and no exponent unless the magnitude is extreme."""
    is_whole = 10**digits - 0.5 <= abs(value) < 1e15
    return f"{value:,.0f}" if is_whole else f"{value + 0.0:,.{digits}g}"


def format_measure_name(name: str) -> str:
    """A measure is a run's final value of a column of curve.csv."""
    return _MEASURE_TITLES.get(name) or format_title(name.removeprefix("metrics."))


def format_measure(name: str, value: float) -> str:
    return f"{value:.1%}" if name == "success_rate" else format_number(value)
