"""The text and commands of the failure analysis."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ringspar.config.options import format_choice
from ringspar.core.score_text import format_number, format_percent, format_title
from ringspar.evaluation.analysis.failures import FailureAnalysis, WeakestRegion
from ringspar.evaluation.analysis.worst_episodes import WorstEpisode
from ringspar.evaluation.constraints import Constraint, format_constraint, list_choice_labels
from ringspar.report.failure_figures import ProfileGroup, list_profile_groups, plot_region_map
from ringspar.report.style import Json
from ringspar.status import ScoreStatus


@dataclass(frozen=True)
class FailureView:
    """What failures.html and weakest_region.html display."""

    analysis: FailureAnalysis
    run_arguments: Sequence[str]  # that name the run in a command
    has_renderer: bool
    has_replays: bool  # whether the scenario supports `evaluate --replays`
    hidden_metrics: set[str]

    @property
    def measure_title(self) -> str:
        return format_title(self.analysis.measure)

    def format_score(self, score: ScoreStatus) -> str:
        return self._format_value(getattr(score, self.analysis.measure))

    def format_interval(self, score: ScoreStatus) -> str:
        is_rate = self.analysis.measure == "success_rate"
        interval = score.success_interval if is_rate else score.return_interval
        return " to ".join(map(self._format_value, interval or ()))

    def describe_region(self, region: WeakestRegion) -> str:
        return " and ".join(map(self._describe_constraint, region.constraints))

    def format_region_command(self, region: WeakestRegion) -> str:
        texts = (format_constraint(item, self.analysis.space) for item in region.constraints)
        flags = [argument for text in texts for argument in ("--where", text)]
        counts = "--seed", str(region.seed), "--episodes", str(region.score.episodes)
        return self._format_command("evaluate", *flags, *counts)

    def format_replay_command(self, episode: WorstEpisode) -> str:
        seed = "--seed", str(episode.seed)
        if self.has_renderer:
            return self._format_command("watch", *seed, "--video", f"episode-{episode.seed}.webm")
        replays = ("--replays", f"episode-{episode.seed}.jsonl") if self.has_replays else ()
        return self._format_command("evaluate", *seed, "--episodes", "1", *replays)

    def describe_conditions(self, episode: WorstEpisode) -> Iterator[str]:
        """Those that vary, in order of effect."""
        for dimension in self.analysis.dimensions:
            value = episode.initial_conditions[dimension.name]
            is_continuous = dimension.is_ordered and isinstance(value, float)
            text = format_number(float(value)) if is_continuous else format_choice(value)
            yield f"{dimension.name} = {text}"

    def list_profile_groups(self) -> list[ProfileGroup]:
        return list_profile_groups(self.analysis, self.hidden_metrics)

    def plot_region_map(self) -> Json | None:
        return plot_region_map(self.analysis)

    def _format_value(self, value: float) -> str:
        is_rate = self.analysis.measure == "success_rate"
        return format_percent(value) if is_rate else format_number(value)

    def _describe_constraint(self, constraint: Constraint) -> str:
        space = self.analysis.space
        if (name := space.names[constraint.column]) in space.choices:
            return f"{name} is {list_choice_labels(space, name)[int(constraint.low)]}"
        bounds = (format_number(bound, 12) for bound in dict.fromkeys(constraint[1:]))
        return f"{name} is {' to '.join(bounds)}"

    def _format_command(self, command: str, *flags: str) -> str:
        return shlex.join(["ringspar", command, *self.run_arguments, *flags])
