"""Raw observations in, actions out: in Python and in ONNX."""

import dataclasses

import numpy as np
import onnxruntime
import pytest

from ringspar.core.spaces import ObservationField, Spaces
from ringspar.errors import RingsparError
from ringspar.onnx_export import build_model, export_onnx, verify_model
from ringspar.policy.inference import Policy
from tests.support.policies import (
    make_nested_observations,
    make_nested_policy,
    make_onnx_inputs,
    make_random_policy,
    stack_observations,
)


def test_fields_are_concatenated_in_key_order_with_one_hot_encoding():
    observation = {
        "sensors": {"mode": -1, "grid": [[1, 2], [3, 4]]},
        "position": [1000, 1001],
        "action": ([1, 0], [2, 6]),
    }
    row = make_nested_policy().codec.flatten_observations(observation)
    assert row.tolist() == [1, 0, 0, 1, 0, 1, 0, 1000, 1001, 1, 2, 3, 4, 1, 0, 0]


def test_all_batch_formats_give_the_same_actions():
    policy, observations = make_nested_policy(), make_nested_observations(7)
    expected = np.array([policy.act(observation) for observation in observations])
    assert expected.shape == (7, 2, 1) and expected.dtype == np.float32
    assert 2 < expected.min() < expected.max() - 0.5 < 4.5
    for batch in (
        observations,
        stack_observations(observations),
        make_nested_observations(7, reverse=True),
    ):
        np.testing.assert_allclose(policy.act(batch), expected, atol=1e-5, rtol=0)
    assert policy.act(observations[:1]).shape == (1, 2, 1)
    assert policy.act([]).shape == (0, 2, 1)
    assert (Policy.from_bytes(policy.to_bytes()).act(observations[0]) == expected[0]).all()


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ([1, 2], r"to have shape \(3,\), got \(2,\)"),
        (np.zeros((7, 4)), r"to have shape \(7, 3\), got \(7, 4\)"),
        (0.5, r"to have shape \(3,\), got \(\)"),
        ([1, np.nan, 3], "finite as float32, got nan at index 1"),
        ([[1, 2, 3], [1e39, 2, 3]], "finite as float32, got inf"),
        ([3e38, -3e38, 3e38], "overflows"),
        ([[1, 2, 3], [1]], "to be numbers of shape"),
        (["1", "2", "3"], "to be numbers of shape"),
        ((np.zeros(3), {}), "got a tuple of length 2"),
        ({"speed": 1}, r"got a dict with the keys \['speed'\]"),
    ],
)
def test_invalid_observation_error_names_expected_and_actual(observation, message):
    with pytest.raises(RingsparError, match=message):
        make_random_policy(Spaces.create_flat(3, 1), scale=0.1).act(observation)


@pytest.mark.parametrize("mode", [2, -2, 0.5, np.nan])
def test_unknown_discrete_value_is_rejected(mode):
    [observation] = make_nested_observations(1)
    observation["sensors"]["mode"] = mode
    with pytest.raises(RingsparError, match=rf"\['mode'\] .* from -1 to 1, got {mode}"):
        make_nested_policy().act(observation)


@pytest.mark.parametrize("count", [1, 7])
def test_onnx_actions_match_the_policy(count):
    policy, observations = make_nested_policy(), make_nested_observations(count)
    session = onnxruntime.InferenceSession(export_onnx(policy))
    [actions] = session.run(["action"], make_onnx_inputs(observations))
    np.testing.assert_allclose(actions, policy.act(observations), atol=1e-5, rtol=0, strict=True)


@pytest.mark.parametrize(("name", "value"), [("sensors.mode", 99), ("position", np.nan)])
def test_onnx_gives_nan_only_for_an_invalid_observation(name, value):
    inputs = make_onnx_inputs(make_nested_observations(2))
    inputs[name][0] = value
    [actions] = onnxruntime.InferenceSession(export_onnx(make_nested_policy())).run(
        ["action"], inputs
    )
    assert np.isnan(actions[0]).all() and np.isfinite(actions[1]).all()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_onnx_preserves_action_dtype_bounds_and_field_name(dtype):
    spaces = Spaces(
        fields=(ObservationField(path=("action",)),),
        action_shape=(),
        action_low=(-10,),
        action_high=(30,),
        action_dtype=dtype,
    )
    policy, values = make_random_policy(spaces), np.float32([-1e6, 1e6])
    session = onnxruntime.InferenceSession(export_onnx(policy))
    [actions] = session.run(["action_"], {"action": values})
    assert actions.dtype == dtype and ((actions >= -10) & (actions <= 30)).all()
    np.testing.assert_allclose(actions, policy.act({"action": values}), atol=1e-5)


def test_verification_rejects_a_different_model():
    policy = make_nested_policy()
    shifted = dataclasses.replace(policy, observation_mean=policy.observation_mean + 0.01)
    with pytest.raises(RingsparError, match="differ from the policy's"):
        verify_model(build_model(shifted).SerializeToString(), policy)
