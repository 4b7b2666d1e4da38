"""Trajectories from above (the paper's Fig. 5) and as altitude against range (Fig. 6)."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ringspar.core.arrays import Doubles
from ringspar.game.config import GameConfig
from ringspar.game.report.episode import KM, Episode, sample_ticks, to_km
from ringspar.report import style
from ringspar.report.style import Json, create_axis, create_figure, create_line, create_markers

type Outlines = list[tuple[Doubles, Doubles]]

DETECTED = "var(--detected)"
_ZONE_COLORS = (DETECTED, "var(--detected-fill)"), (style.GOOD, "var(--zone-fill)")
_MAX_POINTS = 300
_EVENT_MARKERS = {
    "release": ("releases", (style.TEXT, "star", 10)),
    "hit": ("is hit", (style.BAD, "x", 9)),
}


def compute_extent(episodes: list[Episode]) -> dict[str, float]:
    """The axis limits, in km, that contain all `episodes`."""
    game = episodes[0].game
    distance = max(game.release_range, *(episode.ranges.max() for episode in episodes))
    altitudes = (episode.positions[..., 1].max() for episode in episodes)
    altitude = max(1.5 * game.release_altitude, *altitudes)
    return {"range": round(1.04 * distance / KM, 3), "altitude": round(1.06 * altitude / KM, 3)}


def compute_zone_outlines(game: GameConfig) -> Outlines:
    """Range and altitude, in km, around the detection zone and the release zone."""
    top, floor, far = 2 * game.max_altitude, game.release_altitude, game.release_range
    ranges = np.linspace(0, game.detection_range, 60)
    horizon = np.minimum((ranges / game.horizon_factor) ** 2, top)  # Eq. 1
    detection = np.array([[*ranges, ranges[-1], 0], [*horizon, top, top]])
    release = np.array([[0, far, far, 0], [floor, floor, top, top]])
    return [(to_km(x), to_km(y, 3)) for x, y in (detection, release)]


def plot_top_view(episodes: list[Episode], extent: dict[str, float]) -> Json:
    game, angles = episodes[0].game, np.linspace(0, math.tau, 91)
    radii = game.detection_range, game.release_range
    zones = [(to_km(radius * np.sin(angles)), to_km(radius * np.cos(angles))) for radius in radii]
    north, _, east = to_km(np.concatenate([episode.ships[:, 0] for episode in episodes]).T)
    axis: Json = {"range": [-extent["range"], extent["range"]], "constrain": "domain"}
    axis |= {"ticklabelposition": "inside", "tickfont": {"size": 10, "color": style.MUTED}}
    traces = [
        *_plot_zones(zones, is_filled=False),  # a zone depends on the altitude
        _plot_ships(east, north, 6 if game.fleet else 11),
        *_plot_trajectories(episodes, lambda episode: episode.positions[..., [2, 0]]),
    ]
    return create_figure(traces, axis, axis | {"scaleanchor": "x"})


def plot_side_view(episodes: list[Episode], extent: dict[str, float]) -> Json:
    def project(episode: Episode) -> Doubles:
        return np.dstack([episode.ranges, episode.positions[..., 1]])

    zones = _plot_zones(compute_zone_outlines(episodes[0].game), is_filled=True)
    return create_figure(
        [*zones, _plot_ships([0], [0], 11), *_plot_trajectories(episodes, project)],
        create_axis("range from the ship, km", range=[0, extent["range"]]),
        create_axis("altitude, km", range=[0, extent["altitude"]]),
    )


def _plot_zones(zones: Outlines, *, is_filled: bool) -> Iterator[Json]:
    for outline, (edge, fill) in zip(zones, _ZONE_COLORS, strict=True):
        line = create_line(*outline, edge, 1, hoverinfo="skip")
        yield line | {"fill": "toself", "fillcolor": fill} if is_filled else line


def _plot_ships(x: object, y: object, size: int) -> Json:
    return create_markers(x, y, "ship", style.TEXT, "diamond", size, cliponaxis=False)


def _plot_trajectories(
    episodes: list[Episode], project: Callable[[Episode], Doubles]
) -> list[Json]:
    """`project` returns [aircraft, tick, (x, y)] in metres."""
    lines, markers = [], []
    for episode in episodes:
        color = style.GOOD if episode.is_win else style.BAD
        samples = sample_ticks(episode.last_tick, _MAX_POINTS)
        for index, points in enumerate(project(episode)):
            x, y = to_km(points[:, 0]), to_km(points[:, 1], 3)
            name = f"episode {episode.number}, aircraft {index + 1}"
            line = create_line(x[samples], y[samples], color, 1.5, opacity=0.85)
            lines.append(line | style.format_hover(f"{name}<br>{episode.label}"))
            markers.append(create_markers(x[:1], y[:1], f"{name} starts", color, "circle", 5))
            for kind, (label, marker) in _EVENT_MARKERS.items():
                if ticks := episode.find_ticks(kind, aircraft=index):
                    markers.append(create_markers(x[ticks], y[ticks], f"{name} {label}", *marker))
    return lines + markers
