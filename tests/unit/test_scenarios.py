"""Scenario specs, categorical parameters, and the settings of metrics and targets."""

import json
import re

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from ringspar.config.model import AgentConfig, TargetConfig
from ringspar.core.initial_conditions import Categorical, InitialConditionSpace, Region, SeedStream
from ringspar.core.limits import MAX_METRICS
from ringspar.core.metrics import MetricDefinition, is_metric_name
from ringspar.errors import RingsparError
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import override_config, resolve_config
from ringspar.scenarios.sources import (
    format_scenario_file,
    gather_settings,
    load_config,
    parse_assignments,
)
from ringspar.scenarios.spec import ScenarioSpec

METRIC_NAMES = ["fuel", "Fuel", "cost.fuel", "cost/Fuel-used", "wind.direction", "mean_return.hard"]
seeded = settings(derandomize=True, deadline=None, max_examples=200)


def load_with_assignments(scenario, *assignments):
    config = load_config(scenario, parse_assignments(assignments))
    assert_round_trip(config)
    return config


def assert_round_trip(config):
    """A worker resolves the coordinator's settings again."""
    assert resolve_config(config.scenario, config.model_dump(mode="json")) == config


def sample_parameters(space, count):
    return space.sample(count, seed=0, stream=SeedStream.TRAINING).parameters


def make_categorical_space(weights):
    values = tuple((float(index), -float(index)) for index in range(len(weights)))
    region = Region("all", (5, 0, 0), (6, 1, 0))
    categorical = Categorical(("a", "b"), values, tuple(weights))
    return InitialConditionSpace(("x", "a", "b"), (region,), categoricals=(categorical,))


@pytest.mark.parametrize("name", METRIC_NAMES)
def test_metric_settings_from_assignments_and_files(tmp_path, name):
    config = load_with_assignments(
        "Pendulum-v1",
        f"TARGET.{name}=2",
        f"metrics.{name}.Direction=Minimize",
        f'metrics."{name}".aggregate=median',
    )
    assert config.metrics == {name: MetricDefinition(aggregate="median", direction="minimize")}
    assert config.target.metric_thresholds == {name: 2}
    files = {
        "config.json": format_scenario_file(config),
        "scenario.toml": f'scenario = "Pendulum-v1"\n[target]\n"{name}" = 2\n'
        f'[metrics."{name}"]\ndirection = "minimize"\naggregate = "median"',
    }
    for filename, text in files.items():
        (tmp_path / filename).write_text(text)
        assert load_config(tmp_path / filename) == config


@seeded
@given(st.text(max_size=8) | st.sampled_from(["model_config", "copy", "_x", " x", "none", "a."]))
def test_fuzzed_metric_name_round_trips_or_raises_one_line(name):
    values = {"metrics": {name: {"direction": "maximize"}}, "target": {name: 1}}
    if is_metric_name(name):
        config = resolve_config("Pendulum-v1", values)
        assert config.target.metric_thresholds == {name: 1}
        assert_round_trip(config)
    else:
        with pytest.raises(RingsparError, match=r"\Aa metric's name must be .*\Z"):
            resolve_config("Pendulum-v1", values)


@pytest.mark.parametrize("name", ["success_rate", "Success-Rate"])
def test_metric_does_not_shadow_built_in_target(name):
    assignments = "target.success_rate=0.5", f"metrics.{name}.direction=maximize"
    target = load_with_assignments("Pendulum-v1", *assignments).target
    assert target == TargetConfig(success_rate=0.5)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("target.cost/FULE=1", "did you mean target.cost/FUEL?"),
        ("target.cost/fuel=1", "did you mean target.cost/FUEL?"),
        ("target.mean_retrun=1", "did you mean target.mean_return?"),
        ("target.zzz=1", "set metrics.zzz.direction"),
        ("target.cost/FUEL=low", "target.cost/FUEL should be a number"),
        ("target.cost/FUEL=inf", "finite"),
        ("metrics.cost/FUEL.direction=none", "set metrics.cost/FUEL.direction"),
        ("metrics.cost/FUEL.direction=up", "'maximize' or 'minimize'"),
        ("metrics.cost/FUEL.directon=maximize", "did you mean metrics.cost/FUEL.direction?"),
        ("metrics.cost/FUEL=maximize", "such as metrics.cost/FUEL.aggregate"),
        ("metrics=3", "such as metrics.NAME.aggregate"),
        ("metrics..direction=maximize", "a metric's name must be"),
    ],
)
def test_invalid_metric_setting_error_message(assignment, message):
    valid = "metrics.cost/FUEL.direction=minimize", "target.cost/FUEL=1"
    with pytest.raises(RingsparError, match=re.escape(message)):
        load_with_assignments("Pendulum-v1", *valid, assignment)


