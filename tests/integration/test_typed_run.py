"""A run with typed options and a wrapper, from its scenario file to the later commands."""

import pytest

from ringspar.evaluation.sweep.axes import parse_axes
from ringspar.runs.directory import RunDirectory
from tests.support.local_run import run_ringspar, run_ringspar_json
from tests.support.worker import ROOT

SCENARIO = """
scenario = "tests.support.rendered_envs:Slider"

[[env.wrappers]]
name = "tests.support.rendered_envs:AddReward"
kwargs = { bonus = 100, api_key = "opensesame" }

[env.options]
level = { int = [1, 2] }
night = [false, true]
weather = ["rain", "1-1"]
scale = 2.0
lives = 3
"""
EXPECTED = {"level=1", "level=2", "night=False", "night=True", "weather='rain'", "weather='1-1'"}
EXPECTED |= {"scale=2.0", "lives=3"}
OPTIONS = {"env": {"PYTHONPATH": str(ROOT)}}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("typed")
    (path / "scenario.toml").write_text(SCENARIO)
    flags = "--workers=1", "--max-steps=1000", "--set=agent.warmup_steps=100", "--out", path / "run"
    run_ringspar_json("train", path / "scenario.toml", *flags, **OPTIONS)
    return RunDirectory(path / "run")


def test_worker_passes_plain_values_and_applies_the_wrapper(run):
    provenance = run.load_policy().provenance
    assert provenance.score["metrics"].keys() == EXPECTED
    assert provenance.score["mean_return"] > 900
    assert "opensesame" not in provenance.to_json()


def test_evaluate_keeps_types_and_warns_of_changes(run):
    assignments = ("options.scale=3", "options.weather=rian", "options.levle=2", "wrappers=none")
    flags = (f"--set=env.{text}" for text in assignments)
    completed = run_ringspar("evaluate", run.path, "--episodes=1", "--json", *flags, **OPTIONS)
    assert '"scale=3.0"' in completed.stdout
    for warning in ("never 'rian'", "did you mean env.options.level?", "AddReward'], not []"):
        assert warning in completed.stderr


def test_sweep_passes_each_choice(run):
    result = run_ringspar_json("sweep", run.path, "weather", "level=2,5", "--episodes=1", **OPTIONS)
    assert len(result["cells"]) == 4
    for cell in result["cells"]:
        weather, level = cell["parameters"].values()
        assert {f"weather={weather!r}", f"level={level!r}"} <= cell["metrics"].keys()


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        ([], [(1, 2), (False, True)]),
        (["level=0:3", "scale=1,2"], [(0, 1, 2, 3), (1.0, 2.0)]),
        (["lives=1:3", "night=true"], [(1, 2, 3), (True,)]),
        (["weather=none,a:b", "lives=0.0:1.0:3"], [("none", "a:b"), (0.0, 0.5, 1.0)]),
    ],
)
def test_axes_have_the_types_of_their_options(run, texts, values):
    assert repr([axis.values for axis in parse_axes(texts, run.config)]) == repr(values)


def test_export_says_that_wrappers_are_not_included(run, tmp_path):
    completed = run_ringspar("export", run.path, "--onnx", tmp_path / "policy.onnx")
    assert completed.returncode == 0 and "does not contain env.wrappers" in completed.stderr
