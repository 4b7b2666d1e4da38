"""Masks, states and sampling in the policy service and its client."""

import dataclasses
import json
from contextlib import suppress

import grpc
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry

from ringspar.core.limits import MAX_MESSAGE_BYTES
from ringspar.errors import RingsparError
from ringspar.policy.state_bounds import StateBounds
from ringspar.rpc import policy_messages
from ringspar.rpc.channel import open_channel
from ringspar.v1 import policy_pb2
from ringspar.v1.policy_pb2_grpc import PolicyStub
from ringspar_policy.servicer import PolicyServicer
from tests.support.policies import make_policy_for_spaces, write_run
from tests.support.policy_service import (
    POLICY_TOKEN,
    RINGSPAR,
    TIMEOUT_SECONDS,
    run_command,
    serve_in_process,
    serve_policy,
)

VECTOR = Box(-1, 1, (3,))
# Its state is a history step of 3 + 1 + 3 + 1, the held steer and gear, and the steps left.
POLICY = make_policy_for_spaces(
    VECTOR,
    Dict(gear=Discrete(3, start=5), steer=Box(-2, 2, (1,))),
    has_separate_mask=True,
    action_repeat=3,
    history_length=1,
    is_stochastic=True,
)
OBSERVATION = {"values": [1, 2, 3], "action_mask": [1, 1, 0], "state": [0] * 11}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serve_policy(write_run(tmp_path_factory.mktemp("run"), POLICY).path) as service:
        yield service


@pytest.fixture(scope="module")
def client(service):
    with service.create_client() as client:
        yield client


def call_act(address, observations):
    with open_channel(address, token=POLICY_TOKEN) as channel:
        request = policy_pb2.ActRequest(observations=observations)
        return PolicyStub(channel).Act(request, timeout=TIMEOUT_SECONDS)


def assert_invalid_argument(address, observations, message):
    with pytest.raises(grpc.RpcError) as raised:
        call_act(address, observations)
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert message in raised.value.details()


def replace_state_element(index, value):
    return {"state": [value if column == index else 0 for column in range(11)]}


def test_describe_lists_action_fields_mask_and_state(service):
    with service.open_channel() as channel:
        description = PolicyStub(channel).Describe(policy_pb2.DescribeRequest())
    gear, steer = description.action_fields
    assert (gear.name, gear.categories, gear.first_categories) == ("action.gear", [3], [5])
    assert (steer.name, steer.shape, steer.dtype) == ("action.steer", [1], "float32")
    assert description.has_separate_mask and description.is_stochastic
    assert (description.state_size, description.action_repeat) == (11, 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"action_mask": []}, "3 numbers for action_mask, got 0 in observations[1]"),
        ({"action_mask": [1, 1]}, "3 numbers for action_mask, got 2"),
        ({"action_mask": [1, 2, 1]}, "values of 0 or 1"),
        ({"action_mask": [1, np.nan, 1]}, "values of 0 or 1"),
        ({"action_mask": [0, 0, 0]}, "masks all choices"),
        ({"state": []}, "11 numbers for state, got 0 in observations[1]: send zeros"),
        ({"state": [0] * 12}, "11 numbers for state, got 12"),
        (replace_state_element(0, np.nan), "got nan at index 0 in observations[1]"),
        (replace_state_element(0, np.inf), "got inf at index 0"),
        (replace_state_element(3, 1.5), "got 1.5 at index 3"),
        (replace_state_element(7, 0.5), "got 0.5 at index 7"),
        (replace_state_element(9, 3), "got 3 at index 9"),
        (replace_state_element(9, -1), "got -1 at index 9"),
        (replace_state_element(10, 3), "got 3 at index 10"),
    ],
)
def test_invalid_mask_or_state_is_invalid_argument(service, changes, message):
    assert_invalid_argument(service.address, [OBSERVATION, OBSERVATION | changes], message)


def test_caller_that_omits_every_state_gets_an_error(service, client):
    assert_invalid_argument(service.address, [OBSERVATION | {"state": []}], "numbers for state")
    with pytest.raises(RingsparError, match="start_episode"):
        client.act([1, 2, 3], [1, 1, 1])


def test_seeded_episode_repeats_despite_failed_calls(client):
    def run_episode(seed, has_failures=False):
        episode, actions = client.start_episode(seed), []
        for _ in range(9):
            if has_failures:
                with pytest.raises(RingsparError, match="masks all"):
                    episode.act([1, 2, 3], [0, 0, 0])
            actions.append(episode.act([1, 2, 3], [1, 1, 1])["steer"].item())
        return actions

    actions = run_episode(1)
    assert actions == np.repeat(actions[::3], 3).tolist() and len(set(actions)) == 3
    assert actions == run_episode(1, has_failures=True) != run_episode(2)
    assert run_episode(None) != run_episode(None)


def test_episode_rejects_a_batch_and_a_missing_mask(client):
    with pytest.raises(RingsparError, match="one observation, got a batch of 2"):
        client.start_episode().act(np.zeros((2, 3)), np.ones((2, 3)))
    with pytest.raises(RingsparError, match="action_mask"):
        client.start_episode().act([1, 2, 3])


