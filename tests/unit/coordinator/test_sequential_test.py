import numpy as np
import pytest

from ringspar.config.model import TargetConfig
from ringspar.core.episodes import NO_EPISODES, Ending, compute_score, concatenate_episodes
from ringspar.core.intervals import compute_wilson_interval
from ringspar.core.metrics import MetricDefinition
from ringspar_coordinator.state import sequential_test
from ringspar_coordinator.state.sequential_test import Outcome, SequentialTest
from tests.support.simulated import make_episodes, make_game_episodes

DEFINITIONS = {
    "exposure_ratio": MetricDefinition(aggregate="median", direction="minimize"),
    "collisions": MetricDefinition(direction="minimize"),
    "goals": MetricDefinition(direction="maximize"),
}


def make_game_sampler(rng, success, exposure=0.5):
    return lambda count: make_episodes(
        success=rng.random(count) < success, exposure_ratio=rng.normal(exposure, 0.03, count)
    )


def make_normal_sampler(rng, mean, std):
    return lambda count: make_episodes(rng.normal(mean, std, count))


def make_outlier_sampler(rng, fraction):
    return lambda count: make_episodes(
        np.where(rng.random(count) < fraction, 100, rng.normal(9350, 5, count))
    )


def simulate_tests(target, play, repeat_count=200, shared_test=None):
    """The fraction of sequential tests that pass, and their mean and maximum sample sizes."""
    pass_count, sizes = 0, []
    for _ in range(repeat_count):
        decide, sample, outcome = (
            (shared_test or SequentialTest()).decide_outcome,
            NO_EPISODES,
            Outcome.UNDECIDED,
        )
        while outcome == Outcome.UNDECIDED:
            sample = concatenate_episodes(
                [sample, play(sequential_test.compute_batch_size(target, sample.size, DEFINITIONS))]
            )
            outcome = decide(target, sample, DEFINITIONS)
        pass_count += outcome == Outcome.PASSED
        sizes.append(sample.size)
    return pass_count / repeat_count, np.mean(sizes), max(sizes)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_success_target_of_99_percent_needs_a_wilson_bound_of_99_3():
    target = TargetConfig(success_rate=0.99)
    for count in (140, 560, 1120, 2800):
        for losses in range(15):
            passed = (
                SequentialTest().decide_outcome(target, make_game_episodes(count, losses=losses))
                == Outcome.PASSED
            )
            assert passed == (compute_wilson_interval(1 - losses / count, count)[0] >= 0.993)


def test_success_test_passes_above_the_target_and_stops_early_below(rng):
    target = TargetConfig(success_rate=0.99)
    assert simulate_tests(target, make_game_sampler(rng, 0.999))[0] > 0.9
    assert simulate_tests(target, make_game_sampler(rng, 0.996))[2] == 2800
    fraction, mean_size, _ = simulate_tests(target, make_game_sampler(rng, 0.985))
    assert fraction < 0.01 and mean_size < 300


@pytest.mark.parametrize("rate", [0.01, 0.5, 0.9, 0.999999])
def test_every_success_target_has_a_bounded_test(rate):
    fraction, _, max_size = simulate_tests(
        TargetConfig(success_rate=rate), make_game_episodes, repeat_count=1
    )
    assert fraction == 1 and max_size <= 60_000


def test_median_exactly_at_the_target_is_not_confirmed(rng):
    target = TargetConfig(exposure_ratio=0.568)
    assert simulate_tests(target, make_game_sampler(rng, 1, exposure=0.568))[0] < 0.02
    assert simulate_tests(target, make_game_sampler(rng, 1, exposure=0.55))[0] > 0.98
    assert (
        simulate_tests(target, make_game_sampler(rng, 0, exposure=np.nan), repeat_count=1)[0] == 0
    )


