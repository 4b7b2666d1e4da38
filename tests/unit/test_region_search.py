"""The bins, the search for the weakest region, and the syntax of --where."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.core.initial_conditions import InitialConditionSpace, Region, SeedStream
from ringspar.errors import RingsparError
from ringspar.evaluation.analysis.dimensions import list_dimensions
from ringspar.evaluation.analysis.region_search import find_weakest_region, is_weaker
from ringspar.evaluation.constraints import format_constraint, match_constraints, parse_constraint

SPACE = InitialConditionSpace(
    ("x", "x=y", "level", "mode", "fixed"),
    (Region("all", (0, -1, 1, 0, 3), (10, 1, 25, 2, 3)),),
    integer_names=("level",),
    choices={"mode": ("1", 1, "a:b")},
)
DIMENSIONS = list_dimensions(SPACE)


def sample_parameters(count, seed=0, space=SPACE):
    return space.sample(count, seed=seed, stream=SeedStream.EVALUATION).parameters


@pytest.mark.parametrize(
    "expected",
    [["x=8:10"], ["x=y=-0.2:0.2"], ["level=1:5"], ['mode="1"'], ["x=0:3", "mode=1"]],
)
def test_search_finds_planted_region(expected):
    parameters, constraints = (
        sample_parameters(2000),
        [parse_constraint(t, SPACE) for t in expected],
    )
    rates = np.where(match_constraints(constraints, parameters), 0.2, 0.9)
    values = (np.random.default_rng(0).random(2000) < rates).astype(float)
    found = find_weakest_region(DIMENSIONS, parameters, values)
    assert [format_constraint(constraint, SPACE) for constraint in found] == expected


def test_constant_values_have_no_region():
    assert find_weakest_region(DIMENSIONS, sample_parameters(100), np.full(100, 0.1)) == ()
    assert not is_weaker(np.full(30, 0.1), np.full(100, 0.1))


@pytest.mark.parametrize("count", [2, 10, 400])
@pytest.mark.parametrize("rate", [0.5, 0.9])
def test_noise_is_rarely_called_weaker(count, rate):
    rng = np.random.default_rng(0)
    samples = (rng.random((1000, count + 200)) < rate).astype(float)
    assert np.mean([is_weaker(row[:count], row[count:]) for row in samples]) < 0.05


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(-(10**9), 10**9), st.floats(1e-3, 1e9), st.booleans())
def test_bins_match_their_constraints(low, width, is_integer):
    high = low + (int(width) + 1 if is_integer else width)
    regions = (Region("all", (low,), (high,)),)
    space = InitialConditionSpace(("x",), regions, integer_names=("x",) * is_integer)
    [dimension], parameters = list_dimensions(space), sample_parameters(200, space=space)
    bins = dimension.assign_bins(parameters)
    for index in range(len(dimension.bins)):
        constraint = dimension.create_constraint(index, index)
        assert parse_constraint(format_constraint(constraint, space), space) == constraint
        # Rounding moves the outer edges by a small fraction of a bin.
        assert (match_constraints([constraint], parameters) != (bins == index)).sum() <= 6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x", "takes NAME=LOW:HIGH"),
        ("levl=1", "did you mean 'level'"),
        ("env.options.level=1", "did you mean 'level'"),
        ("x=2:1", "ascending"),
        ("x=nan", "takes a number"),
        ("x=1:2:3", "takes a number"),
        ("mode=b", "takes one of"),
    ],
)
def test_invalid_constraint_is_rejected(text, message):
    with pytest.raises(RingsparError, match=message):
        parse_constraint(text, SPACE)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.sampled_from(["", "x=", "mode=", "level="]), st.text('019.:=-einf"\n', max_size=8))
def test_any_constraint_parses_or_raises_one_line_error(prefix, text):
    try:
        constraint = parse_constraint(prefix + text, SPACE)
    except RingsparError as error:
        assert "\n" not in str(error)
    else:
        assert constraint.low <= constraint.high
