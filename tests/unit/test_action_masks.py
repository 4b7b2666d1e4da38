"""No part of ringspar sends a masked action, however the environment gives its mask."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Dict, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.core.actions import ActionCodec
from ringspar.core.episodes import Ending
from ringspar.core.initial_conditions import SeedStream
from ringspar.envs.read_spaces import read_spaces
from ringspar.envs.vector import VectorBatchedEnv
from ringspar.errors import RingsparError
from ringspar.evaluation.job import EvaluationJob
from ringspar.evaluation.scoring import run_evaluation
from ringspar.scenarios.check import check_scenario
from ringspar.scenarios.preflight import make_checked_env
from ringspar.scenarios.registry import load_scenario, make_env
from ringspar.scenarios.resolution import resolve_config
from tests.support.agents import get_transitions
from tests.support.bench_trainer import BenchTrainer
from tests.support.masked_env import CHOICE_COUNT, FORMATS, OFFSETS, Masked, get_masked_id
from tests.support.policies import make_random_policy

CODEC = ActionCodec(read_spaces(Masked()))
MASK = np.int8([0, 1, 1, 0, 0, 1, 1, 0, 1])
SOURCES = [
    ("Masked", {"source": "observation"}),
    ("Masked", {"source": "observation", "mask_format": "dict"}),
    *(("Masked", {"mask_format": name}) for name in FORMATS),
    ("Masked", {"source": "method", "mask_format": "tuple"}),
    ("Masked", {"source": "attribute"}),
    ("Masked", {"first_step": 4}),
    ("Masked", {"source": "method", "first_step": 4}),
    ("MaskedByWrapper", {}),
    ("MaskedNextStep", {"source": "observation"}),
    ("MaskedNextStep", {"source": "method"}),
    ("MaskedSameStep", {}),
    ("MaskedSameStep", {"first_step": 1}),
    ("MaskedVectorOnlyNextStep", {"mask_format": "dict"}),
    ("MaskedVectorOnlyNextStep", {"mask_format": "list"}),
    ("MaskedVectorOnlySameStep", {"mask_format": "tuple"}),
    ("MaskedVectorOnlySameStep", {"source": "method", "mask_format": "dict"}),
]


@pytest.fixture(autouse=True)
def require_no_masked_action():
    Masked.violations.clear()
    yield
    assert not Masked.violations


def make_config(name="Masked", action_repeat=1, **kwargs):
    env = {"kwargs": kwargs, "action_repeat": action_repeat}
    return resolve_config(get_masked_id(name), {"env": env, "agent": {"envs": 3}})


def sample_conditions(config, count):
    space = load_scenario(config).spec.initial_conditions
    return space.sample(count, seed=0, stream=SeedStream.EVALUATION)


def make_policy(config, **options):
    with closing(make_env(config, 1)) as env:
        return make_random_policy(env.spaces, **options)


def list_messages(config, level):
    return [finding.message for finding in check_scenario(config) if finding.level == level]


@pytest.mark.parametrize(("name", "kwargs"), SOURCES)
def test_preflight_and_evaluation_apply_the_mask(name, kwargs):
    config = make_config(name, **kwargs)
    env, warnings = make_checked_env(load_scenario(config), 3)
    with closing(env):
        policy = make_random_policy(env.spaces, is_stochastic=True)
        episodes = EvaluationJob(policy, env, sample_conditions(config, 7)).run()
    assert not warnings and (episodes.endings == Ending.COMPLETE).all()
    is_optional = kwargs.get("source") == "observation" or "first_step" in kwargs
    assert env.spaces.has_separate_mask != is_optional


@pytest.mark.parametrize(("name", "kwargs"), [SOURCES[1], SOURCES[6], SOURCES[8], SOURCES[-3]])
def test_check_applies_the_mask(name, kwargs):
    findings = check_scenario(make_config(name, **kwargs))
    assert ("note", "the environment masks actions") in findings
    problems = [message for level, message in findings if level != "note"]
    assert len(problems) == ("first_step" in kwargs)
    assert all("but reset does not" in message for message in problems)


@pytest.mark.parametrize(
    ("source", "agent"),
    [("observation", {}), ("info", {"stochastic": True}), ("method", {"history_length": 2})],
)
def test_warmup_and_exploration_apply_the_mask(source, agent):
    bench = BenchTrainer(
        get_masked_id(), kwargs={"source": source}, warmup_steps=200, noise=(0.1, 1), **agent
    )
    bench.train(60)
    assert not bench.trainer.collector.take_faults() and not bench.trainer.rollback_count
    batch = get_transitions(bench.trainer.replay, 0.9)
    assert (batch.actions[1:] <= batch.masks).all() and batch.actions.any(1).all()
    assert np.add.reduceat(batch.next_masks, OFFSETS).all() and not batch.masks.all()


def test_late_mask_of_a_native_vector_environment_is_a_fault_that_names_the_setting():
    config = make_config("MaskedNextStep", first_step=4)
    with closing(make_env(config, 3)) as env:
        assert isinstance(env, VectorBatchedEnv)
        job = EvaluationJob(make_random_policy(env.spaces), env, sample_conditions(config, 99))
        with pytest.raises(RingsparError, match=r"set env\.native_vector to false"):
            job.run()


@pytest.mark.parametrize(
    ("source", "defect", "message"),
    [
        ("info", "empty", "masks all choices of discrete element 2"),
        ("observation", "empty", "masks all choices of discrete element 2"),
        ("method", "values", "values of 0 or 1"),
        ("observation", "values", "values of 0 or 1"),
        ("info", "short", "with shape (8,)"),
    ],
)
def test_invalid_mask_within_an_episode_is_a_fault(source, defect, message):
    config = make_config(source=source, defect=defect)
    [fault] = list_messages(config, "fault")
    assert fault.startswith("in step 3") and message in fault
    with closing(make_env(config, 1)) as env:
        job = EvaluationJob(make_random_policy(env.spaces), env, sample_conditions(config, 1))
        faults = [job.step().faults for _ in range(3)]
    assert message in faults[2][0] and job.is_done


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    source=st.sampled_from(["observation", "info", "method", "none"]),
    mask_format=st.sampled_from(["flat", "dict"]),
    history_length=st.sampled_from([0, 1, 3, 20]),
    action_repeat=st.sampled_from([1, 2, 5]),
    seed=st.integers(0, 99),
)
def test_plain_loop_reproduces_the_evaluation(
    source, mask_format, history_length, action_repeat, seed
):
    kwargs = {"source": source, "mask_format": mask_format}
    config = make_config(action_repeat=action_repeat, **kwargs)
    policy = make_policy(config, seed=seed, history_length=history_length)
    policy, env, returns = type(policy).from_bytes(policy.to_bytes()), Masked(**kwargs), []
    for episode_seed in sample_conditions(config, 5).seeds.tolist():
        (observation, info), episode = env.reset(seed=episode_seed), policy.start_episode()
        total, flags = 0, []
        while not any(flags):
            mask = env.action_masks() if source == "method" else info.get("action_mask")
            observation, reward, *flags, info = env.step(episode.act(observation, mask))
            total += reward
        returns.append(total)
    # The policy's own action repeat applies, although the settings omit it.
    assert run_evaluation(policy, make_config(**kwargs), 5, 0).episodes.returns.tolist() == returns


def test_lengths_count_actions_and_the_time_limit_counts_environment_steps():
    settings = {"kwargs": {"source": "none"}, "action_repeat": 3, "max_episode_steps": 10}
    config = resolve_config(get_masked_id(), {"env": settings})
    assert run_evaluation(make_policy(config), config, 2, 0).episodes.lengths.tolist() == [4, 4]


def test_evaluation_accepts_an_environment_that_differs_only_in_its_mask():
    policy = make_policy(make_config(source="none"))
    assert run_evaluation(policy, make_config(), 2, 0).episodes.size == 2


@pytest.mark.parametrize("is_stochastic", [False, True])
def test_policy_applies_each_form_of_a_batch_of_masks(is_stochastic):
    policy, rng = make_policy(make_config(), is_stochastic=is_stochastic), np.random.default_rng(0)
    # As many rows as branches, and then as choices, so that swapped axes would fit.
    for count in (3, CHOICE_COUNT):
        indices = rng.integers([4, 2, 3], size=(count, 3))
        masks = np.zeros((count, CHOICE_COUNT), np.int8)
        np.put_along_axis(masks, OFFSETS + indices, 1, axis=1)
        for batch in (
            masks,
            masks.tolist(),
            list(map(FORMATS["dict"], masks)),
            tuple(np.split(masks, OFFSETS[1:], axis=1)),
            {"buttons": masks[:, 4:], "move": masks[:, :4]},
        ):
            actions = policy.act({"position": rng.random((count, 2))}, batch)
            assert (np.column_stack([actions["move"] + 1, actions["buttons"]]) == indices).all()


def test_mask_of_the_caller_restricts_the_mask_of_the_observation():
    policy = make_policy(make_config(source="observation"))
    observation = {"position": [0, 0], "action_mask": MASK}
    assert policy.act(observation, {"move": [1, 0, 1, 1]})["move"] == 1
    with pytest.raises(RingsparError, match="masks all choices of discrete element 0"):
        policy.act(observation, {"move": [1, 0, 0, 1]})


def test_policy_that_was_trained_with_a_separate_mask_requires_one():
    with pytest.raises(RingsparError, match="pass action_mask"):
        make_policy(make_config()).act({"position": [0, 0]})


def test_continuous_policy_refuses_a_mask():
    with pytest.raises(RingsparError, match="needs discrete actions"):
        make_random_policy(read_spaces(gymnasium.make("Pendulum-v1"))).act([0, 0, 0], [1])


def test_none_or_a_missing_key_masks_nothing():
    expected = [*MASK[:4], 1, 1, 1, 1, 1]
    for mask in ({"move": MASK[:4]}, (MASK[:4], None, None), {"move": MASK[:4], "aim": None}):
        assert CODEC.read_masks(mask).tolist() == expected


@pytest.mark.parametrize(
    ("mask", "batch_shape"),
    [
        (MASK * 2, ()),
        (MASK * np.nan, ()),
        (MASK.astype(str), ()),
        ("101010101", ()),
        ([], ()),
        ((MASK[:5], MASK[5:]), ()),
        ((MASK[:3], MASK[3:5], MASK[5:]), ()),
        ({"move": MASK[:5], "buttons": MASK[5:]}, ()),
        ({"moves": MASK[:4], "buttons": MASK[4:]}, ()),
        ({"move": MASK[:4], "aim": [1]}, ()),
        (np.tile(MASK, (2, 1)), ()),
        (np.tile(MASK, (2, 1)).T, (2,)),
        (np.tile(MASK, 2), (2,)),
        ([MASK], (2,)),
    ],
)
def test_malformed_mask_is_rejected(mask, batch_shape):
    with pytest.raises(RingsparError, match="expected action_mask to be"):
        CODEC.read_masks(mask, batch_shape)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.recursive(
        st.sampled_from([None, 0, 1, 2**70, np.nan, "1", b"1", MASK, MASK[:4], MASK[:2], MASK[:3]]),
        lambda parts: (
            st.lists(parts, max_size=4)
            | st.lists(parts, max_size=4).map(tuple)
            | st.dictionaries(st.sampled_from(["move", "aim", "buttons", 0]), parts)
        ),
        max_leaves=6,
    ),
    st.sampled_from([(), (1,), (3,)]),
)
def test_arbitrary_value_is_read_as_a_mask_or_rejected(value, batch_shape):
    try:
        masks = CODEC.read_masks(value, batch_shape)
    except RingsparError as error:
        assert "\n" not in str(error)
    else:
        assert (masks.shape, masks.dtype) == ((*batch_shape, CHOICE_COUNT), bool)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (MultiBinary(8), "one element for each choice"),
        (MultiDiscrete([3, 3, 3]), "must be a MultiBinary or Box"),
        (Tuple([MultiBinary(5), MultiBinary(4)]), r"\[4, 2, 3\], got \[5, 4\]"),
        (Dict(move=MultiBinary(4), keys=MultiBinary(5)), r"\['keys'\] must have the key"),
    ],
)
def test_observation_mask_that_does_not_fit_the_action_is_refused(space, message):
    env = Masked()
    env.observation_space = Dict(action_mask=space)
    with pytest.raises(RingsparError, match=message):
        read_spaces(env)
