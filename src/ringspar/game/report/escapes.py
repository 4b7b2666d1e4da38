"""Exposure ratios beside those of the paper's Table 1."""

from itertools import zip_longest

import numpy as np

from ringspar.game.report.episode import Escape
from ringspar.game.report.rollouts import GameInput, record_episodes
from ringspar.report import style
from ringspar.report.style import Json

_SECONDS = 80, 59, 111, 83, 72, 64, 130, 112, 118, 64, 64, 120, 78, 52
_LIFE_CYCLES = (
    *(102.088, 96.768, 112.527, 93.680, 97.691, 84.712, 130.733),
    *(125.976, 126.645, 84.712, 90.887, 130.234, 109.098, 91.601),
)
PAPER_ESCAPES = list(map(Escape, _SECONDS, _LIFE_CYCLES, strict=True))


def compare_escapes(data: GameInput) -> Json:
    column = data.episodes.get_metric("exposure_ratio")
    if not len(rows := np.flatnonzero(column >= 0)):
        return {}
    ratios = column[rows], np.array([escape.ratio for escape in PAPER_ESCAPES])
    episodes = record_episodes(data, data.policy, rows[: len(PAPER_ESCAPES)].tolist())
    traces = [
        {"type": "box", "name": name, "x": values.round(4), "hoveron": "points"}
        | {"boxpoints": "all", "pointpos": 0, "jitter": 0.7, "fillcolor": style.TRANSPARENT}
        | {"marker": {"color": color, "size": size, "opacity": opacity}, "line": {"width": 1}}
        | style.format_hover("%{x:.3f}")
        for name, values, color, size, opacity in (
            ("the paper", ratios[1], style.MUTED, 7, 0.8),
            ("this run", ratios[0], style.SERIES[0], 4, 0.4),
        )
    ]
    statistics = ("Best", np.min), ("Median", np.median), ("Worst", np.max)
    return {
        "count": len(rows),
        "rows": list(zip_longest((episode.find_escape() for episode in episodes), PAPER_ESCAPES)),
        "summary": {name: list(map(statistic, ratios)) for name, statistic in statistics},
        "figure": style.create_figure(
            traces, style.create_axis("exposure ratio (lower is better)"), {"showgrid": False}
        ),
    }
