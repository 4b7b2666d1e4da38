"""Compares each entry with the first in one measure."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from ringspar.core.intervals import Interval
from ringspar.core.score_text import format_measure, format_measure_name
from ringspar.errors import RingsparError
from ringspar.report.comparison import significance
from ringspar.report.comparison.comparability import find_differing_settings, find_obstacles
from ringspar.report.comparison.entries import WARM_START_KEY, Entry
from ringspar.runs.curve import METRIC_COLUMN_PREFIX
from ringspar.runs.seed_summary import COST_MEASURES, MEAN_RETURN, SUCCESS_RATE

type Verdict = Literal["higher", "lower", "within noise", "too few seeds", "untested"]


@dataclass(frozen=True, kw_only=True)
class Difference:
    candidate: str
    baseline: str
    verdict: Verdict = "untested"  # a score is missing, or the scenarios differ
    exceeds_noise: bool | None = None  # None if the seeds cannot show it
    is_comparable: bool
    obstacles: tuple[str, ...]  # why it is not comparable
    difference: float | None = None  # the candidate's mean minus the baseline's
    interval: Interval | None = None  # 95%, not corrected
    p_value: float | None = None
    adjusted_p_value: float | None = None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    entries: Sequence[Entry]
    measure: str
    differences: list[Difference]
    differing_settings: dict[str, list[str]]
    required_seeds: int  # in each group, for a significant difference to be possible
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        entries = [
            asdict(entry.summary) | {"label": entry.label, "scenario": entry.config.scenario}
            for entry in self.entries
        ]
        return vars(self) | {"entries": entries, "differences": [*map(asdict, self.differences)]}

    def format_difference(self, item: Difference) -> str:
        """The verdict as a sentence."""
        name = format_measure_name(self.measure).lower()
        if item.difference is None:
            return f"No test: {'; '.join(item.obstacles) or f'one of them has no {name} yet'}."
        text = f"Difference in {name}: {self._format_signed(item.difference)}"
        if item.interval:
            text += f" (95% interval {' to '.join(map(self._format_signed, item.interval))})"
        if item.verdict == "too few seeds":
            text += (
                ". Too few seeds to tell it from training noise: train each with"
                f" --seeds {self.required_seeds} or more."
            )
        elif item.exceeds_noise:
            text += f". It exceeds the noise across seeds (p = {item.adjusted_p_value:.2g})."
        else:
            text += (
                f". It is within the noise across seeds (p = {item.adjusted_p_value:.2g}),"
                " which does not show that they are equal."
            )
        return f"Not comparable: {'; '.join(item.obstacles)}. {text}" if item.obstacles else text

    def _format_signed(self, value: float) -> str:
        return ("+" if value > 0 else "") + format_measure(self.measure, value)


def compare_entries(entries: Sequence[Entry], measure: str = MEAN_RETURN) -> Comparison:
    """Only one measure is tested, because each further test would weaken the others."""
    measure = _resolve_measure(entries, measure)
    baseline, *candidates = entries
    differences = [_measure_difference(baseline, entry, measure) for entry in candidates]
    tested = {index: item.p_value for index, item in enumerate(differences) if item.p_value}
    level = significance.SIGNIFICANCE_LEVEL
    for index, p_value in zip(
        tested, significance.adjust_p_values([*tested.values()]), strict=True
    ):
        item = replace(differences[index], adjusted_p_value=p_value)
        counts = (len(e.summary.measures[measure].values) for e in (baseline, candidates[index]))
        if p_value <= level:
            verdict: Verdict = "higher" if (item.difference or 0) > 0 else "lower"
            item = replace(item, verdict=verdict, exceeds_noise=True)
        elif significance.compute_min_p_value(*counts) * len(tested) <= level:
            item = replace(item, verdict="within noise", exceeds_noise=False)
        differences[index] = item
    settings = find_differing_settings(entries)
    return Comparison(
        entries=entries,
        measure=measure,
        differences=differences,
        differing_settings=settings,
        required_seeds=significance.count_required_seeds(max(len(candidates), 1)),
        warnings=list(_list_warnings(entries, measure, list(settings))),
    )


def list_measures(entries: Sequence[Entry]) -> list[str]:
    """Those that any entry has, in display order."""
    names = {name for entry in entries for name in entry.summary.measures}
    metrics = sorted(name for name in names if name.startswith(METRIC_COLUMN_PREFIX))
    return [name for name in (MEAN_RETURN, SUCCESS_RATE, *metrics, *COST_MEASURES) if name in names]


def _resolve_measure(entries: Sequence[Entry], requested: str) -> str:
    names = list_measures(entries) or [MEAN_RETURN]
    for name in (requested, METRIC_COLUMN_PREFIX + requested):
        if name in names:
            return name
    raise RingsparError(f"--metric must be one of {', '.join(names)}, got {requested!r}")


def _measure_difference(baseline: Entry, candidate: Entry, measure: str) -> Difference:
    obstacles = tuple(find_obstacles(baseline, candidate, measure))
    item = Difference(
        candidate=candidate.label,
        baseline=baseline.label,
        is_comparable=not obstacles,
        obstacles=obstacles,
    )
    first, second = (entry.summary.measures.get(measure) for entry in (baseline, candidate))
    if not (first and second) or baseline.config.scenario != candidate.config.scenario:
        return item
    item = replace(item, verdict="too few seeds", difference=second.mean - first.mean)
    if not (first.interval and second.interval):
        return item
    test = significance.compute_difference_test(first.values, second.values)
    return replace(item, interval=test.interval, p_value=test.p_value)


def _list_warnings(entries: Sequence[Entry], measure: str, keys: Sequence[str]) -> Iterator[str]:
    for entry in entries:
        yield from (f"{entry.label}: {warning}" for warning in entry.warnings)
        if mixed := [key for key, values in entry.settings.items() if len(values) > 1]:
            yield f"{entry.label}: its runs differ in {', '.join(mixed)}, as well as in their seed"
        if WARM_START_KEY in entry.settings:
            yield (
                f"{entry.label}: it started from another run's weights, whose training is in"
                " neither its steps nor its variation across seeds"
            )
    if len(entries) < 2:
        return
    if limits := [key for key in keys if key.startswith(("budget.", "target."))]:
        yield f"the runs had different limits ({', '.join(limits)}), so compare their curves too"
    runs = [run for entry in entries for run in entry.summary.runs if run.is_counted]
    reached_count = sum(run.end_reason == "target" for run in runs)
    if reached_count and measure not in COST_MEASURES:
        yield (
            f"{reached_count} of {len(runs)} runs ended at a target, which caps their scores;"
            " --metric env_steps compares how soon they ended"
        )
    elif 0 < reached_count < len(runs):
        yield (
            f"{len(runs) - reached_count} of {len(runs)} runs did not reach a target, so their"
            f" {measure} is only a lower bound on what they need"
        )
