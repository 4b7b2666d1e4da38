import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.config.model import AgentConfig
from ringspar.core.spaces import Spaces
from ringspar.d4pg.hyperparameters import Hyperparameters, resolve_hyperparameters


def resolve(*, time_limit=1000, continuous_size=1, branch_sizes=(), **overrides):
    spaces = Spaces.create_flat(3, continuous_size, branch_sizes)
    return resolve_hyperparameters(AgentConfig(**overrides), spaces, time_limit)


def test_settings_override_the_defaults():
    overrides = {"n_step": 7, "horizon_updates": 0, "noise_memory": 4}
    expected = resolve(continuous_size=6)._replace(**overrides)
    assert resolve(continuous_size=6, **overrides) == expected


@settings(derandomize=True)
@given(discount=st.floats(0, 0.9999), span=st.integers(0, 10_000))
def test_discount_increases_to_its_setting(discount, span):
    values = Hyperparameters(discount=discount, horizon_updates=span)
    discounts = [values.compute_discount(updates) for updates in (0, span // 2, span, 10**9)]
    assert discounts == sorted(discounts) and discounts[2] == discount
    assert discounts[0] == pytest.approx(min(discount, 0.975) if span else discount)


@pytest.mark.parametrize(("time_limit", "discount"), [(1, 0.975), (100, 0.99), (1000, 0.996)])
def test_default_horizon_does_not_exceed_the_time_limit(time_limit, discount):
    assert resolve(time_limit=time_limit).discount == pytest.approx(discount)
    assert resolve(time_limit=time_limit, discount=0.999).discount == 0.999


@settings(derandomize=True)
@given(size=st.integers(1, 200), branch_sizes=st.lists(st.integers(2, 9), max_size=8))
def test_larger_action_has_valid_defaults_and_no_longer_return(size, branch_sizes):
    small, large = (
        resolve(continuous_size=count, branch_sizes=tuple(branch_sizes))
        for count in (size, size + 1)
    )
    assert AgentConfig(**large._asdict()).n_step <= small.n_step
    assert large.noise_memory < small.noise_memory or (size > 3 and large.noise_memory == 0)


@pytest.mark.parametrize(
    ("time_limit", "size", "n_step"), [(1000, 1, 5), (60, 1, 3), (1, 1, 2), (1000, 6, 3)]
)
def test_short_episode_or_large_action_shortens_the_return(time_limit, size, n_step):
    assert resolve(time_limit=time_limit, continuous_size=size).n_step == n_step


@pytest.mark.parametrize(("size", "horizon_steps"), [(1, 250), (6, 150), (17, 100)])
def test_shorter_return_shortens_the_horizon(size, horizon_steps):
    assert resolve(continuous_size=size).discount == pytest.approx(1 - 1 / horizon_steps)
