import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.core.initial_conditions import InitialConditionSpace, Region
from ringspar.scenarios.resolution import resolve_config
from ringspar_coordinator.state.curriculum import Curriculum
from tests.support.simulated import make_episodes

SPACE = InitialConditionSpace(("x",), tuple(Region(name, (0,), (1,)) for name in "abcd"))


def make_curriculum(**settings):
    return Curriculum(SPACE, resolve_config("Pendulum-v1", settings))


def record_episodes(curriculum, win_rates, count=1000):
    for region, rate in enumerate(win_rates):
        curriculum.record_episodes(
            make_episodes(success=np.arange(count) < rate * count, regions=region)
        )


def get_win_rates(curriculum):
    return [region.win_rate for region in curriculum.dump_state()]


def test_region_with_half_win_rate_has_highest_probability():
    curriculum = make_curriculum()
    record_episodes(curriculum, [0, 0.5, 1, 0])
    scored, balanced, *others = curriculum.compute_probabilities()
    assert (
        scored == 0.25 and balanced > 0.6 and all(0 < probability < 0.06 for probability in others)
    )
    for _ in range(3):
        record_episodes(curriculum, [0, 1, 1, 0.5], count=200)
    assert curriculum.compute_probabilities().argmax() == 3


@pytest.mark.parametrize(
    ("min_probability", "expected"),
    [(0, [0.25] * 4), (0.4, [0.4, 0.2, 0.2, 0.2]), (1, [1, 0, 0, 0])],
)
def test_non_adaptive_probabilities_are_uniform_above_the_minimum(min_probability, expected):
    curriculum = make_curriculum(curriculum={"adaptive": False, "scored_share": min_probability})
    record_episodes(curriculum, [0, 0.5, 1, 0])
    assert curriculum.compute_probabilities() == pytest.approx(expected)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.floats(0, 1), min_size=4, max_size=4), st.floats(0, 1))
def test_probabilities_sum_to_one_and_respect_the_minimum(rates, min_probability):
    curriculum = make_curriculum(curriculum={"scored_share": min_probability})
    record_episodes(curriculum, rates, count=50)
    probabilities = curriculum.compute_probabilities()
    assert probabilities.sum() == pytest.approx(1)
    assert probabilities.min() >= 0 and probabilities[0] >= min_probability


@pytest.mark.parametrize(
    ("target", "winning_regions"), [(None, [2, 3]), (1000, [2, 3]), (30, [3]), (10, [1, 2, 3])]
)
def test_without_success_a_win_is_defined_by_target_or_median_return(target, winning_regions):
    curriculum = make_curriculum(target={"mean_return": target})
    regions = np.arange(400) % 4
    curriculum.record_episodes(make_episodes(10 * regions, regions=regions))
    assert np.flatnonzero(np.array(get_win_rates(curriculum)) > 0.5).tolist() == winning_regions


def test_state_round_trip():
    curriculum, resumed = make_curriculum(), make_curriculum()
    record_episodes(curriculum, [0.1, 0.5, 1, 0])
    resumed.load_state(curriculum.dump_state())
    for instance in (curriculum, resumed):
        record_episodes(instance, [1, 1, 0, 0], count=20)
    assert resumed.dump_state() == curriculum.dump_state()
