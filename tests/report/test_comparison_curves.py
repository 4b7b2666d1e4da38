import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.report.comparison.curves import BIN_COUNT, Line, compute_band, parse_curves

HEADER = "train_seconds,env_steps,mean_return,success_rate,metrics.fuel"


def test_workers_are_merged_and_missing_values_skipped():
    curves = parse_curves([HEADER, "2,20,5,,", "1,10,1,,7", "1,10,3,,"])
    assert {name for name, _ in curves} == {"mean_return", "metrics.fuel"}
    np.testing.assert_array_equal(curves["mean_return", "env_steps"], [[10, 20], [2, 5]])
    np.testing.assert_array_equal(curves["metrics.fuel", "train_seconds"], [[1], [7]])


def test_long_curve_is_binned():
    rows = (f"{index},{index},{2 * index},," for index in range(5000))
    x, y = parse_curves([HEADER, *rows])["mean_return", "env_steps"]
    assert x.size == BIN_COUNT and y == pytest.approx(2 * x)


def test_band_starts_with_the_last_seed_and_holds_ended_seeds():
    lines = [Line(np.array([0, 4]), np.array([0, 0])), Line(np.array([1, 9]), np.array([2, 2]))]
    band = compute_band(lines)
    assert (band.x[0], band.x[-1]) == (1, 9)
    assert band.mean == pytest.approx(1) and band.half_width == pytest.approx(12.706, abs=1e-3)
    assert compute_band(lines[:1]) is None and compute_band([]) is None


CELLS = st.sampled_from(["", "1", "-2.5", "nan", "inf", "1e308", "-1e308", "x", '"', "\0"])


@settings(max_examples=100)
@given(st.lists(st.lists(CELLS, min_size=4, max_size=5).map(",".join), max_size=4))
def test_fuzzed_curve_is_finite_or_rejected(rows):
    try:
        curves = parse_curves([HEADER, *rows])
    except ValueError, csv.Error:
        return
    assert all(np.isfinite(line).all() for line in curves.values())
