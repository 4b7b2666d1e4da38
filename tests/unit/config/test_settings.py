import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.config.coercion import iterate_settings
from ringspar.core.limits import MAX_SCENARIO_BYTES
from ringspar.errors import RingsparError
from ringspar.game.config import GameRunConfig
from ringspar.launch.job import convert_flags_to_settings
from ringspar.scenarios.registry import list_scenario_names
from ringspar.scenarios.resolution import find_resume_conflicts, resolve_config
from ringspar.scenarios.sources import format_scenario_file, load_config, parse_assignments

SETTING_NAMES = [name for name, _ in iterate_settings(GameRunConfig)]
SCENARIO_TOML = """scenario = "pair"
seed = 3

[budget]
max_steps = 1000000

[ring]
exchange = "allreduce"
"""
seeded = settings(derandomize=True, deadline=None, max_examples=200)


def load_with_assignments(scenario, *assignments):
    return load_config(scenario, parse_assignments(assignments))


def load_from_file(tmp_path, data, *layers):
    path = tmp_path / "scenario.toml"
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return load_config(path, *layers)


def test_layer_precedence(tmp_path):
    assigned = parse_assignments(["seed=4", "budget.max_steps=7", "game.decoys=5"])
    config = load_from_file(
        tmp_path,
        SCENARIO_TOML,
        assigned,
        convert_flags_to_settings(no_target=True, seed=5, workers=None),
    )
    assert (config.seed, config.budget.max_steps, config.ring.exchange) == (5, 7, "allreduce")
    assert (config.game.aircraft, config.game.decoys) == (2, 5)
    assert config.target.success_rate is None


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SCENARIO_TOML,
        SCENARIO_TOML.replace("\n", "\r\n"),
        SCENARIO_TOML.replace("1000000", "1e6"),
        SCENARIO_TOML.replace("1000000", '"1_000_000"'),
        SCENARIO_TOML.upper(),
        SCENARIO_TOML.replace("max_steps", "max-steps"),
        SCENARIO_TOML.replace("[budget]\n", "budget."),
        SCENARIO_TOML.replace("[budget]\nmax_steps", '"budget.max_steps"'),
    ],
)
def test_equivalent_file_spellings(tmp_path, text):
    expected = {"seed": 3, "budget": {"max_steps": 10**6}, "ring": {"exchange": "allreduce"}}
    assert load_from_file(tmp_path, text) == resolve_config("pair", expected)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (SCENARIO_TOML.encode("utf-16"), "not UTF-8"),
        (SCENARIO_TOML.replace("max_steps", "max_stesp"), "did you mean budget.max_steps?"),
        (SCENARIO_TOML.replace("[budget]", "[bugdet]"), "did you mean budget?"),
        (SCENARIO_TOML.replace("[budget]", ""), "did you mean budget.max_steps?"),
        (SCENARIO_TOML.replace('"pair"', "pair"), "line 1"),
        (SCENARIO_TOML.replace('"pair"', '"pari"'), "did you mean pair?"),
        ("seed = 3", 'expected a line such as scenario = "Pendulum-v1"'),
        ("format = 2\n" + SCENARIO_TOML, "format 2"),
        ("x = " + "[" * 5000, "cannot parse"),
        (SCENARIO_TOML + "#" * MAX_SCENARIO_BYTES, "at most"),
    ],
    ids=range(10),
)
def test_invalid_file_error_message(tmp_path, data, message):
    with pytest.raises(RingsparError, match=re.escape(message)):
        load_from_file(tmp_path, data)


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("agent.hidden=32,16", (32, 16)),
        ("agent.hidden=[32, 16]", (32, 16)),
        ("agent.hidden=(32, 16)", (32, 16)),
        ("agent.hidden=32", (32,)),
        ("agent.noise=0.2", (0.2, 0.2)),
        ("agent.replay_size = 2.5e5", 250_000),
        ("agent.discount=.9", 0.9),
        ("agent.normalize=True", True),
        ("agent.value_range=None", None),
        ("ring.exchange=AllReduce", "allreduce"),
    ],
)
def test_value_coercion(assignment, expected):
    table, key = assignment.partition("=")[0].strip().split(".")
    assert getattr(getattr(load_with_assignments("SOLO", assignment), table), key) == expected


def test_env_kwargs_keep_case_and_type():
    assignments = "ENV.KWARGS.G=10.0", "env.kwargs.Mode=Hard", "env.kwargs.wind=False"
    env = load_with_assignments("Pendulum-v1", *assignments, "env.options.X_init=-1,1").env
    assert json.dumps(env.kwargs) == '{"G": 10.0, "Mode": "Hard", "wind": false}'
    assert env.options == {"X_init": (-1, 1)}


