"""Everything that commit 27cf0b2 stored still opens, scores, exports and resumes."""

import csv
import json

import numpy as np
import onnxruntime
import pytest

from ringspar import load_policy
from tests.support.local_run import run_ringspar, run_ringspar_json
from tests.support.released import (
    FIXTURES,
    RUN_NAMES,
    copy_released_run,
    load_redis_records,
    read_expected,
)
from tests.support.reports import read_body, read_section_ids

# Matrix products round differently on other CPUs, and an episode amplifies the difference.
SCORE_TOLERANCE = {"rel": 0.02, "abs": 0.03}


@pytest.fixture(params=RUN_NAMES)
def run_name(request):
    return request.param


@pytest.fixture
def run_directory(run_name, tmp_path):
    return copy_released_run(run_name, tmp_path / "run")


def assert_contains(actual, expected, **tolerance):
    """`actual` may have keys that `expected` lacks, at any depth."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value, **tolerance)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item, **tolerance)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, **tolerance)
    else:
        assert actual == expected


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_all_fixtures_are_present():
    assert len(RUN_NAMES) == 7


def test_policy_and_onnx_actions_match_recording(run_name, run_directory, tmp_path):
    expected, model_path = read_expected(run_name), tmp_path / "policy.onnx"
    observations = np.float32(expected["observations"])
    run_ringspar_json("export", run_directory, "--onnx", model_path)
    [onnx_actions] = onnxruntime.InferenceSession(model_path).run(
        None, {"observation": observations}
    )
    for actions in (load_policy(run_directory).act(observations), onnx_actions):
        np.testing.assert_allclose(actions, expected["actions"], atol=1e-4)


def test_status_and_evaluate_match_recording(run_name, run_directory):
    expected = read_expected(run_name)
    assert_contains(run_ringspar_json("status", run_directory), expected["status"])
    evaluation = run_ringspar_json("evaluate", run_directory, "--episodes=40", "--seed=3")
    assert_contains(evaluation, expected["evaluation"], **SCORE_TOLERANCE)


def test_report_reads_every_file(run_name, run_directory):
    completed = run_ringspar("report", run_directory)
    assert (completed.returncode, completed.stderr) == (0, "")
    report = run_directory / "report.html"
    assert ("league" in read_section_ids(report)) == run_name.startswith("fleet")
    for path in run_directory.glob("sweeps/*.json"):
        assert json.loads(path.read_text())["axes"][0]["name"] in read_body(report)
    assert "has changed" not in read_body(report)


def test_resume_continues_from_the_stored_state(run_name, run_directory, request):
    expected = read_expected(run_name)
    status, arguments = expected["status"], expected["train_arguments"]
    if run_name.endswith("redis"):
        server = request.getfixturevalue("redis_server")
        load_redis_records(run_name, server.client)
        arguments = [*arguments, "--store", server.url]
    stored_curve = read_csv(run_directory / "curve.csv")
    max_steps = status["env_steps"] + 20_000
    summary = run_ringspar_json(
        "train", *arguments, "--no-target", "--max-steps", max_steps, "--out", run_directory
    )
    assert (summary["run_id"], summary["end_reason"]) == (status["run_id"], "max_steps")
    assert summary["env_steps"] >= max_steps and summary["updates"] > status["updates"]
    # The store of a killed run is up to 5 s behind its directory.
    assert_contains(read_csv(run_directory / "curve.csv")[:3], stored_curve[:3])
    # A run that had restarted from untrained weights would score below this bound.
    evaluation = expected["evaluation"]
    lower_bound = evaluation["mean_return"] - 10 * evaluation["return_error"]
    assert summary["score"]["mean_return"] > lower_bound


@pytest.mark.parametrize("run_name", ["solo-directory", "pendulum-directory"])
def test_sweep_matches_recording(run_name, run_directory):
    [path] = run_directory.glob("sweeps/*.json")
    stored = json.loads(path.read_text())
    sweep = run_ringspar_json("sweep", run_directory, *read_expected(run_name)["sweep_arguments"])
    del stored["format"]
    for cell in stored["cells"]:  # the stored normal interval is too narrow for 10 episodes
        cell["mean_return"] = {"value": cell["mean_return"]["value"]}
    assert_contains(sweep, stored, **SCORE_TOLERANCE)


@pytest.mark.parametrize("run_name", ["solo-directory"])
def test_replay_matches_recording(run_name, run_directory, tmp_path):
    path = tmp_path / "replay.jsonl"
    run_ringspar_json("evaluate", run_directory, "--episodes=1", "--replays", path)
    stored = json.loads((FIXTURES / run_name / "replay.jsonl").read_text())
    assert_contains(json.loads(path.read_text()), stored, rel=1e-2, abs=1)
