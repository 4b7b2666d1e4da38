"""The shared theme, and constructors of Plotly's JSON."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np

type Json = dict[str, Any]

# page.css defines each color for the light and the dark scheme, and figures.js resolves them.
TEXT, MUTED, GOOD, BAD = "var(--text)", "var(--muted)", "var(--good)", "var(--bad)"
SERIES = tuple(f"var(--series-{index})" for index in range(8))
HEATMAP_BLUE, HEATMAP_RED = "#2a62e6", "#e0301f"  # visible on a heatmap and on either background
TRANSPARENT = "rgba(0,0,0,0)"
_AXIS = {
    "gridcolor": "var(--grid)",
    "ticks": "",
    "zeroline": False,
    "automargin": True,
    "ticklabelstandoff": 4,
    "autotickangles": [0, 90],  # a slanted label appears to belong to the next tick
    "exponentformat": "SI",
    "minexponent": 6,
    "separatethousands": True,
    "title": {"standoff": 8, "font": {"size": 12}},
}
THEME = {
    "font": {"size": 12, "color": MUTED},
    "margin": {"l": 8, "r": 12, "t": 8, "b": 8},
    "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
    "colorway": SERIES,
    "paper_bgcolor": TRANSPARENT,
    "plot_bgcolor": TRANSPARENT,
    "hoverlabel": {"bgcolor": "var(--surface)", "bordercolor": MUTED, "font": {"color": TEXT}},
    "xaxis": _AXIS,
    "yaxis": _AXIS,
}


def create_figure(traces: list[Json], x: Json, y: Json, **layout: Any) -> Json:
    return {"data": traces, "layout": {"xaxis": x, "yaxis": y, "showlegend": False} | layout}


def create_axis(title: str = "", **options: Any) -> Json:
    return {"title": {"text": escape_label(title)}} | options


def create_line(x: Any, y: Any, color: str, width: float = 2, **options: Any) -> Json:
    return {"mode": "lines", "x": x, "y": y, "line": {"color": color, "width": width}} | options


def create_band(
    x: Sequence[float], low: Sequence[float], high: Sequence[float], color: str
) -> Json:
    """The area between two curves. List it before its line, which is then drawn above it."""
    fill = {"fill": "toself", "fillcolor": color, "opacity": 0.18, "hoverinfo": "skip"}
    return create_line([*x, *x[::-1]], [*low, *high[::-1]], color, 0, showlegend=False, **fill)


def create_markers(
    x: Any, y: Any, hover: str, color: str, symbol: str, size: int = 9, **options: Any
) -> Json:
    marker = {"color": color, "symbol": symbol, "size": size}
    return {"mode": "markers", "x": x, "y": y, "marker": marker} | format_hover(hover) | options


def create_heatmap(z: Any, **options: Any) -> Json:
    # The same in both schemes. It is legible in grayscale, and dark text is legible on all of it.
    scale = [[0, "#fdf0e8"], [0.5, "#a9d5c0"], [1, "#379c78"]]
    defaults = {"colorscale": scale, "showscale": False, "hoverongaps": False, "xgap": 2, "ygap": 2}
    return {"type": "heatmap", "z": z, "textfont": {"color": "#0b1117"}} | defaults | options


def create_colorbar(*, is_rate: bool) -> Json:
    """Options of a heatmap."""
    colorbar = {"thickness": 10, "outlinewidth": 0, "tickformat": ".0%" if is_rate else ",.4~r"}
    return {"showscale": True, "colorbar": colorbar} | ({"zmin": 0, "zmax": 1} if is_rate else {})


def create_error_bars(values: Any, lows: Any, highs: Any, color: str) -> Json:
    above, below = np.subtract(highs, values), np.subtract(values, lows)
    lengths = {"array": above.tolist(), "arrayminus": below.tolist()}
    return lengths | {"color": color, "thickness": 1, "width": 0}


def create_outline(x0: float, x1: float, y0: float, y1: float, color: str) -> Json:
    corners = {"x0": x0, "x1": x1, "y0": y0, "y1": y1}
    return {"type": "rect", "line": {"color": color, "width": 3}} | corners


def create_shaded_range(low: float, high: float, color: str) -> Json:
    """Of the x axis. It is a line if `low` equals `high`."""
    line = {"color": color, "width": 0 if low < high else 6}
    paint = {"fillcolor": color, "opacity": 0.15 if low < high else 0.4, "line": line}
    return create_outline(low, high, 0, 1, color) | {"yref": "paper", "layer": "below"} | paint


def create_threshold_line(y: float, text: str, anchor: str = "top") -> Json:
    return {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": y, "y1": y} | {
        "line": {"color": MUTED, "width": 1, "dash": "dash"},
        "label": {"text": text, "textposition": "start", "yanchor": anchor, "font": {"size": 11}},
    }


def format_hover(template: str) -> Json:
    return {"hovertemplate": f"{template}<extra></extra>"}


def get_series_color(index: int) -> str:
    return SERIES[index % len(SERIES)]


def escape_label(text: str) -> str:
    """Plotly interprets HTML tags in a label, links included, and figures.js CSS variables."""
    return html.escape(text, quote=False).replace("var(--", "var&#40;--")
