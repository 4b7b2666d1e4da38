"""The text of the page's header: the run's state, the target's checks and the named metrics."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ringspar.config.model import Config
from ringspar.core.metrics import MetricDefinition
from ringspar.core.score_text import format_metric_name, format_number, format_percent, format_title
from ringspar.runs.state import State
from ringspar.status import TOP_LEVEL_METRIC, CurvePoint, Evaluation, ScoreStatus

type Badge = tuple[str, str]  # text and CSS class

_STATE_BADGES = {
    "target": ("Reached its target", "good"),
    "max_seconds": ("Ended at its time budget", ""),
    "max_steps": ("Ended at its step budget", ""),
    "stopped": ("Stopped early", "warn"),
    "failed": ("Failed", "bad"),
    "killed": ("Interrupted: the same train command resumes it", "warn"),
    "detached": ("Downloaded before it finished", "warn"),
    "queued": ("Queued", ""),
}


def get_state_badge(state: State) -> Badge:
    key = state["end_reason"] if state["state"] == "finished" else state["state"]
    return _STATE_BADGES.get(key, ("Still training", ""))


def check_target(config: Config, score: Evaluation) -> Iterator[Badge]:
    for name, threshold in config.target.model_dump(exclude_none=True).items():
        if name in config.target.metric_thresholds:
            value, definition = score.metrics.get(name), config.metrics[name]
        else:
            value, definition = getattr(score, name), MetricDefinition()
        bound = "at most" if definition.direction == "minimize" else "at least"
        number = f"{100 * threshold:g}%" if name == "success_rate" else format_number(threshold, 6)
        text = f"{format_metric_name(name)} of {bound} {number}"
        if value is None or definition.compute_margin(value, threshold) < 0 or score.cut_episodes:
            yield f"Not met: {text}", "bad"
        else:
            yield f"Met: {text}", "good"


def describe_metrics(
    score: Mapping[str, Any], config: Config, hidden_metrics: set[str]
) -> Iterator[tuple[str, str, str]]:
    """The title, value and note of each tile."""
    values, total = score.get("metrics", {}), score["episodes"]
    if score.get(TOP_LEVEL_METRIC) is not None:  # a status of format 1 has no `metrics`
        values = {TOP_LEVEL_METRIC: score[TOP_LEVEL_METRIC]} | values
    for name in sort_metric_names({*values, *config.metrics} - hidden_metrics, config):
        if name not in values:
            yield format_title(name), "none", "no episode reported it"
            continue
        note = config.metrics.get(name, MetricDefinition()).aggregate
        count = score.get("metric_episodes", {}).get(name, total)
        coverage = f" over {count:,} of {total:,} episodes" if count < total else ""
        notes = filter(None, (note + coverage, format_direction(name, config)))
        yield format_title(name), format_number(values[name]), "; ".join(notes)


def describe_baseline(score: ScoreStatus) -> tuple[str, str, str]:
    """The title, value and note of the random policy's tile."""
    mean, note = format_number(score.mean_return), f"{score.episodes:,} episodes"
    if score.faulted_episodes:
        note += f", {score.faulted_episodes:,} faulted"
    if score.success_rate is None:
        return "Random policy", mean, f"mean return; {note}"
    return "Random policy", format_percent(score.success_rate), f"success, return {mean}; {note}"


def describe_episode_counts(curve: Sequence[CurvePoint]) -> str:
    counts = sorted(point.score.episodes for point in curve)
    return (
        " to ".join(f"{count:,}" for count in dict.fromkeys(counts[:1] + counts[-1:])) + " episodes"
    )


def sort_metric_names(names: Iterable[str], config: Config) -> list[str]:
    """Those with a target first, then those with a definition."""
    targeted, defined = config.target.metric_thresholds, config.metrics
    return sorted(names, key=lambda name: (name not in targeted, name not in defined, name))


def format_direction(name: str, config: Config) -> str:
    direction = config.metrics.get(name, MetricDefinition()).direction
    return {"minimize": "lower is better", "maximize": "higher is better", None: ""}[direction]
