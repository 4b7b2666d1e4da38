import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

from ringspar.envs.godot.protocol import parse_env_info
from ringspar.errors import RingsparError
from ringspar.onnx_export import export_godot_onnx
from tests.support.policies import make_policy_for_spaces, make_random_policy

BOX = spaces.Box(-1, 1, (3,))
ACTION_SPACES = {
    "continuous": {"turn": ("continuous", 2), "move": ("continuous", 1)},
    "discrete": {"turn": ("discrete", 4), "jump": ("discrete", 2)},
    "mixed": {"turn": ("continuous", 2), "jump": ("discrete", 3), "move": ("continuous", 1)},
}


def make_game_policy(actions, observation_keys=("obs",), **options):
    message = {
        "n_agents": 1,
        "observation_space": {key: {"space": "box", "size": [3]} for key in observation_keys},
        "action_space": {
            key: {"action_type": kind, "size": n} for key, (kind, n) in actions.items()
        },
    }
    return make_random_policy(parse_env_info(message).sides[0].spaces, **options)


def run_as_plugin(session, observation, actions):
    """The plugin's inference, which takes the output's width from the model's metadata."""
    feed = {key: np.float32([values]) for key, values in observation.items()}
    output, _ = session.run(["output", "state_outs"], feed | {"state_ins": np.ones(1, np.float32)})
    (width,) = (port.shape[1] for port in session.get_outputs() if port.name == "output")
    kinds, sizes = zip(*actions.values(), strict=True)
    stride = 1 if "discrete" not in kinds and sum(sizes) == width else 2
    remainder, result = output[0], {}
    for key, (kind, size) in actions.items():
        if kind == "discrete":  # only a logit above 0 can be selected
            result[key], remainder = remainder[:size].clip(0).argmax(), remainder[size:]
        else:
            result[key], remainder = remainder[:size].clip(-1, 1), remainder[stride * size :]
    assert not remainder.size
    return result


@pytest.mark.parametrize("keys", [("obs",), ("rays", "obs")])
@pytest.mark.parametrize("kind", ACTION_SPACES)
def test_plugin_decodes_the_policys_actions(kind, keys):
    policy, rng = make_game_policy(ACTION_SPACES[kind], keys), np.random.default_rng(0)
    session = onnxruntime.InferenceSession(export_godot_onnx(policy))
    for _ in range(40):
        observation = {key: rng.normal(0, 3, 3) for key in keys}
        actual = run_as_plugin(session, observation, ACTION_SPACES[kind])
        for key, expected in policy.act(observation).items():
            np.testing.assert_allclose(actual[key], expected, atol=1e-4)


def test_stochastic_policy_samples_in_the_model():
    actions = ACTION_SPACES["mixed"]
    policy = make_game_policy(actions, is_stochastic=True)
    session = onnxruntime.InferenceSession(export_godot_onnx(policy))
    results = [run_as_plugin(session, {"obs": [0, 0, 0]}, actions) for _ in range(200)]
    assert {result["jump"] for result in results} == {0, 1, 2}


def test_mask_in_the_observation_applies():
    actions = {"jump": ("discrete", 3)}
    policy = make_game_policy(actions, ("obs", "action_mask"))
    session = onnxruntime.InferenceSession(export_godot_onnx(policy))
    for choice, mask in enumerate(np.eye(3)):
        observation = {"obs": [0, 1, 2], "action_mask": mask}
        assert run_as_plugin(session, observation, actions) == {"jump": choice}


@pytest.mark.parametrize("action_space", [BOX, spaces.Discrete(3), spaces.MultiDiscrete([2, 3])])
def test_plain_observation_is_named_obs(action_space):
    session = onnxruntime.InferenceSession(
        export_godot_onnx(make_policy_for_spaces(BOX, action_space))
    )
    assert [port.name for port in session.get_inputs()] == ["obs", "state_ins"]


@pytest.mark.parametrize(
    ("observation_space", "action_space", "options", "expected"),
    [
        (BOX, BOX, {"history_length": 2}, "agent.history_length"),
        (BOX, BOX, {"action_repeat": 2}, "env.action_repeat"),
        (BOX, spaces.Discrete(2), {"has_separate_mask": True}, "no action mask"),
        (BOX, spaces.Box(-2, 2, (1,)), {}, r"span \[-2, 2\]"),
        (BOX, spaces.Discrete(2, start=1), {}, "choices from 0"),
        (spaces.Discrete(2), BOX, {}, "arrays of floats"),
        (spaces.Tuple([BOX]), BOX, {}, "arrays of floats"),
        (spaces.Dict(camera_2d=BOX), BOX, {}, "arrays of floats"),
        (spaces.Dict(output=BOX), BOX, {}, "reserves"),
    ],
)
def test_inexpressible_policy_is_refused(observation_space, action_space, options, expected):
    with pytest.raises(RingsparError, match=expected):
        export_godot_onnx(make_policy_for_spaces(observation_space, action_space, **options))