def test_mean_return_is_confirmed_with_a_margin_in_16_to_256_episodes(rng):
    target = TargetConfig(mean_return=-175)
    assert simulate_tests(target, make_normal_sampler(rng, -100, 5)) == (1, 16, 16)
    tests = (SequentialTest(allows_max_episodes=True) for _ in range(200))
    results = np.array(
        [simulate_tests(target, make_normal_sampler(rng, -145, 85), 1, test) for test in tests]
    )
    assert results[:, 0].mean() > 0.85 and results[:, 2].max() <= 256
    fraction, mean_size, _ = simulate_tests(
        target, make_normal_sampler(rng, -190, 85), shared_test=SequentialTest()
    )
    assert fraction < 0.02 and mean_size < 40


def test_small_margin_needs_more_episodes_after_recent_outliers(rng):
    target, test_with_history = TargetConfig(mean_return=9000), SequentialTest()
    test_with_history.record_ranges(make_episodes([9350, 100]))
    assert simulate_tests(target, make_outlier_sampler(rng, 0.08))[0] > 0.2
    assert (
        simulate_tests(target, make_outlier_sampler(rng, 0.08), shared_test=test_with_history)[0]
        < 0.02
    )
    assert simulate_tests(target, make_outlier_sampler(rng, 0), shared_test=test_with_history) == (
        1,
        64,
        64,
    )
    low_target = TargetConfig(mean_return=5000)
    assert simulate_tests(
        low_target, make_outlier_sampler(rng, 0), shared_test=test_with_history
    ) == (1, 16, 16)
    for _ in range(8):
        test_with_history.record_ranges(make_episodes([9350, 9340]))
    assert simulate_tests(target, make_outlier_sampler(rng, 0), shared_test=test_with_history) == (
        1,
        16,
        16,
    )


def test_cut_episodes_confirm_no_target():
    target, cut = (
        TargetConfig(mean_return=-20_000),
        make_episodes([-10_000] * 16, endings=Ending.DEFAULT_TIME_LIMIT),
    )
    assert not sequential_test.meets_target(target, compute_score(cut))
    assert SequentialTest().decide_outcome(target, cut) == Outcome.FAILED


@pytest.mark.parametrize("target", [TargetConfig(success_rate=0.9), TargetConfig(mean_return=0.9)])
def test_faulted_episodes_count_against_a_target(rng, target):
    def play(count):
        faulted = rng.random(count) < 0.3
        return make_episodes(~faulted, success=np.where(faulted, np.nan, 1), endings=faulted)

    assert simulate_tests(target, play, 300, SequentialTest())[0] == 0


def test_retries_do_not_confirm_a_return_that_no_snapshot_reaches(rng):
    target, play = TargetConfig(mean_return=0.2), make_normal_sampler(rng, 0, 1)
    passed_runs = sum(simulate_tests(target, play, 300, SequentialTest())[0] > 0 for _ in range(20))
    assert passed_runs <= 1


def test_return_target_is_not_confirmed_by_unfaulted_episodes_alone():
    sample = make_episodes(np.full(16, -0.1), endings=np.arange(16) % 2)
    assert SequentialTest().decide_outcome(TargetConfig(mean_return=-1), sample) == Outcome.FAILED


@pytest.mark.parametrize(("name", "sign"), [("goals", 1), ("collisions", -1)])
def test_mean_metric_target_follows_its_direction(rng, name, sign):
    def make_sampler(mean):
        return lambda count: make_episodes(np.zeros(count), **{name: rng.normal(mean, 1, count)})

    target = TargetConfig(**{name: 3})
    assert simulate_tests(target, make_sampler(3 + sign))[0] > 0.95
    assert simulate_tests(target, make_sampler(3))[0] < 0.05
    assert simulate_tests(target, make_sampler(3 - sign))[0] == 0
    assert simulate_tests(target, make_sampler(np.nan), repeat_count=1)[0] == 0


def test_metric_that_few_episodes_report_is_tested_on_a_bounded_sample():
    def play(count):
        return make_episodes(np.zeros(count), goals=np.where(np.arange(count) < 1, 9, np.nan))

    assert simulate_tests(TargetConfig(goals=3), play, repeat_count=1) == (0, 256, 256)
