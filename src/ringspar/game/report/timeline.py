"""Each aircraft's range, detections and events over time (the paper's Fig. 7)."""

from collections.abc import Iterator

from ringspar.game.report.episode import KM, Episode, sample_ticks, to_km
from ringspar.game.report.flights import DETECTED
from ringspar.report import style
from ringspar.report.style import Json, create_axis, create_markers, format_hover

_MAX_POINTS = 400
_TICKS_BEFORE_DETECTION = 20
_EVENT_MARKERS = {  # label, color, symbol and offset in the aircraft's row
    "launch": ("interceptor launched at it", style.BAD, "triangle-down", -0.27),
    "release": ("releases its weapon", style.TEXT, "star", 0),
    "decoy": ("spends a decoy", style.SERIES[2], "circle", 0.27),
    "hit": ("is hit", style.BAD, "x", 0),
}


def plot_timeline(episode: Episode) -> Json:
    team = range(len(episode.positions))
    names = [f"aircraft {index + 1}" for index in team]
    detections = [(index, *pair) for index in team for pair in episode.find_detections(index)]
    first = max(min((start for _, start, _ in detections), default=0) - _TICKS_BEFORE_DETECTION, 0)
    ticks = [first + tick for tick in sample_ticks(episode.last_tick - first, _MAX_POINTS)]
    lines = [
        style.create_line(ticks, to_km(episode.ranges[index, ticks]), style.get_series_color(index))
        | {"name": name, **format_hover(f"{name}: %{{y:.1f}} km at %{{x}} s")}
        for index, name in enumerate(names)
    ]
    bars = {"type": "bar", "orientation": "h", "yaxis": "y2", "width": 0.32, "name": "detected"} | {
        "y": [index for index, *_ in detections],
        "base": [start for _, start, _ in detections],
        "x": [stop - start for _, start, stop in detections],
        "hovertext": [f"detected from {start} s to {stop - 1} s" for _, start, stop in detections],
        "hoverinfo": "text",
        "marker": {"color": DETECTED},
    }
    split = min(0.19 * len(team), 0.6)
    rows = create_axis(tickvals=list(team), ticktext=names, range=[len(team) - 0.5, -0.6])
    return style.create_figure(
        [*lines, bars, *_plot_events(episode)],
        create_axis("seconds", anchor="y2", range=[first, episode.last_tick + 3]),
        create_axis("range from the ship, km", domain=[split + 0.04, 1]),
        yaxis2=rows | {"domain": [0, split], "fixedrange": True},
        shapes=[style.create_threshold_line(episode.game.release_range / KM, "release range")],
        showlegend=True,
    )


def _plot_events(episode: Episode) -> Iterator[Json]:
    for kind, (label, color, symbol, offset) in _EVENT_MARKERS.items():
        if events := [event for event in episode.replay["events"] if event["kind"] == kind]:
            x, y = zip(*((event["t"], event["aircraft"] + offset) for event in events), strict=True)
            hover, size = f"{label} at %{{x}} s", 8 if offset else 14
            yield create_markers(x, y, hover, color, symbol, size, yaxis="y2", name=label)
