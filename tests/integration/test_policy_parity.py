"""Python, ONNX and the policy service return the same actions over whole episodes."""

import functools
import operator

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.onnx_export import TracingSession, export_onnx, get_ports
from ringspar.policy.inference import create_sampling_rng
from ringspar.policy.onnx_graph import get_action_fields
from ringspar.policy.state_bounds import StateBounds
from ringspar.rpc import policy_messages
from ringspar.rpc.channel import open_channel
from ringspar.v1.policy_pb2_grpc import PolicyStub
from tests.support.policies import make_policy_for_spaces
from tests.support.policy_service import POLICY_TOKEN, serve_in_process

STEP_COUNT = 12
# Each is in the table of supported operators in Unity's manual.
PORTABLE_OPERATORS = {
    *("Abs", "Add", "And", "ArgMax", "Cast", "Concat", "Div", "Equal", "Floor", "Gather", "Gemm"),
    *("Greater", "GreaterOrEqual", "IsNaN", "LessOrEqual", "Log", "Max", "Min", "Mul", "Neg"),
    *("Not", "Pad", "RandomNormalLike", "RandomUniformLike", "ReduceMax", "ReduceMin"),
    *("ReduceSum", "Relu", "Reshape", "Slice", "Sub", "Tanh", "Where"),
}

