"""The trainer does not depend on the built-in game."""

import shutil
from pathlib import Path

import ringspar
from tests.support.local_run import run_ringspar, run_ringspar_json


def test_pendulum_trains_evaluates_and_reports_with_the_game_deleted(tmp_path):
    package = Path(ringspar.__file__).parent
    shutil.copytree(package, tmp_path / "src/ringspar", ignore=shutil.ignore_patterns("game"))
    options = {"env": {"PYTHONPATH": str(tmp_path / "src")}, "cwd": tmp_path}
    arguments = ["Pendulum-v1", "--workers=1", "--max-steps=4000", "--out=run"]
    assert run_ringspar_json("train", *arguments, **options)["trained"]
    assert run_ringspar_json("evaluate", "run", "--episodes=4", **options)["mean_return"] < 0
    assert run_ringspar("report", "run", "--episodes=4", **options).returncode == 0
    assert "Pendulum-v1" in (tmp_path / "run/report.html").read_text()
    assert "cannot load the scenario solo" in run_ringspar("check", "solo", **options).stderr