@pytest.mark.parametrize(
    ("scenario", "assignment", "message"),
    [
        ("solo", "seed", "KEY=VALUE"),
        ("solo", "seed=true", "seed should be a number"),
        ("solo", "agent.hidden=[64, true]", "agent.hidden should be a number"),
        ("solo", "agent.batch_size=1.5", "agent.batch_size should be a valid integer"),
        ("solo", "agent.batch_size=none", "agent.batch_size should be a valid integer"),
        ("solo", "seed=none", "seed should be a valid integer"),
        ("solo", "budget.max_steps=1,000", "should be a number, got '1,000'"),
        ("solo", "budget.max_seconds=nan", "finite"),
        ("solo", "batch_size=64", "did you mean agent.batch_size?"),
        ("solo", "agent=3", "agent is a table"),
        ("solo", "device=gpu", "'cpu' or 'cuda'"),
        ("solo", "scenario=pair", "another scenario"),
        ("solo", "agent.noise=0.5,0.1", "0 <= low <= high"),
        ("solo", "agent.value_range=1,1", "[low, high]"),
        ("solo", "agent.replay_size=2", "at most agent.replay_size"),
        ("solo", "agent.replay_size=1e10", "GiB"),
        ("solo", "agent.hidden=64,wide", "hidden[1] must be a width or rms_norm, got 'wide'"),
        ("solo", "agent.hidden=64,0", "widths must be 1 to 2048"),
        ("solo", "agent.hidden=64,1.5", "agent.hidden"),
        ("solo", "agent.hidden=2048,2048", "parameters"),
        ("solo", "env.kwargs.g=1", "apply to a Gymnasium id"),
        ("Pendulum-v1", "game.decoys=1", "unknown setting 'game.decoys'"),
        ("Pendulum-v1", "target.exposure_ratio=0.5", "set metrics.exposure_ratio.direction"),
        ("Pendulum-v1", "env.options.x=2,1", "[low, high]"),
        ("sollo", "seed=1", "did you mean solo?"),
        ("absent.toml", "seed=1", "cannot read absent.toml"),
    ],
)
def test_invalid_setting_error_message(scenario, assignment, message):
    with pytest.raises(RingsparError, match=re.escape(message)):
        load_with_assignments(scenario, assignment)


def test_resolve_config_reads_no_file(tmp_path):
    load_from_file(tmp_path, SCENARIO_TOML)
    with pytest.raises(RingsparError, match="unknown scenario"):
        resolve_config(str(tmp_path / "scenario.toml"), {})


@pytest.mark.parametrize("scenario", [*list_scenario_names(), "mine:Walker-v0"])
def test_run_config_json_round_trip(tmp_path, scenario):
    extra = {"env.kwargs": {"A": None, "b": "none"}} if ":" in scenario else {}
    config = resolve_config(
        scenario, {"target.success_rate": None, "agent.value_range": None} | extra
    )
    (tmp_path / "config.json").write_text(format_scenario_file(config))
    assert load_config(tmp_path / "config.json") == config


def test_resume_conflicts():
    stored = resolve_config("solo", {})
    assert (
        find_resume_conflicts(stored, load_with_assignments("solo", "workers=7", "target=none"))
        == []
    )
    assert find_resume_conflicts(stored, load_with_assignments("solo", "seed=1")) == [
        "seed was 0, is 1"
    ]
    assert find_resume_conflicts(stored, resolve_config("pair", {})) == [
        "scenario was 'solo', is 'pair'"
    ]


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=4,
)


@seeded
@given(
    scenario=st.sampled_from(["solo", "Pendulum-v1"]),
    key=st.sampled_from([*SETTING_NAMES, "game", "agent", "env.options.x"]) | st.text(max_size=12),
    value=json_values,
)
def test_fuzzed_setting_round_trips_or_raises_one_line(scenario, key, value):
    try:
        config = resolve_config(scenario, {key: value})
    except RingsparError as error:
        assert "\n" not in str(error)
    else:
        assert resolve_config(scenario, config.model_dump(mode="json")) == config


@seeded
@given(name=st.sampled_from(SETTING_NAMES), data=st.data())
def test_doubled_letter_suggests_correct_name(name, data):
    index = data.draw(st.integers(name.rfind(".") + 1, len(name) - 1))
    with pytest.raises(RingsparError, match=re.escape(f"did you mean {name}?")):
        resolve_config("solo", {name[: index + 1] + name[index:]: 1})
