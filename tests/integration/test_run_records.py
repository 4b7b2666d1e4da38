"""A run directory, its policy and its model record their provenance, and contain no secret."""

import json
import stat
from pathlib import Path

import numpy as np
import onnx
import pytest

import ringspar
from tests.support.local_run import run_ringspar, run_ringspar_json
from tests.support.problem_envs import get_env_id

SECRET = "credential-5f3a"
TRAIN = ["train", get_env_id("Coin"), f"--set=env.kwargs.success_key='{SECRET}'", "--seed=4"]
TRAIN += ["--workers=2", "--max-steps=4000", "--set=agent.warmup_steps=500"]


@pytest.fixture(scope="module")
def summary(tmp_path_factory):
    return run_ringspar_json(*TRAIN, "--out", tmp_path_factory.mktemp("run"))


@pytest.fixture
def directory(summary):
    return Path(summary["out"])


def test_directory_policy_and_model_share_one_provenance_without_kwargs(summary, directory):
    model_path = directory / "policy.onnx"
    assert run_ringspar_json("export", directory, "--onnx", model_path)["trained"]
    [entry] = onnx.load(model_path).metadata_props
    provenance, text = json.loads(entry.value), (directory / "provenance.json").read_text()
    assert json.loads(text) == provenance | {"format": 1} and "null" not in text
    assert json.loads(ringspar.load_policy(directory).provenance.to_json()) == provenance
    assert (provenance["seed"], provenance["scenario"]) == (4, get_env_id("Coin"))
    assert provenance["versions"]["numpy"] == np.__version__
    assert provenance["score"]["mean_return"] == summary["score"]["mean_return"]
    assert provenance["settings"]["agent"]["warmup_steps"] == 500
    assert len(provenance["source_sha256"]) == 64
    for path in (model_path, directory / "policy.safetensors", directory / "provenance.json"):
        assert SECRET.encode() not in path.read_bytes()


def test_config_with_kwargs_is_owner_only(directory):
    assert stat.S_IMODE((directory / "config.json").stat().st_mode) == 0o600


def test_successful_run_logs_no_warning(directory):
    logs = "".join(path.read_text() for path in (directory / "logs").iterdir())
    assert "INFO" in logs and "WARNING" not in logs


def test_report_score_matches_evaluate(directory):
    score = run_ringspar_json("evaluate", directory)
    assert run_ringspar("report", directory).returncode == 0
    page = (directory / "report.html").read_text()
    assert f"{score['mean_return']:.4g}" in page and "100 " in page


def test_repeat_of_a_finished_run_keeps_the_settings_that_trained_it(directory):
    config, weights = (
        (directory / "config.json").read_text(),
        ringspar.load_policy(directory).weights,
    )
    repeat = run_ringspar_json(*TRAIN, "--exchange=allreduce", "--out", directory)
    assert any("nothing was trained" in warning for warning in repeat["warnings"])
    assert (directory / "config.json").read_text() == config
    np.testing.assert_array_equal(ringspar.load_policy(directory).weights, weights)


def test_run_without_an_update_is_untrained_everywhere(tmp_path):
    summary = run_ringspar_json("train", "Pendulum-v1", "--max-steps=16", "--out", tmp_path)
    assert summary["trained"] is False and summary["score"] is None
    for command in (["status"], ["evaluate", "--episodes=2"], ["export", "--onnx", tmp_path / "m"]):
        assert run_ringspar_json(*command, tmp_path)["trained"] is False
    assert "untrained" in run_ringspar("export", tmp_path, "--onnx", tmp_path / "m").stderr
    assert not ringspar.load_policy(tmp_path).provenance.trained
