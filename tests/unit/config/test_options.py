"""Typed values of `env.options`: their syntax, samples, regions and encodings."""

import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.config.options import format_toml
from ringspar.core.initial_conditions import InitialConditionSpace, Region, SeedStream
from ringspar.errors import RingsparError
from ringspar.rpc.settings import decode_settings, encode_settings
from ringspar.runs.directory import RunDirectory, StoreLocation
from ringspar.runs.ownership import claim_directory, merge_stored_settings, write_run_description
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import override_config, resolve_config
from ringspar.scenarios.sources import format_scenario_file, load_config, parse_assignments
from ringspar.scenarios.spec import ScenarioSpec

OPTIONS = {
    "distance": [1, 5],
    "level": {"int": [-1, 2]},
    "weather": ["rain", "none", "1"],
    "night": [False, True],
    "scale": {"choice": [0.5, 2.0]},
    "lives": 3,
    "gravity": 10.0,
    "map": "arena",
}
CONFIG = resolve_config("Pendulum-v1", {"env.options": OPTIONS})


def sample_options(config, count=200, **kwargs):
    space = load_scenario(config).spec.initial_conditions
    rows = space.sample(count, seed=0, stream=SeedStream.TRAINING, **kwargs).parameters.tolist()
    samples = list(map(config.env.decode_options, rows))
    assert repr(samples) == repr(list(map(space.decode_row, rows)))
    return samples


def assign_option(config, text):
    return override_config(config, parse_assignments([f"env.options.{text}"]))


def test_samples_have_plain_types_and_uniform_frequencies():
    samples = sample_options(CONFIG, 4000)
    assert all(type(row["distance"]) is float and 1 <= row["distance"] <= 5 for row in samples)
    expected = {"level": [-1, 0, 1, 2], "scale": [0.5, 2.0], "lives": [3], "gravity": [10.0]}
    expected |= {"weather": OPTIONS["weather"], "night": [False, True], "map": ["arena"]}
    for name, values in expected.items():
        counts = Counter(repr(row[name]) for row in samples)
        assert counts.keys() == set(map(repr, values))
        assert list(counts.values()) == pytest.approx([4000 / len(values)] * len(values), rel=0.1)


def test_each_curriculum_region_samples_its_own_values():
    config = resolve_config(
        "Pendulum-v1", {"env.options": {"a": {"int": [1, 10]}, "b": [True, False], "c": "x"}}
    )
    regions = load_scenario(config).spec.initial_conditions.regions
    values = {}
    for region, probabilities in zip(regions[1:], np.eye(len(regions))[1:], strict=True):
        samples = sample_options(config, 50, region_probabilities=probabilities)
        values[region.name] = {row[region.name[0]] for row in samples}
    assert values == {
        **{f"a={level}": {level} for level in (1, 2, 3, 6, 7, 8)},
        "a=4..5": {4, 5},
        "a=9..10": {9, 10},
        "b=true": {True},
        "b=false": {False},
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("distance=3", 3.0),
        ("distance=.5", 0.5),
        ("distance=2,2", 2.0),
        ("level=7.0", 7),
        ("level.int=[4, 4]", 4),
        ("level={float = [2, 2]}", 2.0),
        ("weather=snow", "snow"),
        ("weather=none", "none"),
        ("weather=1", "1"),
        ("night=True", True),
        ("scale=2", 2.0),
        ("scale=3", 3.0),
        ("lives=2.5", 2.5),
        ("gravity=9", 9.0),
        ("new=4", 4),
        ('new={choice = ["1-1"]}', "1-1"),
    ],
)
def test_assignment_keeps_the_type_of_the_option(text, expected):
    name = re.split("[.=]", text)[0]
    samples = sample_options(assign_option(CONFIG, text), 5)
    assert {repr(row[name]) for row in samples} == {repr(expected)}


