"""Every action is a member of its Gymnasium space, whatever that space is."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.core.actions import ActionCodec
from ringspar.core.initial_conditions import InitialConditions
from ringspar.envs.read_spaces import read_spaces
from ringspar.envs.vector import VectorBatchedEnv
from ringspar.errors import RingsparError
from ringspar.policy.inference import Policy
from ringspar.scenarios.registry import make_env
from ringspar.scenarios.resolution import resolve_config
from tests.support.policies import make_random_policy
from tests.support.toy_envs import Counter, make_vector_env

shapes = st.sampled_from([(1,), (3,), (2, 2)])
starts, counts = st.integers(-5, 5), st.integers(1, 5)
integer_types = st.sampled_from([np.int8, np.int32, np.int64])


def make_box(low, width, shape, dtype):
    return Box(np.full(shape, low, dtype), np.full(shape, low + width, dtype), dtype=dtype)


def make_multi_discrete(count, start, shape, dtype):
    offsets = np.arange(np.prod(shape)).reshape(shape)
    return MultiDiscrete(count + offsets, dtype, start=start - offsets)


float_types = st.sampled_from([np.float16, np.float32, np.float64])
leaf_spaces = st.one_of(
    st.builds(make_box, st.floats(-9, 9), st.floats(0.1, 9), shapes | st.just(()), float_types),
    st.builds(make_box, starts, counts, shapes, integer_types),
    st.builds(make_box, st.integers(0, 250), counts, shapes, st.just(np.uint8)),
    st.builds(Discrete, counts, start=starts, dtype=integer_types),
    st.builds(make_multi_discrete, counts, starts, shapes, integer_types),
    st.builds(MultiBinary, shapes | st.integers(1, 3)),
)
action_spaces = st.recursive(
    leaf_spaces,
    lambda children: (
        st.lists(children, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.text("ab_", max_size=2), children, min_size=1, max_size=3).map(
            lambda spaces: Dict(list(spaces.items()))
        )
    ),
    max_leaves=5,
)


def assert_member(space, action):
    """Stricter than `contains`, which accepts other containers and narrower dtypes."""
    assert space.contains(action)
    if isinstance(space, Dict | Tuple):
        assert type(action) is (dict if isinstance(space, Dict) else tuple)
        for key in space.spaces if isinstance(space, Dict) else range(len(space)):
            assert_member(space[key], action[key])
    else:
        assert (action.dtype, action.shape) == (space.dtype, space.shape)
        assert isinstance(action, np.ndarray) != isinstance(space, Discrete)


class Recorder(Counter):
    def __init__(self, action_space, actions):
        super().__init__(length=None)
        self.action_space, self.actions = action_space, actions

    def step(self, action):
        self.actions.append(action)
        return super().step(action)


@pytest.mark.filterwarnings("ignore:.*Casting input x")  # Gymnasium splits a batch into scalars
@pytest.mark.parametrize("form", ["serial", "native", "vector_of_one"])
@settings(max_examples=40, deadline=None, derandomize=True)
@given(space=action_spaces, seed=st.integers(0, 99))
def test_environment_receives_members_of_its_space(form, space, seed):
    actions, rng = [], np.random.default_rng(seed)
    create_env = partial(Recorder, space, actions)
    entry_points = {
        "entry_point": None if form == "vector_of_one" else lambda: create_env(),
        "vector_entry_point": lambda num_envs: make_vector_env(create_env, num_envs),
    }
    gymnasium.register("Recorder-v0", **entry_points)
    try:
        config = resolve_config("Recorder-v0", {"env": {"native_vector": form == "native"}})
        with closing(make_env(config, 2)) as env:
            assert isinstance(env, VectorBatchedEnv) == (form == "native")
            seeds = np.arange(2)
            env.reset(seeds, InitialConditions(seeds, np.empty((2, 0)), 0 * seeds))
            for _ in range(4):
                unit_actions = env.action_codec.sample_actions(rng, env.action_masks, bound=1.5)
                assert not env.step(unit_actions).faults
    finally:
        del gymnasium.registry["Recorder-v0"]
    assert len(actions) >= 8
    for action in actions:
        assert space.contains(action)
        if form == "serial":  # otherwise Gymnasium splits the batch, and decides the types
            assert_member(space, action)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(space=action_spaces, seed=st.integers(0, 99), is_stochastic=st.booleans())
def test_policy_returns_members_of_its_space(space, seed, is_stochastic):
    spaces = read_spaces(Recorder(space, []))
    data = make_random_policy(spaces, seed, is_stochastic=is_stochastic).to_bytes()
    policy = Policy.from_bytes(data)
    assert policy.spaces == spaces and policy.to_bytes() == data
    observations = np.random.default_rng(seed).normal(size=(4, 3)) * [[0], [1], [30], [1e6]]
    for observation in observations:
        assert_member(space, policy.act(observation))
        assert_member(space, policy.start_episode(seed).act(observation))
    assert batch_space(space, 4).contains(policy.act(observations))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(space=action_spaces, seed=st.integers(0, 99))
def test_one_hot_choices_have_the_order_of_a_flat_mask(space, seed):
    codec, rng = ActionCodec(read_spaces(Recorder(space, []))), np.random.default_rng(seed)
    unit_actions = codec.sample_actions(rng, np.ones((3, codec.choice_count), bool))
    masks = codec.encode_one_hot(unit_actions)[:, codec.continuous_size :].astype(bool)
    assert (masks.sum(1) == codec.branch_count).all() and codec.is_allowed(
        unit_actions, masks
    ).all()
    only_choices = codec.sample_actions(rng, masks)[:, codec.continuous_size :]
    assert (only_choices == unit_actions[:, codec.continuous_size :]).all()


def test_flat_mask_has_the_order_of_gymnasium():
    space = Dict(z=Discrete(3, start=2), a=Tuple([MultiDiscrete([[2, 3], [4, 2]]), Discrete(2)]))
    policy = make_random_policy(read_spaces(Recorder(space, [])))
    space.seed(0)
    for _ in range(20):
        mask = gymnasium.spaces.flatten(space, space.sample())
        assert (gymnasium.spaces.flatten(space, policy.act([0, 0, 0], mask)) == mask).all()


@pytest.mark.parametrize("score", [np.nan, -np.inf, np.inf])
def test_non_finite_scores_select_an_allowed_choice(score):
    codec = ActionCodec(read_spaces(Recorder(MultiDiscrete([3, 2]), [])))
    masks = np.array([0, 0, 1, 0, 1], bool)
    assert codec.select_choices(np.full(6, score, np.float32), masks).tolist() == [2, 1]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (Tuple([Discrete(2), Box(0, np.inf, (1,))]), r"space\[1\] .* is unbounded"),
        (Dict({1: Discrete(2)}), "a Dict with text keys"),
        (Dict({"a.b": Discrete(2), "a": Dict(b=Discrete(2))}), "both named 'action.a.b'"),
        (MultiBinary(1025), "1 to 1024"),
        (MultiDiscrete([2, 1025]), "at most 2048"),
        (Box(0, 1, (1,), np.longdouble), "is unsupported"),
        (Box(0, 1, (1,) * 17), "at most 16"),
    ],
)
def test_unsupported_action_space_is_refused(space, message):
    with pytest.raises(RingsparError, match=message):
        read_spaces(Recorder(space, []))
