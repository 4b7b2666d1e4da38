"""History, action repeat and sampling in a policy, and their fields in the stored files."""

import contextlib
import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import RootModel

from ringspar.core import tensorfile
from ringspar.core.network_spec import NetworkSpec
from ringspar.core.spaces import Spaces
from ringspar.envs.read_spaces import read_spaces
from ringspar.errors import RingsparError
from ringspar.policy import checkpoint, inference
from ringspar.policy.checkpoint import Checkpoint
from ringspar.policy.history import push_history, stack_history
from ringspar.policy.inference import Policy, create_sampling_rng
from tests.support.masked_env import Masked
from tests.support.policies import make_random_policy

SPACES = read_spaces(Masked()).model_copy(update={"action_repeat": 3})
CHECKPOINT = Checkpoint.create_untrained(NetworkSpec(SPACES, (4,), 3, 2, True), 0)
FILES = {
    "checkpoint": (
        checkpoint.FORMAT,
        CHECKPOINT,
        lambda data: Checkpoint.from_bytes(data).policy(),
    ),
    "policy": (inference.FORMAT, CHECKPOINT.policy(), Policy.from_bytes),
}
HEADER_PATHS = [
    ("history_length",),
    ("is_stochastic",),
    *(("spaces", name) for name in Spaces.model_fields if name != "fields"),
    *(
        ("spaces", "action_fields", index, name)
        for index, field in enumerate(SPACES.action_fields)
        for name in type(field).model_fields
    ),
]
scalars = (
    st.sampled_from([None, True, 2**31, 2**63, 2**70, 1e30, "aim", "bool", "uint8", "float16"])
    | st.integers(-2, 4)
    | st.text(max_size=2)
)


def make_policy(action_repeat=1, **options):
    spaces = Spaces.create_flat(2, 1, (3,)).model_copy(update={"action_repeat": action_repeat})
    return make_random_policy(spaces, **options)


def list_actions(episode, observations, mask=None):
    actions = (episode.act(observation, mask) for observation in observations)
    return [(action["continuous"].item(), action["discrete"].item()) for action in actions]


@pytest.mark.parametrize("options", [{"history_length": 1}, {"action_repeat": 2}])
def test_act_raises_for_a_stateful_policy(options):
    with pytest.raises(RingsparError, match=r"policy\.start_episode\(\)"):
        make_policy(**options).act([0, 0])


def test_history_holds_differences_and_actions_newest_first():
    history = np.zeros((3, 3), np.float32)
    for observation, action in np.float32([[[1], [-1]], [[4], [0.5]]]):
        history = push_history(history, observation, action)
    assert stack_history(history, np.float32([9])).tolist() == [9, -5, 0.5, 1, -8, -1, 1, 0, 0, 0]
    assert stack_history(history[None][:0], np.zeros((0, 1), np.float32)).shape == (0, 10)


def test_episodes_have_separate_histories():
    policy = make_policy(history_length=2)
    observations = np.random.default_rng(0).normal(size=(6, 2))
    expected = list_actions(policy.start_episode(), observations)
    first, second = policy.start_episode(), policy.start_episode()
    list_actions(first, -observations)
    assert list_actions(second, observations) == expected != list_actions(first, observations)


def test_action_is_held_until_its_repeats_end_or_it_is_masked():
    episode = make_policy(action_repeat=3).start_episode()
    observations = np.random.default_rng(0).normal(size=(8, 2))
    actions = list_actions(episode, observations[:4])
    assert actions[0] == actions[1] == actions[2] != actions[3]
    later = list_actions(episode, observations[4:], np.arange(3) != actions[3][1])
    assert actions[3][1] != later[0][1] and later[0] == later[1] == later[2] != later[3]


def test_rejected_observation_leaves_the_episode_unchanged():
    policy, observations = make_policy(history_length=2, action_repeat=2), np.eye(5, 2)
    episode = policy.start_episode()
    for observation, mask in [([np.nan, 0], None), (observations, None), ([0, 0], [0, 0, 0])]:
        with pytest.raises(RingsparError):
            episode.act(observation, mask)
    assert list_actions(episode, observations) == list_actions(policy.start_episode(), observations)


def test_seed_determines_the_samples():
    policy, observations = make_policy(is_stochastic=True), np.zeros((5, 2))
    first, second, third = (list_actions(policy.start_episode(n), observations) for n in (7, 7, 8))
    assert first == second != third and len(set(first)) == 5
    # A game and its agent are often given the same seed.
    assert create_sampling_rng(7).random() != np.random.default_rng(7).random()
    with pytest.raises(RingsparError, match="seed must be a non-negative integer"):
        policy.start_episode(-1)


@pytest.mark.parametrize("kind", FILES)
def test_file_round_trip_preserves_the_policy(kind):
    _, stored, read_policy = FILES[kind]
    policy = read_policy(stored.to_bytes())
    assert policy.to_bytes() == CHECKPOINT.policy().to_bytes()
    assert policy.spec == dataclasses.replace(CHECKPOINT.architecture, atoms=1)
    assert type(stored).from_bytes(stored.to_bytes()).to_bytes() == stored.to_bytes()


@pytest.mark.parametrize("kind", FILES)
@settings(max_examples=300, deadline=None, derandomize=True)
@given(path=st.sampled_from(HEADER_PATHS), value=scalars | st.lists(scalars, max_size=2))
def test_changed_header_is_rejected_or_gives_a_working_policy(kind, path, value):
    version, stored, read_policy = FILES[kind]
    header, tensors = tensorfile.decode_tensors(kind, version, RootModel[dict], stored.to_bytes())
    table = header.root
    for key in path[:-1]:
        table = table[key]
    table[path[-1]] = value
    policy = None
    with contextlib.suppress(RingsparError):
        policy = read_policy(tensorfile.encode_tensors(kind, version, header, tensors))
    if policy:
        episode = policy.start_episode(0)
        for _ in range(4):
            assert len(episode.act({"position": [0, 1]}, np.ones(9))) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"path": ("aim",)}, "conflicts"),
        ({"path": ("aim", "x")}, "conflicts"),
        ({"path": (0,)}, "conflicts"),
        ({"dtype": "uint8"}, "from 0 to 255"),
        ({"dtype": "float32"}, "either categories or a float dtype"),
        ({"first_categories": (2**63 - 2,)}, "must be from"),
        ({"categories": (2**40,)}, "at most 2048"),
    ],
)
def test_inconsistent_action_field_is_rejected(change, message):
    values = SPACES.model_dump()
    values["action_fields"][0].update(change)
    with pytest.raises(ValueError, match=message):
        Spaces.model_validate(values)
