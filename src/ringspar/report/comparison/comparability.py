"""The settings in which entries differ, and those that make their scores incomparable."""

from collections.abc import Iterator, Sequence

from ringspar.config.redaction import redact_secrets
from ringspar.report.comparison.entries import PROVENANCE_KEYS, SOURCE_KEY, Entry
from ringspar.runs.curve import METRIC_COLUMN_PREFIX
from ringspar.status import has_self_play

_OPPONENT_KEYS = ("league.enabled", "league.main_side", "league.opponents", "league.trained_sides")
# The other settings of `env` change what an episode is.
_NEUTRAL_ENV_KEYS = ("env.action_repeat", "env.native_vector", "env.step_timeout_seconds")
_MAX_VALUE_LENGTH = 200


def find_differing_settings(entries: Sequence[Entry]) -> dict[str, list[str]]:
    """Each entry's value as text, by key. The runs of one group may differ too."""

    def format_values(entry: Entry, key: str) -> str:
        values = entry.settings.get(key, [None])
        text = " / ".join("unset" if value is None else repr(value) for value in values)
        for other in entries:
            text = redact_secrets(text, other.config)
        return text[:_MAX_VALUE_LENGTH]

    return {key: [format_values(entry, key) for entry in entries] for key in _list_keys(entries)}


def find_obstacles(baseline: Entry, candidate: Entry, measure: str) -> Iterator[str]:
    """Reasons why a difference in `measure` may not be a difference between the agents."""
    if baseline.config.scenario != candidate.config.scenario:
        yield "the scenarios differ"
        return
    keys, sections = _list_keys([baseline, candidate]), baseline.config.list_scenario_sections()
    if names := [
        key
        for key in keys
        if key.partition(".")[0] in ("env", "sides", *sections) and key not in _NEUTRAL_ENV_KEYS
    ]:
        yield f"the task or its reward may differ ({', '.join(names)})"
    if SOURCE_KEY in keys:
        yield "the environment's code differs, which may have changed the task or its reward"
    if names := [key for key in keys if key in _OPPONENT_KEYS]:
        yield f"the opponents or the scored side differ ({', '.join(names)})"
    if any(
        has_self_play(run.scored_against)
        for entry in (baseline, candidate)
        for run in entry.summary.runs
    ):
        yield (
            "a self-play score is against the run's own policy; if the sides compete, use"
            " `ringspar evaluate --against`"
        )
    if measure.startswith(METRIC_COLUMN_PREFIX):
        name = measure.removeprefix(METRIC_COLUMN_PREFIX)
        definitions = (entry.config.metrics.get(name) for entry in (baseline, candidate))
        if len({item.aggregate if item else "mean" for item in definitions}) > 1:
            yield f"{measure}.aggregate differs"


def _list_keys(entries: Sequence[Entry]) -> list[str]:
    """An absent setting is unset, but absent provenance is unknown and so is no difference."""
    differing = []
    for key in sorted({key for entry in entries for key in entry.settings}):
        default = [] if key.partition(".")[0] in PROVENANCE_KEYS else [None]
        first, *others = (value for entry in entries for value in entry.settings.get(key, default))
        if any(value != first for value in others):
            differing.append(key)
    return differing