shapes = st.sampled_from([(), (1,), (3,), (2, 2)])
float_types = st.sampled_from([np.float16, np.float32, np.float64])
leaf_spaces = st.one_of(
    st.builds(Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    st.builds(MultiDiscrete, st.sampled_from([[2, 5, 3], [[2, 3], [4, 1]]])),
    st.builds(MultiBinary, st.sampled_from([1, 3, (2, 2)])),
    st.builds(Box, st.just(0), st.just(3), shapes, st.sampled_from([np.uint8, np.int32])),
    st.builds(Box, st.sampled_from([-2, 0.5]), st.sampled_from([1, 3]), shapes, float_types),
)
# Two of the keys collide with the names of the model's own inputs and outputs.
keys = st.sampled_from(["action", "state", "move"])
nested_spaces = st.recursive(
    leaf_spaces,
    lambda children: (
        st.lists(children, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(keys, children, min_size=1).map(lambda items: Dict([*items.items()]))
    ),
    max_leaves=4,
)


@st.composite
def generate_episodes(draw, is_stochastic):
    """A policy, its action space, and each step's observation, `action_mask` and effective mask."""
    observation_space, action_space = draw(nested_spaces), draw(nested_spaces)
    seed = draw(st.integers(0, 2**16))
    sizes = make_policy_for_spaces(observation_space, action_space).spaces.branch_sizes
    is_observed, is_separate = (bool(sizes) and draw(st.booleans()) for _ in range(2))
    if is_observed:
        observation_space = Dict(a=observation_space, action_mask=MultiBinary(sum(sizes)))
    policy = make_policy_for_spaces(
        observation_space,
        action_space,
        has_separate_mask=is_separate,
        action_repeat=draw(st.sampled_from([1, 2, 4])),
        history_length=draw(st.sampled_from([0, 1, 3])),
        is_stochastic=is_stochastic,
        seed=seed,
        mean=0.3,
        scale=1.5,
    )
    observation_space.seed(seed)
    rng, steps = np.random.default_rng(seed), []
    for _ in range(STEP_COUNT):
        masks = rng.random((2, sum(sizes))) < 0.75
        if sizes:
            masks[:, policy.spec.action_codec.offsets + rng.integers(sizes)] = True
        observation = observation_space.sample()
        if is_observed:
            observation["action_mask"] = masks[0].astype(np.int8)
        effective_mask = masks[[is_observed, is_separate]].all(0)
        steps.append((observation, masks[1] if is_separate else None, effective_mask))
    return policy, action_space, steps


def get_leaves(fields, value):
    return [functools.reduce(operator.getitem, field.path, value) for field in fields]


def assert_same_action(policy, actual_leaves, expected_action):
    fields = get_action_fields(policy.spaces)
    expected_leaves = get_leaves(fields, expected_action)
    for field, actual, expected in zip(fields, actual_leaves, expected_leaves, strict=True):
        assert np.shape(actual) == field.shape
        tolerance = 0 if field.categories else 4e-3 if field.dtype == "float16" else 1e-4
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def assert_allowed(policy, leaves, mask):
    indices = [
        index
        for field, leaf in zip(get_action_fields(policy.spaces), leaves, strict=True)
        if field.categories
        for index in np.ravel(leaf) - field.first_categories
    ]
    assert mask[policy.spec.action_codec.offsets + np.array(indices, np.int64)].all()


def export_portable_model(policy):
    model = export_onnx(policy)
    assert {node.op_type for node in onnx.load_from_string(model).graph.node} <= PORTABLE_OPERATORS
    return model


@settings(max_examples=80, deadline=None, derandomize=True)
@given(generate_episodes(is_stochastic=False))
def test_deterministic_episodes_match(episode):
    policy, action_space, steps = episode
    session, (ports, _) = (
        onnxruntime.InferenceSession(export_portable_model(policy)),
        get_ports(policy),
    )
    fields, state = get_action_fields(policy.spaces), np.zeros(policy.state_size)
    with serve_in_process(policy) as client:
        assert (client.spaces, client.state_size) == (policy.spaces, policy.state_size)
        local_episode, remote_episode = policy.start_episode(), client.start_episode()
        for observation, mask, effective_mask in steps:
            expected = local_episode.act(observation, mask)

            remote_action = remote_episode.act(observation, mask)
            assert action_space.contains(remote_action)
            assert type(remote_action) is type(expected)
            assert_same_action(policy, get_leaves(fields, remote_action), expected)

            arrays = get_leaves(policy.spaces.fields, observation)
            arrays += [array for array in (mask, state) if array is not None and array.size]
            feed = {
                port.name: np.array([array], port.dtype)
                for port, array in zip(ports, arrays, strict=True)
            }
            leaves = [output[0] for output in session.run(None, feed)]
            if policy.state_size:
                state = leaves.pop()
            assert_same_action(policy, leaves, expected)
            assert_allowed(policy, leaves, effective_mask)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(generate_episodes(is_stochastic=True))
def test_stochastic_onnx_episodes_match_given_the_same_noise(episode):
    policy, _, steps = episode
    session = TracingSession(export_portable_model(policy), policy)
    state, onnx_states = np.zeros((2, 1, policy.state_size), np.float32)
    codec = policy.spec.action_codec
    for observation, mask, effective_mask in steps:
        rows = policy.codec.flatten_observations(observation)[None]
        masks = None if mask is None else mask[None]
        outputs, noise = session.run_step(rows, masks, onnx_states)
        unit_actions, state = policy.step(rows, masks, state, noise)
        if policy.state_size:
            onnx_states = outputs.pop()
            StateBounds(policy).check_states(onnx_states)
        leaves = [output[0] for output in outputs]
        assert_same_action(policy, leaves, codec.decode_actions(unit_actions[0]))
        assert_allowed(policy, leaves, effective_mask)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(generate_episodes(is_stochastic=True), st.integers(0, 2**64 - 1))
def test_seeded_batch_request_matches_policy_step(episode, seed):
    """Every observation is in a different episode, and is repeated for three steps."""
    policy, _, steps = episode
    observations, masks, _ = zip(*steps, strict=True)
    masks = np.array(masks) if policy.spaces.has_separate_mask else None
    rows = np.array([policy.codec.flatten_observations(item) for item in observations])
    states, codec = np.zeros((len(rows), policy.state_size), np.float32), policy.spec.action_codec
    with (
        serve_in_process(policy) as client,
        open_channel(client.address, token=POLICY_TOKEN) as channel,
    ):
        for _ in range(3):
            request = policy_messages.build_request(policy.codec, rows)
            request.seed = seed
            for index, observation in enumerate(request.observations):
                observation.state.extend(states[index].tolist())
                observation.action_mask.extend([] if masks is None else map(float, masks[index]))
            response = PolicyStub(channel).Act(request)
            unit_actions, states = policy.step(rows, masks, states, create_sampling_rng(seed))
            actions = policy_messages.parse_actions(policy.spaces, codec, response, (len(rows),))
            np.testing.assert_equal(actions, codec.decode_actions(unit_actions))
            next_states = [state.values[:] for state in response.next_states]
            assert next_states == (states.tolist() if policy.state_size else [])


def test_episodes_sample_the_same_mixed_strategy_everywhere():
    policy = make_policy_for_spaces(
        Box(0, 1, (1,)), Discrete(4), has_separate_mask=True, is_stochastic=True
    )
    policy.weights[:] = 0
    policy.weights[-4:] = np.log([0.1, 0.6, 5, 0.3])  # the logits' bias
    observation, mask, count = np.ones(1, np.float32), np.float32([1, 1, 0, 1]), 500
    session = onnxruntime.InferenceSession(export_onnx(policy))
    inputs = {"observation": observation[None], "action_mask": mask[None]}
    with serve_in_process(policy) as client:
        samples = [
            [policy.start_episode().act(observation, mask) for _ in range(count)],
            [client.start_episode().act(observation, mask) for _ in range(count)],
            [session.run(None, inputs)[0].item() for _ in range(count)],
        ]
    for actions in samples:  # unseeded, so the tolerance is 5 standard errors
        frequencies = np.bincount(actions, minlength=4) / count
        assert frequencies == pytest.approx([0.1, 0.6, 0, 0.3], abs=0.11) and not frequencies[2]
