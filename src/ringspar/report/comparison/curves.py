"""Reads learning curves as columns, and averages them over bins and across seeds."""

import csv
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ringspar.core.arrays import Doubles
from ringspar.core.intervals import Z_95, compute_t_quantile
from ringspar.runs.curve import METRIC_COLUMN_PREFIX
from ringspar.runs.seed_summary import COST_MEASURES, MEAN_RETURN, SUCCESS_RATE
from ringspar.status import TOP_LEVEL_METRIC

BIN_COUNT = 100
_MAX_MAGNITUDE = 1e100  # squares and sums stay finite


class Line(NamedTuple):
    x: Doubles
    y: Doubles


class Band(NamedTuple):
    x: Doubles
    mean: Doubles
    half_width: Doubles  # of the 95% interval at each x


type Curves = dict[tuple[str, str], Line]  # by the columns of y and x


def parse_curves(lines: Iterable[str]) -> Curves:
    """Raises ValueError or csv.Error for a corrupt curve.csv. `read_curve` is too slow for this."""
    header, *rows = csv.reader(lines)
    if not rows:
        return {}
    cells = dict(zip(header, zip(*rows, strict=True), strict=True))
    if any(cells.get(TOP_LEVEL_METRIC, ())):  # a curve of format 1 has only this metric
        cells[METRIC_COLUMN_PREFIX + TOP_LEVEL_METRIC] = cells[TOP_LEVEL_METRIC]
    if missing := {*COST_MEASURES, MEAN_RETURN} - cells.keys():
        raise ValueError(f"no column {min(missing)}")
    metrics = [name for name in cells if name.startswith(METRIC_COLUMN_PREFIX)]
    columns = {
        name: np.array([float(cell or "nan") for cell in cells.get(name, [""] * len(rows))])
        for name in (*COST_MEASURES, MEAN_RETURN, SUCCESS_RATE, *metrics)
    }
    is_valid = {name: np.abs(values) <= _MAX_MAGNITUDE for name, values in columns.items()}
    return {
        (name, axis): _average_bins(columns[axis][is_known], columns[name][is_known])
        for name in (MEAN_RETURN, SUCCESS_RATE, *metrics)
        for axis in COST_MEASURES
        if (is_known := is_valid[axis] & is_valid[name]).any()
    }


def compute_band(lines: Sequence[Line]) -> Band | None:
    """A line that ends early keeps its last value, since a mean of the others would be biased."""
    if len(lines) < 2:
        return None
    start, end = max(line.x[0] for line in lines), max(line.x[-1] for line in lines)
    if start >= end:
        return None
    x = np.linspace(start, end, BIN_COUNT)
    values = np.array([np.interp(x, *line) for line in lines])
    error = values.std(axis=0, ddof=1) / np.sqrt(len(lines))
    return Band(x, values.mean(axis=0), compute_t_quantile(Z_95, len(lines) - 1) * error)


def _average_bins(x: Doubles, y: Doubles) -> Line:
    """Also merges the workers' points, and orders those that a resume repeated."""
    indices = np.digitize(x, np.linspace(x.min(), x.max(), BIN_COUNT + 1)[1:-1])
    counts = np.bincount(indices)
    return Line(
        *(np.bincount(indices, values)[counts > 0] / counts[counts > 0] for values in (x, y))
    )
