import contextlib
import copy
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.envs.godot.protocol import GameCodec, decode_message, encode_message, parse_env_info
from ringspar.errors import RingsparError
from tests.support.engine_game import Game

ENV_INFO = json.loads(json.dumps(Game(policies=["a", "b", "a"]).handle_env_info({})))
STEP = Game(policies=["a", "b", "a"], length=1).handle_action(
    {"action": [{"move": [0], "jump": 0}] * 3}
)
JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from([0, 1, 2, 8192, 10**400, "box", "discrete", "obs", "\ud800"])
    | st.floats()
    | st.text(max_size=4),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.text(max_size=4), children, max_size=3)
    ),
    max_leaves=6,
)


def list_paths(value, path=()):
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    return [path, *(found for key in keys for found in list_paths(value[key], (*path, key)))]


def replace_value(message, path, value):
    parent = message = copy.deepcopy(message)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    return message


def describe_game(observation_space, action_space=ENV_INFO["action_space"][0]):
    message = {"n_agents": 1, "observation_space": observation_space, "action_space": action_space}
    return parse_env_info(message)


def test_message_is_decoded_only_once_complete():
    data = encode_message(STEP)
    assert [decode_message(data[:end], "step") for end in range(len(data))] == [None] * len(data)
    assert decode_message(data, "step") == STEP


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ((2**24 + 1).to_bytes(4, "little"), "at most 16,777,216 bytes"),
        (encode_message(STEP) * 2, "further bytes"),
        (encode_message({"type": "reset"}), "type 'step', got 'reset'"),
        (encode_message("step"), "type 'step'"),
        (b"\x01\0\0\0\xff", "not valid JSON"),
        ((10**5).to_bytes(4, "little") + b"[" * 10**5, "not valid JSON"),
    ],
    ids=["size", "two", "type", "text", "encoding", "depth"],
)
def test_invalid_message_is_rejected(data, expected):
    with pytest.raises(RingsparError, match=expected):
        decode_message(data, "step")


@given(st.binary(max_size=40), st.booleans())
def test_fuzzed_bytes_raise_only_ringspar_errors(body, has_header):
    with contextlib.suppress(RingsparError):
        decode_message(len(body).to_bytes(4, "little") * has_header + body, "step")


@settings(max_examples=250, deadline=None)
@given(st.sampled_from(list_paths(ENV_INFO)[2:]), JSON_VALUES)
def test_fuzzed_env_info_raises_only_ringspar_errors(path, value):
    with contextlib.suppress(RingsparError):
        GameCodec(parse_env_info(replace_value(ENV_INFO, path, value)))


@settings(max_examples=250, deadline=None)
@given(st.sampled_from(list_paths(STEP)[2:]), JSON_VALUES)
def test_fuzzed_step_is_rejected_or_finite(path, value):
    with contextlib.suppress(RingsparError):
        reply = GameCodec(parse_env_info(ENV_INFO)).parse_reply(replace_value(STEP, path, value))
        assert [rows.shape for rows in reply.observations] == [(2, 3), (1, 3)]
        assert reply.rewards.shape == reply.done.shape == (3,)
        assert all(np.isfinite(array).all() for array in (*reply.observations, reply.rewards))


def test_policy_names_give_the_sides():
    sides = parse_env_info(ENV_INFO, "b").sides
    assert [(side.name, side.agents) for side in sides] == [("b", (1,)), ("a", (0, 2))]
    assert [field.path for field in sides[0].spaces.action_fields] == [("move",), ("jump",)]


@pytest.mark.parametrize(
    ("path", "value", "expected"),
    [
        (("n_agents",), 5000, "n_agents: .* 4096, got 5000"),
        (("n_agents",), 2, "an entry for each of 2 agents"),
        (("action_space", 2, "move", "size"), 2, "agents 0 and 2 share the policy a"),
        (("action_space", 1, "move", "size"), 2000, "action has 2,001 elements"),
        (("observation_space", 1, "obs", "size"), [8192, 8192], "67,108,864 elements"),
        (("observation_space", 1, "obs", "space"), "repeated", "'box' or 'discrete'"),
        (("agent_policy_names", 1), "a\n", "printable"),
    ],
)
def test_invalid_env_info_names_its_cause(path, value, expected):
    with pytest.raises(RingsparError, match=expected):
        parse_env_info(replace_value(ENV_INFO, path, value))


def test_images_discrete_fields_and_flat_arrays_are_read():
    game = describe_game(
        {
            "grid": {"space": "box", "size": [2.0, 1.0]},
            "camera_2d": {"space": "box", "size": [1, 1, 2]},
            "mode": {"space": "discrete", "size": 3},
        }
    )
    observation = {"grid": [0.5, True], "camera_2d": "00ff", "mode": 2, "unused": "text"}
    reply = GameCodec(game).parse_reply({"type": "reset", "obs": [observation]})
    assert reply.observations[0].tolist() == [[0, 255, 0.5, 1, 0, 0, 1]]
