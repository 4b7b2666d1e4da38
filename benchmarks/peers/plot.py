"""Draws `make bench`: a bar for each side's median seconds, and a marker for each seed."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from benchmarks.peers.comparison import Comparison, get_median_seconds
from benchmarks.timed_runs import TimedRun

_RINGSPAR_COLOUR, _PEER_COLOUR, _MARKER_COLOUR = "#3d8fd1", "#e9a254", "#222222"
_BAR_HEIGHT = 0.38
_REACHED = {"marker": "o", "markersize": 3.5, "color": _MARKER_COLOUR, "linestyle": ""}
_MISSED = {"marker": "x", "markersize": 6, "color": "#c02020", "linestyle": ""}


def plot_comparisons(comparisons: Sequence[Comparison], path: Path) -> None:
    figure = Figure(figsize=(9, 1.3 + 0.7 * len(comparisons)), layout="constrained")
    axes = figure.subplots()
    for row, comparison in enumerate(comparisons):
        max_seconds = comparison.task.max_seconds
        _draw_bar(
            axes,
            row - _BAR_HEIGHT / 2,
            comparison.ringspar_runs,
            max_seconds,
            "ringspar",
            _RINGSPAR_COLOUR,
        )
        _draw_bar(
            axes,
            row + _BAR_HEIGHT / 2,
            comparison.peer_runs,
            max_seconds,
            comparison.peer_name,
            _PEER_COLOUR,
        )
    labels = [task.title + "\n(held out)" * task.is_held_out for task, _, _ in comparisons]
    axes.set_yticks(range(len(comparisons)), labels)
    axes.invert_yaxis()
    axes.margins(x=0.27, y=0.03)
    axes.set_xlabel("Seconds to quality: the whole command, on two cores")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", color="#e4e4e4")
    axes.set_axisbelow(True)
    handles = [
        Patch(color=_RINGSPAR_COLOUR, label="ringspar, median"),
        Patch(color=_PEER_COLOUR, label="best tuned peer, median"),
        Line2D([], [], label="one seed", **_REACHED),
        Line2D([], [], label="target not reached", **_MISSED),
    ]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def _draw_bar(
    axes: Axes, y: float, runs: Sequence[TimedRun], max_seconds: float, name: str, colour: str
) -> None:
    median = get_median_seconds(runs)
    axes.barh(y, min(median, max_seconds), height=_BAR_HEIGHT, color=colour)
    for run in runs:
        axes.plot(run.seconds, y, **(_REACHED if run.has_reached_target else _MISSED))
    label = f"{median:.1f}" if median <= max_seconds else f"over {max_seconds:g}"
    position = max(run.seconds for run in runs), y
    axes.annotate(
        f"{name}, {label} s", position, (7, 0), textcoords="offset points", va="center", size=9
    )