def test_option_can_be_unset():
    assert "distance" not in assign_option(CONFIG, "distance=none").env.options


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("new=[1, 2, 3]", "write {choice = [1, 2, 3]}"),
        ("new=1-5", 'write {choice = ["1-5"]}'),
        ("new=1 to 5", "is ambiguous"),
        ("new=rain,sun", "is ambiguous"),
        ("new=[rain]", "is ambiguous"),
        ('new="true"', "is ambiguous"),
        ('new=["1", "5"]', "is ambiguous"),
        ("new=[0, true]", "is ambiguous"),
        ("new=[]", "must be [LOW, HIGH] for floats"),
        ("new={low = 1, high = 2}", "must be [LOW, HIGH] for floats"),
        ("new={int = [1, 2.5]}", "must be integers"),
        ("new={int = [5, 1]}", "[low, high]"),
        ("new={choice = []}", "1 to 256 choices"),
        ("new={choice = [nan]}", "a bool, text or a number"),
        ("new=[[0, 1], [1, 0]]", "a bool, text or a number"),
        ('new=["a", "a"]', "the choice 'a' twice"),
        ("new=nan", "finite range"),
        ("level=2.5", "should be an integer"),
        ("level=[1, 2]", "write {int = [A, B]}"),
        ("level=1,2", "write {int = [A, B]}"),
        ("scale=[1, 2]", "write {choice = [A, B]}"),
        ("distance=far", "should be a number"),
        ("distance=true", "should be a number"),
        ("night=1", "should be true or false"),
        ("night=no", "should be true or false"),
    ],
)
def test_invalid_or_ambiguous_option_is_rejected(text, message):
    with pytest.raises(RingsparError, match=f"^env.options: .*{re.escape(message)}"):
        assign_option(CONFIG, text)


def test_types_survive_config_file_and_grpc(tmp_path):
    (path := tmp_path / "config.json").write_text(format_scenario_file(CONFIG))
    messages = map(encode_settings, [CONFIG.model_dump(mode="json"), {"env": {"options": OPTIONS}}])
    decoded = [resolve_config("Pendulum-v1", decode_settings(message)) for message in messages]
    for config in (load_config(path), *decoded):
        assert repr(sample_options(config)) == repr(sample_options(CONFIG))
    spec = load_scenario(CONFIG).spec
    assert repr(ScenarioSpec.model_validate_json(spec.model_dump_json())) == repr(spec)


@pytest.mark.parametrize(
    "fields", [{"integer_names": ("b",)}, {"integer_names": ("a",)}, {"choices": {"c": ("x",)}}]
)
def test_space_rejects_inconsistent_discrete_parameters(fields):
    with pytest.raises(ValueError):
        InitialConditionSpace(("a", "c"), (Region("all", (0, 0), (0.5, 1)),), **fields)


scalars = st.booleans() | st.integers() | st.floats() | st.text("01.,-e_ [ato", max_size=6)
values = scalars | st.text(max_size=3) | st.lists(scalars, max_size=3)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.sampled_from([*OPTIONS, "new"]),
    values | st.dictionaries(st.sampled_from(["int", "float", "choice"]), values, max_size=1),
)
def test_fuzzed_option_round_trips_or_raises_one_line(name, value):
    try:
        config = override_config(CONFIG, {"env.options": {name: value}})
    except RingsparError as error:
        assert "\n" not in str(error)
        return
    option = config.env.options[name]
    parsed = assign_option(resolve_config("Pendulum-v1", {}), f"x={format_toml(option)}")
    assert repr(parsed.env.options["x"]) == repr(option)
    sample_options(config, 2)


def test_integer_resumes_a_run_that_stored_it_as_a_float_range(tmp_path):
    directory, location = RunDirectory(tmp_path), StoreLocation("folder")
    stored = resolve_config("Pendulum-v1", {"env.options": {"x": [3, 3]}})
    write_run_description(directory, stored, location)

    def resume_run(value):
        config = resolve_config("Pendulum-v1", {"env.options": {"x": value}})
        config = merge_stored_settings(directory, config, {})
        with claim_directory(directory, config, location):
            return sample_options(config, 1)

    assert repr(resume_run(3)) == "[{'x': 3.0}]"
    with pytest.raises(RingsparError, match="incompatible run"):
        resume_run(4)
