import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.config.model import AgentConfig
from ringspar.core.normalization import NormalizationStatistics
from ringspar_coordinator.state.normalization_fitter import (
    FitterRecord,
    NormalizationFitter,
    merge_statistics,
)

OBSERVATIONS = np.random.default_rng(0).normal([1000, 0], [2, 0.01], (2000, 2))


def make_statistics(rows=OBSERVATIONS, returns=(-1.0, 3.0)):
    return NormalizationStatistics(
        len(rows), rows.mean(0), rows.var(0), rows.min(0), rows.max(0), *returns
    )


def make_fitter(*reports, **agent):
    fitter = NormalizationFitter(AgentConfig(**agent))
    for report in reports:
        fitter.record_statistics(report)
    return fitter


def get_support(fitter):
    return fitter.state.value_min, fitter.state.value_max


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, len(OBSERVATIONS) - 1))
def test_merged_statistics_equal_those_of_all_rows(split_index):
    merged, expected = (
        merge_statistics(
            make_statistics(OBSERVATIONS[:split_index]), make_statistics(OBSERVATIONS[split_index:])
        ),
        make_statistics(),
    )
    for name in ("count", "mean", "variance", "low", "high"):
        np.testing.assert_allclose(getattr(merged, name), getattr(expected, name), rtol=1e-9)


def test_stationary_reports_keep_the_first_version():
    assert make_fitter().state is None
    state = make_fitter(*map(make_statistics, np.split(OBSERVATIONS, 10))).state
    assert state.version == 1
    np.testing.assert_allclose(state.observation_mean, [1000, 0], atol=0.3)
    np.testing.assert_allclose(state.observation_scale, [2, 0.01], rtol=0.15)


@pytest.mark.parametrize("set_count", [1, 20, 500, 999])
def test_flag_has_the_same_scale_at_any_frequency(set_count):
    rows = np.where(np.arange(2000)[:, None] % 1000 < set_count, [1.0, 7.0], [0.0, -3.0])
    fitter = make_fitter(make_statistics(rows[:1000]))
    np.testing.assert_allclose(fitter.state.observation_scale, [0.5, 5])
    fitter.record_statistics(make_statistics(rows[1000:]))
    assert fitter.state.version == 1


def test_scales_of_constant_features_and_outliers():
    rows = np.tile([0.0, 1000.0, 0.0], (10_000, 1))
    rows[:2, 2] = 100, 50
    np.testing.assert_allclose(
        make_fitter(make_statistics(rows)).state.observation_scale, [1, 1000, 10]
    )


@pytest.mark.parametrize(
    ("later_rows", "version"),
    [
        (np.add(OBSERVATIONS, [3, 0]), 1),
        (np.add(OBSERVATIONS, [5, 0]), 2),
        (OBSERVATIONS * [1, 2], 1),
        (OBSERVATIONS * [1, 4], 2),
    ],
)
def test_only_a_large_drift_creates_a_version(later_rows, version):
    assert make_fitter(make_statistics(), make_statistics(later_rows)).state.version == version


@pytest.mark.parametrize("unit", [0.001, 1, 1000])
def test_support_is_scale_free_and_ignores_initial_zero_returns(unit):
    fitter = make_fitter(
        make_statistics(returns=(0, 0)), make_statistics(returns=(2 * unit, 4 * unit))
    )
    assert get_support(fitter) == pytest.approx((-unit, 5 * unit))
    fitter.record_statistics(make_statistics(returns=(-0.9 * unit, 4.9 * unit)))
    assert fitter.state.version == 2


@settings(max_examples=50, deadline=None, derandomize=True)
@given(
    st.lists(st.floats(-1e6, 1e6).filter(lambda value: abs(value) > 1e-6), min_size=1, max_size=20)
)
def test_support_covers_every_return_and_only_widens(returns):
    fitter, low, high = make_fitter(), 0, 0
    for value in returns:
        fitter.record_statistics(make_statistics(OBSERVATIONS[:5], returns=(value, value)))
        new_low, new_high = get_support(fitter)
        assert new_low <= min(low, value) and new_high >= max(high, value)
        low, high = new_low, new_high


def test_settings_fix_the_scaling_and_the_support():
    reports = make_statistics(), make_statistics(OBSERVATIONS * 9, returns=(-50, 50))
    fitter = make_fitter(*reports, normalize=False, value_range=(-2, 2))
    assert (fitter.state.version, get_support(fitter)) == (1, (-2, 2))
    assert fitter.state.observation_mean.tolist() == [0, 0]
    assert fitter.state.observation_scale.tolist() == [1, 1]


def test_state_round_trip():
    fitter, resumed = make_fitter(make_statistics(), make_statistics(returns=(0, 9))), make_fitter()
    resumed.load_state(FitterRecord.model_validate_json(fitter.dump_state().model_dump_json()))
    for instance in (fitter, resumed):
        instance.record_statistics(make_statistics(OBSERVATIONS * 3))
    assert resumed.dump_state() == fitter.dump_state() and resumed.state.version == 3
