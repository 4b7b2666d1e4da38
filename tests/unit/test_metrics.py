"""Named metrics, from an environment's `info["metrics"]` to a score."""

import math
import statistics
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.core.episodes import Ending, Episodes, compute_score, concatenate_episodes
from ringspar.core.initial_conditions import InitialConditions
from ringspar.core.limits import MAX_METRIC_NAME_LENGTH, MAX_METRICS
from ringspar.core.metrics import MetricDefinition, read_metrics
from ringspar.envs.serial import SerialBatchedEnv
from ringspar.envs.vector import VectorBatchedEnv
from ringspar.evaluation.job import EvaluationJob
from ringspar.scenarios.check import check_scenario
from ringspar.scenarios.registry import make_env
from ringspar.scenarios.resolution import resolve_config
from tests.support.policies import make_random_policy
from tests.support.toy_envs import Counter, make_vector_env

ENV_ID = "Reporter-v0"
SEEDS = np.arange(8)
MODES = [mode.value for mode in AutoresetMode]
ADAPTERS = ["serial", *(f"{kind}-{mode}" for kind in ("native", "vector_only") for mode in MODES)]
INVALID_VALUES = [
    *("1.5", b"1", np.str_("2"), None, 1j, {"inner": 1.0}, [1.0, 2.0], np.ones(2), np.empty(0)),
    *(math.nan, math.inf, -math.inf, 1e300, 10**400),
]
seeded = settings(derandomize=True, deadline=None, max_examples=100)


class Reporter(Counter):
    """Episodes last 1 to 3 steps. Each step reports `get_metrics(seed, is_last_step)`."""

    def __init__(self, get_metrics, reused_dict=None):
        self.get_metrics, self.reused_dict = get_metrics, reused_dict

    def reset(self, *, seed=None, options=None):
        if self.reused_dict is not None:
            self.reused_dict.clear()
        self.length = 1 + (seed or 0) % 3
        return super().reset(seed=seed)

    def step(self, action):
        *result, _ = super().step(action)
        metrics = self.get_metrics(self.seed, self.count == self.length)
        if self.reused_dict is not None:
            self.reused_dict.update(metrics)
            metrics = self.reused_dict
        return *result, {} if metrics is None else {"metrics": metrics}


@pytest.fixture
def register_env(monkeypatch):
    def register_env(*, native_vector=True, **entry_points):
        spec = gymnasium.envs.registration.EnvSpec(ENV_ID, **entry_points)
        monkeypatch.setitem(gymnasium.registry, ENV_ID, spec)
        return resolve_config(ENV_ID, {"env.native_vector": native_vector})

    return register_env


@pytest.fixture(params=ADAPTERS)
def run_episodes(request, register_env):
    """Returns a function that runs one Reporter episode per seed, through each adapter."""
    kind, _, mode = request.param.partition("-")

    def run_episodes(*arguments):
        create_env = partial(Reporter, *arguments)
        config = register_env(
            native_vector=kind == "native",
            entry_point=None if kind == "vector_only" else create_env,
            vector_entry_point=mode
            and partial(make_vector_env, create_env, mode=AutoresetMode(mode)),
        )
        return run_seeds(config, VectorBatchedEnv if kind == "native" else SerialBatchedEnv)

    return run_episodes


def run_seeds(config, expected_type):
    conditions = InitialConditions(SEEDS, np.empty((len(SEEDS), 0)), np.zeros_like(SEEDS))
    with closing(make_env(config, 3)) as env:
        assert type(env) is expected_type
        episodes = EvaluationJob(make_random_policy(env.spaces), env, conditions).run()
    assert (episodes.endings == Ending.COMPLETE).all()
    return episodes


def make_episodes(rows):
    """One episode per dict of metrics."""
    zeros, one = np.zeros(1, np.int64), np.ones(1)
    metrics = ({name: one * value for name, value in row.items()} for row in rows)
    return concatenate_episodes([Episodes(zeros, one, zeros, one, zeros, row) for row in metrics])


@pytest.mark.parametrize(
    "value",
    [1, 1.0, True, np.True_, np.float16(1), np.uint8(1), np.array(1.0), np.ones((1, 1), np.int32)],
    ids=repr,
)
def test_number_is_read_as_float(value):
    metrics = read_metrics({"x": value})
    assert metrics == {"x": 1} and type(metrics["x"]) is float


@pytest.mark.parametrize("value", INVALID_VALUES, ids=lambda value: repr(value)[:20])
def test_invalid_value_is_skipped(value):
    assert read_metrics({"invalid": value, "valid": 2}) == {"valid": 2}


@pytest.mark.parametrize("name", [1, None, ("a",), b"a", "", "a\nb", "x" * 65])
def test_invalid_name_is_skipped(name):
    assert read_metrics({name: 1, "x" * 64: 2}) == {"x" * 64: 2}


