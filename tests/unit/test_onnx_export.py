"""The ONNX model's ports, invalid inputs, sampling and verification."""

import dataclasses

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from ringspar.errors import RingsparError
from ringspar.onnx_export import build_model, export_onnx, get_ports, verify_model
from tests.support.policies import make_policy_for_spaces

VECTOR = Box(-1, 1, (3,))
MIXED_ACTIONS = Dict(gear=Discrete(3, start=5), steer=Box(-2, 2, (1,)))


def make_stateful_policy(**options):
    """Its state is a history step of 3 + 1 + 3 + 1, the held steer and gear, and the steps left."""
    defaults = {"has_separate_mask": True, "action_repeat": 3, "history_length": 1}
    return make_policy_for_spaces(VECTOR, MIXED_ACTIONS, **(defaults | options))


def make_inputs(count):
    return {
        "observation": np.full((count, 3), 0.5, np.float32),
        "action_mask": np.ones((count, 3), np.float32),
        "state": np.zeros((count, 11), np.float32),
    }


@pytest.fixture(scope="module")
def session():
    return onnxruntime.InferenceSession(export_onnx(make_stateful_policy()))


def test_ports_name_each_action_field_the_mask_and_the_state(session):
    assert [(port.name, port.type, port.shape) for port in session.get_inputs()] == [
        ("observation", "tensor(float)", ["batch", 3]),
        ("action_mask", "tensor(float)", ["batch", 3]),
        ("state", "tensor(float)", ["batch", 11]),
    ]
    assert [(port.name, port.type, port.shape) for port in session.get_outputs()] == [
        ("action.gear", "tensor(int64)", ["batch"]),
        ("action.steer", "tensor(float)", ["batch", 1]),
        ("next_state", "tensor(float)", ["batch", 11]),
    ]


def test_observation_fields_keep_their_names_in_a_collision():
    policy = make_policy_for_spaces(
        Dict(state=VECTOR, action=VECTOR), MultiBinary(2), history_length=1
    )
    names = [[port.name for port in ports] for ports in get_ports(policy)]
    assert names == [["action", "state", "state_"], ["action_", "next_state"]]


@pytest.mark.parametrize("name", ["state", "action_mask"])
def test_missing_or_misshapen_input_raises(session, name):
    inputs = make_inputs(2)
    with pytest.raises(ValueError, match=name):
        session.run(None, {key: value for key, value in inputs.items() if key != name})
    with pytest.raises(Exception, match="invalid dimensions"):
        session.run(None, inputs | {name: inputs[name][:, 1:]})


@pytest.mark.parametrize(
    ("name", "column", "value"),
    [
        ("observation", 0, np.nan),
        ("observation", 0, -np.inf),
        ("action_mask", slice(None), 0),
        ("action_mask", 0, 0.5),
        ("action_mask", 0, -1),
        ("action_mask", 0, np.nan),
        ("state", 0, np.inf),
        ("state", 0, np.nan),
        ("state", 3, 1.5),
        ("state", 4, 0.5),
        ("state", 9, 3),
        ("state", 9, -1),
        ("state", 10, 3),
    ],
)
def test_invalid_row_is_outside_the_action_space_and_keeps_its_state(session, name, column, value):
    inputs = make_inputs(2)
    expected = session.run(None, inputs)
    inputs[name][0, column] = value
    gear, steer, next_state = outputs = session.run(None, inputs)
    assert gear[0] == 4 and np.isnan(steer[0]).all()
    np.testing.assert_array_equal(next_state[0], inputs["state"][0])
    np.testing.assert_equal([output[1] for output in outputs], [output[1] for output in expected])


def test_all_zero_observed_mask_gives_minus_one():
    policy = make_policy_for_spaces(Dict(action_mask=MultiBinary(3)), Discrete(3))
    session = onnxruntime.InferenceSession(export_onnx(policy))
    [actions] = session.run(None, {"action_mask": np.float32([[0, 0, 0], [0, 0, 1]])})
    assert actions.tolist() == [-1, 2]


def test_allowed_choice_beats_a_masked_one_with_any_score():
    policy = make_policy_for_spaces(VECTOR, Discrete(3), has_separate_mask=True)
    policy.weights[-3:] = 3e38, -3.4e38, 3e38  # the output layer's bias
    inputs = {"observation": np.zeros((1, 3), np.float32), "action_mask": np.float32([[0, 1, 0]])}
    assert onnxruntime.InferenceSession(export_onnx(policy)).run(None, inputs)[0].tolist() == [1]


def test_samples_have_the_policys_distribution():
    policy, count = make_stateful_policy(is_stochastic=True), 40_000
    inputs = make_inputs(count)
    inputs["action_mask"][:, 1] = 0
    session = onnxruntime.InferenceSession(export_onnx(policy))
    gear, steer, _ = session.run(None, inputs)
    unit_actions, _ = policy.step(*inputs.values(), np.random.default_rng(0))
    expected = policy.spec.action_codec.decode_actions(unit_actions)
    # The tolerances are at least 7 standard errors, since the model's samples are unseeded.
    assert set(gear.tolist()) == {5, 7}
    assert (gear == 5).mean() == pytest.approx((expected["gear"] == 5).mean(), abs=0.025)
    quartiles = np.quantile(expected["steer"], [0.25, 0.5, 0.75])
    assert (steer < quartiles).mean(0) == pytest.approx([0.25, 0.5, 0.75], abs=0.025)
    assert (session.run(None, inputs)[1] != steer).any()


@pytest.mark.parametrize("is_stochastic", [False, True])
@pytest.mark.parametrize("action_space", [Discrete(4), VECTOR])
def test_verification_rejects_other_weights(action_space, is_stochastic):
    policy, other = (
        make_policy_for_spaces(VECTOR, action_space, is_stochastic=is_stochastic, seed=seed)
        for seed in (0, 1)
    )
    with pytest.raises(RingsparError, match="actions differ from the policy's"):
        verify_model(build_model(other).SerializeToString(), policy)


def test_verification_rejects_a_different_state_update():
    model = build_model(make_stateful_policy(action_repeat=4)).SerializeToString()
    with pytest.raises(RingsparError, match="next states differ"):
        verify_model(model, make_stateful_policy())


def test_verification_rejects_a_model_that_does_not_sample():
    policy = make_policy_for_spaces(VECTOR, Discrete(4))
    stochastic = dataclasses.replace(policy, is_stochastic=True)
    with pytest.raises(RingsparError, match="stochastic"):
        verify_model(export_onnx(policy), stochastic)


def test_untrained_policy_with_nearly_equal_scores_exports():
    policy = make_policy_for_spaces(VECTOR, MultiBinary(1024), history_length=2)
    policy.weights[:] = policy.spec.create_initial_weights(0)[: policy.weights.size]
    assert len(onnx.load_from_string(export_onnx(policy)).graph.output) == 2
