"""`env.wrappers`: their order and arguments, and which of them a worker allows."""

import re
import sys
from contextlib import closing

import pytest

from ringspar.config.redaction import redact_secrets
from ringspar.envs.allow import build_allow_list, can_load_code
from ringspar.errors import RingsparError
from ringspar.evaluation.scoring import evaluate_policy
from ringspar.rpc.settings import decode_settings, encode_settings
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config
from tests.support.policies import make_random_policy
from tests.support.toy_envs import get_toy_id

MODULE = "tests.support.rendered_envs"
ADD_REWARD = {"name": f"{MODULE}:AddReward", "kwargs": {"bonus": 2.0}}
CLIP_REWARD = {"name": "ClipReward", "kwargs": {"max_reward": 1.5}}


def make_wrapped_env(wrappers, scenario="Pendulum-v1", allow_list=None):
    loaded = load_scenario(resolve_config(scenario, {"env.wrappers": wrappers}))
    loaded.allow_list = allow_list
    return closing(loaded.make_env(2))


@pytest.mark.parametrize("name", ["Counter", "CounterSameStep"])
@pytest.mark.parametrize(
    ("wrappers", "expected"), [([ADD_REWARD, CLIP_REWARD], 4.5), ([CLIP_REWARD, ADD_REWARD], 9)]
)
def test_wrappers_apply_in_order_even_with_a_vector_entry_point(name, wrappers, expected):
    with make_wrapped_env(wrappers, get_toy_id(name)) as env:
        policy = make_random_policy(env.spaces)
    config = resolve_config(get_toy_id(name), {"env.wrappers": wrappers})
    assert evaluate_policy(policy, config, 3, seed=0).mean_return == expected


def test_spaces_are_those_of_the_outermost_wrapper():
    stack = {"name": "FrameStackObservation", "kwargs": {"stack_size": 4}}
    reshape = {"name": "ReshapeObservation", "kwargs": {"shape": [2, 6]}}
    with make_wrapped_env([stack, reshape], allow_list=[]) as env:
        assert env.spaces.fields[0].shape == (2, 6)


def test_function_wraps_a_pettingzoo_game():
    with make_wrapped_env([f"{MODULE}:keep_game"], "classic/tictactoe_v3") as env:
        assert env.get_instance().unwrapped.is_wrapped
    with pytest.raises(RingsparError, match="not to a PettingZoo game"):
        make_wrapped_env(["ClipAction"], "classic/tictactoe_v3")


@pytest.mark.parametrize(
    ("wrappers", "allow_list", "message"),
    [
        ("ClipActoin", None, "did you mean ClipAction?"),
        ("gymnasium.wrappers.ClipAction", None, "or MODULE:NAME"),
        ({"name": "ClipReward", "max_reward": 1}, None, "kwargs = {...}}, got the keys"),
        ("FrameStackObservation", None, "cannot apply FrameStackObservation: TypeError"),
        ("NormalizeObservation", None, "keeps running statistics"),
        ("RecordVideo", None, "write gymnasium.wrappers:RecordVideo"),
        (f"{MODULE}:Missing", None, "has no class or function Missing"),
        ("gymnasium.wrappers:RecordVideo", [], "not on this worker's allow-list"),
        (f"{MODULE}:keep_game", [MODULE], "not on this worker's allow-list"),
        (f"{MODULE}:Box", [MODULE], "not on this worker's allow-list"),
        (f"{MODULE}:NotAWrapper", [MODULE], "must make an instance of Env"),
    ],
)
def test_invalid_or_forbidden_wrapper_is_rejected(wrappers, allow_list, message):
    with pytest.raises(RingsparError, match=re.escape(message)):
        make_wrapped_env(wrappers, allow_list=allow_list)


def test_module_is_imported_only_if_allowed(tmp_path, monkeypatch):
    (tmp_path / "shaping.py").write_text("def wrap(env):\n    return env\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RingsparError, match="allow-list"):
        make_wrapped_env("shaping:wrap", allow_list=[MODULE])
    assert "shaping" not in sys.modules
    allow_list = [MODULE, *build_allow_list("Pendulum-v1", ["shaping:wrap"])]
    with make_wrapped_env(["shaping:wrap", ADD_REWARD], allow_list=allow_list):
        del sys.modules["shaping"]


def test_settings_keep_floats_hide_secrets_and_mark_code():
    entry = ADD_REWARD | {"kwargs": {"bonus": 2.0, "api_key": "opensesame"}}
    config = resolve_config("Pendulum-v1", {"env.wrappers": [entry]})
    decoded = decode_settings(encode_settings(config.model_dump(mode="json")))
    assert repr(decoded["env"]["wrappers"][0]["kwargs"]["bonus"]) == "2.0"
    assert redact_secrets("key opensesame", config) == "key ***"
    assert can_load_code(config.scenario, config.env)
    with pytest.raises(RingsparError, match="apply to a Gymnasium id"):
        resolve_config("solo", {"env.wrappers": "ClipAction"})