@seeded
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
        lambda values: st.lists(values) | st.dictionaries(st.text() | st.integers(), values),
    )
)
def test_fuzzed_report_gives_only_valid_metrics(reported):
    for name, value in read_metrics(reported).items():
        assert name.isprintable() and 0 < len(name) <= MAX_METRIC_NAME_LENGTH
        assert math.isfinite(value) and value == float(reported[name])


def test_only_last_step_is_read(run_episodes):
    episodes = run_episodes(lambda seed, is_last: {"seed": seed} if is_last else {"early": 1})
    np.testing.assert_equal(episodes.metrics, {"seed": SEEDS})


def test_value_types_and_names_through_adapters(run_episodes):
    def get_metrics(seed, _):
        numbers = {"a.b/C": np.float32(seed), "array": np.array([seed]), "_private": float(seed)}
        flags = {"success": seed % 2 == 1, "numpy_flag": np.bool_(seed % 2)}
        invalid = {"text": "1", "nan": math.nan, "inf": math.inf, "nested": {"x": 1}, 7: 1.0}
        return numbers | flags | invalid | {"vector": np.ones(2)}

    expected = dict.fromkeys(["a.b/C", "array", "_private"], SEEDS)
    expected |= dict.fromkeys(["success", "numpy_flag"], SEEDS % 2)
    episodes = run_episodes(get_metrics)
    np.testing.assert_equal(episodes.metrics, expected)
    assert np.isnan(episodes.success).all()


def test_missing_values_are_skipped_and_counted(run_episodes):
    reports = [{"x": 1.0}, None, {}, {"x": math.nan}, {"y": 5.0}, {"x": 3.0}, None, {"x": 8.0}]
    score = compute_score(run_episodes(lambda seed, _: reports[seed]))
    assert score.episodes == 8
    assert (score.metrics, score.metric_episodes) == ({"x": 4, "y": 5}, {"x": 3, "y": 1})


def test_reused_dict_is_copied(run_episodes):
    episodes = run_episodes(lambda seed, is_last: {"seed": seed * is_last}, {})
    np.testing.assert_equal(episodes.metrics, {"seed": SEEDS})


@pytest.mark.parametrize("reported", [3.0, "text", [1.0]])
def test_report_that_is_not_a_dict_is_ignored(run_episodes, reported):
    assert run_episodes(lambda *_: reported).metrics == {}


@pytest.mark.parametrize("names_per_episode", [MAX_METRICS + 6, 20])
def test_metric_count_is_limited(run_episodes, names_per_episode):
    def get_metrics(seed, _):
        return {f"{seed}/{index}": 1.0 for index in range(names_per_episode)}

    assert len(compute_score(run_episodes(get_metrics)).metrics) == MAX_METRICS


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        ([{"x": 1}] * 3, {"x": 1}),
        ({"x": [2] * 3, "text": "", "success": 1.0, "set": {1}, "scalar": np.array(1)}, {"x": 2}),
        ([], {}),
    ],
)
def test_custom_vector_info_without_masks(register_env, reported, expected):
    class CustomVector(SyncVectorEnv):
        def step(self, actions):
            return *super().step(actions)[:4], {"metrics": reported}

    create_vector = partial(make_vector_env, Counter, vector_class=CustomVector)
    episodes = run_seeds(register_env(vector_entry_point=create_vector), VectorBatchedEnv)
    assert compute_score(episodes).metrics == expected


def test_check_lists_metrics_and_warns_of_skipped_ones(register_env):
    config = register_env(entry_point=partial(Reporter, lambda *_: {"valid": 1, "text": "a"}))
    note, warning = (finding for finding in check_scenario(config) if "metric" in finding.message)
    assert note.level == "note" and "'valid'" in note.message
    assert warning.level == "warning" and "['text'] is skipped" in warning.message


@seeded
@given(st.lists(st.dictionaries(st.sampled_from("abc"), st.floats(-1e6, 1e6)), min_size=1))
def test_score_matches_statistics_module(rows):
    definitions = {"a": MetricDefinition(aggregate="median"), "b": MetricDefinition()}
    score = compute_score(make_episodes(rows), definitions)
    columns = {name: [row[name] for row in rows if name in row] for name in set().union(*rows)}
    expected = {
        name: (statistics.median if name == "a" else statistics.fmean)(values)
        for name, values in columns.items()
    }
    assert score.metrics == pytest.approx(expected, abs=1e-6)
    assert score.metric_episodes == {name: len(values) for name, values in columns.items()}


@pytest.mark.parametrize(("direction", "expected"), [("maximize", [-1, 2]), ("minimize", [1, -2])])
def test_margin_is_positive_when_better_than_threshold(direction, expected):
    margins = MetricDefinition(direction=direction).compute_margin(np.array([2, 5]), 3)
    assert margins.tolist() == expected