def test_metric_definition_count_is_limited():
    with pytest.raises(RingsparError, match=f"at most {MAX_METRICS}"):
        resolve_config("Pendulum-v1", {"metrics": {f"m{i}": {} for i in range(MAX_METRICS + 1)}})


@pytest.mark.parametrize(
    "layers",
    [
        [parse_assignments(["target=none", "target.mean_return=1"])],
        [parse_assignments(["target.exposure_ratio=2", "target=none"]), {"target.mean_return": 1}],
        [{"target": None}, {}, {"target": {"mean_return": 1}}],
    ],
)
def test_unset_target_stays_unset_after_later_key(layers):
    name, overrides = gather_settings("solo", *layers)
    from_client = resolve_config(name, json.loads(json.dumps(overrides)))
    for config in (from_client, override_config(resolve_config("solo", {}), *layers)):
        assert config.target == TargetConfig(mean_return=1)
        assert_round_trip(config)


def test_unset_table_gets_model_defaults_after_later_key():
    config = load_with_assignments("solo", "agent=none", "agent.atoms=8")
    assert config.agent == AgentConfig(atoms=8)


@pytest.mark.parametrize(
    ("assignments", "aggregate"),
    [
        (["metrics=none"], "mean"),
        (["metrics=none", "metrics.other.aggregate=median"], "mean"),
        (["metrics.exposure_ratio=none"], "mean"),
        (["metrics.exposure_ratio.direction=none"], "median"),
    ],
)
def test_scenario_metric_definition_can_be_unset(assignments, aggregate):
    config = load_with_assignments("solo", "target.Exposure-Ratio=none", *assignments)
    assert config.metrics["exposure_ratio"] == MetricDefinition(aggregate=aggregate)
    assert config.target.metric_thresholds == {}


@pytest.mark.parametrize(
    ("scenario", "overrides"),
    [
        ("solo", {}),
        ("pair", {"league.enabled": True}),
        ("fleet", {"game.doctrine": {}}),
        ("Pendulum-v1", {"env.options.x": [0, 1], "metrics.a/B.aggregate": "median"}),
    ],
)
def test_spec_json_round_trip(scenario, overrides):
    spec = load_scenario(resolve_config(scenario, overrides)).spec
    parsed = ScenarioSpec.model_validate_json(spec.model_dump_json())
    assert parsed == spec
    np.testing.assert_array_equal(
        *(sample_parameters(copy.initial_conditions, 50) for copy in (parsed, spec))
    )


def iterate_entries(node):
    """Every container in a JSON document, with each of its keys."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node))[:2]:
            yield node, key
            yield from iterate_entries(node[key])


FLEET_SPEC = load_scenario(resolve_config("fleet", {"league.enabled": True})).spec.model_dump_json()
DELETED = object()


@settings(seeded, max_examples=600)
@given(
    st.data(),
    st.sampled_from([DELETED, None, True, "", "x", [], [[]], [0], {}, 0, -1, 10**30, 1e308])
    | st.floats(),
)
def test_mutated_spec_is_rejected_or_usable(data, value):
    document = json.loads(FLEET_SPEC)
    node, key = data.draw(st.sampled_from(list(iterate_entries(document))))
    if value is DELETED:
        del node[key]
    else:
        node[key] = value
    try:
        spec = ScenarioSpec.model_validate_json(json.dumps(document))
    except ValidationError:
        return
    assert ScenarioSpec.model_validate_json(spec.model_dump_json()) == spec
    assert np.isfinite(sample_parameters(spec.initial_conditions, 4)).all()
    if spec.opponents:
        assert np.isfinite(
            sample_parameters(spec.opponents.append_to(spec.initial_conditions), 4)
        ).all()


@settings(seeded, max_examples=40)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=6))
def test_categorical_frequencies_match_weights(weights):
    assume(any(weights))
    uniform, first, second = sample_parameters(make_categorical_space(weights), 20_000).T
    frequencies = np.bincount(first.astype(int), minlength=len(weights)) / len(first)
    assert frequencies == pytest.approx(np.divide(weights, sum(weights)), abs=0.015)
    assert (frequencies > 0).tolist() == [weight > 0 for weight in weights]
    assert (second == -first).all()
    assert ((uniform >= 5) & (uniform < 6)).all() and len(set(uniform)) == len(uniform)


@pytest.mark.parametrize("weights", [[], [0, 0], [-1, 3], [1, np.nan], [1, np.inf]])
def test_invalid_categorical_weights_are_rejected(weights):
    with pytest.raises(ValueError, match=r"(weights|values) must"):
        make_categorical_space(weights)


def test_appended_parameters_leave_other_samples_unchanged():
    spec = load_scenario(resolve_config("fleet", {"league.enabled": False})).spec
    original = sample_parameters(spec.initial_conditions, 100)
    extended = sample_parameters(spec.opponents.append_to(spec.initial_conditions), 100)
    np.testing.assert_array_equal(extended[:, : original.shape[1]], original)
