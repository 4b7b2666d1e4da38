"""A user's named metrics reach every display of a score, and can end a run."""

import csv
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.local_run import run_ringspar, run_ringspar_json
from tests.support.metric_env import ENV_ID, HOSTILE_NAME
from tests.support.pool import SMALL_AGENT, Pool

MAX_ERROR = 0.2  # the best constant action has 0.5
SETTINGS = {
    "metrics.error.direction": "minimize",
    "metrics.skewed.aggregate": "median",
    "target.error": MAX_ERROR,
}


@pytest.fixture(scope="module")
def summary(tmp_path_factory):
    flags = [f"--set={name}={value}" for name, value in (SMALL_AGENT | SETTINGS).items()]
    directory = tmp_path_factory.mktemp("metrics") / "run"
    flags += ["--workers=1", "--max-steps=200000", "--tensorboard", "--out", directory]
    flags += ["--exchange=allreduce"]  # on the ring, the final episode count depends on speed
    return run_ringspar_json("train", ENV_ID, *flags)


def test_metric_target_ends_the_run_and_all_commands_agree(summary):
    assert summary["end_reason"] == "target"
    score = summary["score"]
    metrics, counts = score["metrics"], score["metric_episodes"]
    assert metrics["error"] < MAX_ERROR
    assert metrics == {"error": metrics["error"], "skewed": 1, "rare": 7, HOSTILE_NAME: 2}
    assert counts["error"] == score["episodes"] == 100 and 30 < counts["rare"] < 70
    assert run_ringspar_json("status", summary["out"])["best"]["score"] == score
    evaluation = run_ringspar_json("evaluate", summary["out"])
    assert evaluation["metrics"] == pytest.approx(metrics, abs=1e-5)
    assert evaluation["metric_episodes"] == counts
    assert "error <= 0.2" in run_ringspar("status", summary["out"]).stdout


def test_curve_and_tensorboard_have_each_metric(summary):
    with Path(summary["out"], "curve.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row[f"metrics.{HOSTILE_NAME}"] for row in rows} == {"2.0"}
    events = EventAccumulator(f"{summary['out']}/tensorboard").Reload()
    errors = [event.value for event in events.Scalars("metrics/error")]
    assert errors[0] == pytest.approx(float(rows[0]["metrics.error"]), rel=1e-6)


def test_prometheus_and_grpc_have_each_metric(tmp_path):
    with Pool(tmp_path) as pool:
        pool.add_worker("--allow-module", ENV_ID.partition(":")[0])
        run = pool.train(ENV_ID, SETTINGS | {"target.error": -1})
        assert (run.end_reason, run.best.score.metrics["rare"]) == ("max_steps", 7)
        families = text_string_to_metric_families(pool.coordinator.scrape_metrics())
        values = {
            (sample.name, sample.labels.get("name")): sample.value
            for family in families
            for sample in family.samples
        }
    assert values["ringspar_metric", HOSTILE_NAME] == 2
    assert values["ringspar_best_metric", "skewed"] == 1
    assert values["ringspar_target_metric", "error"] == -1