def test_mask_is_optional_for_each_observation():
    policy = make_policy_for_spaces(VECTOR, MultiDiscrete([2, 3]))
    observations = np.random.default_rng(0).uniform(-1, 1, (2, 3))
    masks = [[1, 0, 0, 1, 0], [0, 1, 0, 0, 1]]
    with serve_in_process(policy) as client:
        np.testing.assert_equal(client.act(observations), policy.act(observations))
        assert client.act(observations, masks).tolist() == [[0, 1], [1, 2]]
        batch = [{"values": [1, 2, 3]}, {"values": [1, 2, 3], "action_mask": masks[0]}]
        actions = call_act(client.address, batch).actions_by_field
    expected = [policy.act([1, 2, 3]).tolist(), [0, 1]]
    assert [action.fields["action"].values for action in actions] == expected


def test_stateless_box_policy_sets_no_new_field_and_takes_no_mask_or_state():
    policy = make_policy_for_spaces(VECTOR, VECTOR)
    description = policy_messages.build_description(policy, "version")
    assert [field.number for field, _ in description.ListFields()] == [1, 2, 3, 4, 5, 6, 7]
    with serve_in_process(policy) as client:
        response = call_act(client.address, [{"values": [1, 2, 3]}])
        assert [field.name for field, _ in response.ListFields()] == ["actions", "policy_version"]
        for name in ("action_mask", "state"):
            assert_invalid_argument(
                client.address, [{"values": [1, 2, 3], name: [1]}], "takes none"
            )
        with pytest.raises(RingsparError, match="needs discrete actions"):
            client.act([1, 2, 3], [1])


@pytest.mark.parametrize("observation_size", [1, 500])
def test_maximum_batch_with_states_fits_in_a_message(observation_size):
    policy = make_policy_for_spaces(
        Box(-1, 1, (observation_size,)), MultiBinary(40), history_length=4, has_separate_mask=True
    )
    count = policy_messages.get_max_batch_size(policy.spaces, policy.state_size)
    assert MAX_MESSAGE_BYTES / 2 < 4 * policy.state_size * count < MAX_MESSAGE_BYTES
    observation = {
        "fields": {"observation": {"values": [0] * observation_size}},
        "action_mask": [1] * 80,
        "state": [0] * policy.state_size,
    }
    with serve_in_process(policy) as client:
        assert len(call_act(client.address, [observation] * count).next_states) == count


def test_unservable_policies_are_rejected_on_load():
    servicer = PolicyServicer(CollectorRegistry())
    oversized = dataclasses.replace(
        make_policy_for_spaces(Box(0, 1, (8192,)), VECTOR), history_length=256
    )
    with pytest.raises(RingsparError, match="does not fit in a message"):
        servicer.load_policy(oversized)
    ambiguous = Dict({"a.b": Discrete(2), "a": Dict(b=Discrete(2))})
    with pytest.raises(RingsparError, match=r"both named 'action\.a\.b'"):
        servicer.load_policy(make_policy_for_spaces(VECTOR, ambiguous))
    servicer.load_policy(make_policy_for_spaces(VECTOR, VECTOR, history_length=1))
    with pytest.raises(RingsparError, match="has history_length 2"):
        servicer.load_policy(make_policy_for_spaces(VECTOR, VECTOR, history_length=2))


def generate_arrays(valid):
    """Valid arrays with one arbitrary element, and arbitrary arrays."""
    numbers = st.floats(width=32) | st.integers(-1, 3)
    mutated = st.builds(
        lambda index, value: [*valid[:index], value, *valid[index + 1 :]],
        st.integers(0, len(valid) - 1),
        numbers,
    )
    return st.just(valid) | mutated | st.lists(numbers, max_size=12)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.fixed_dictionaries({key: generate_arrays(value) for key, value in OBSERVATION.items()}))
def test_fuzzed_request_is_rejected_or_gives_an_allowed_action_and_a_valid_state(observation):
    servicer, response = PolicyServicer(CollectorRegistry()), None
    servicer.load_policy(POLICY)
    with suppress(RingsparError):
        response = servicer.Act(policy_pb2.ActRequest(observations=[observation], seed=0), None)
    if response:
        fields = response.actions_by_field[0].fields
        assert observation["action_mask"][int(fields["action.gear"].values[0]) - 5] == 1
        assert -2 <= fields["action.steer"].values[0] <= 2
        StateBounds(POLICY).check_states(np.float32([response.next_states[0].values]))


def test_export_command_lists_every_port(tmp_path):
    write_run(tmp_path, POLICY)
    completed = run_command(*RINGSPAR, "export", tmp_path, "--onnx", tmp_path / "model", "--json")
    result = json.loads(completed.stdout)
    assert [port["name"] for port in result["inputs"]] == ["observation", "action_mask", "state"]
    assert [port["name"] for port in result["outputs"]] == [
        "action.gear",
        "action.steer",
        "next_state",
    ]
    assert result["output"] == {"name": "action.gear", "dtype": "int64", "shape": ["batch"]}
