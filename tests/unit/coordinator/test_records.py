"""The stored format: its JSON keys, and the migration from format 1."""

import json

import pytest

from ringspar.core.episodes import Score
from ringspar_coordinator.state.records import RunRecord
from ringspar_coordinator.state.run import Curve
from tests.support.released import FIXTURES
from tests.support.simulated import SimulatedCluster, make_episodes

KILLED_RUNS = FIXTURES / "pendulum-killed/run/store/runs"


def create_scored_run():
    cluster = SimulatedCluster()
    cluster.create_run()
    [worker] = cluster.add_workers(1)
    worker.report_evaluation(make_episodes([1, 2]))
    worker.put_checkpoint()
    return cluster.scheduler.runs["run"]


def assert_values_kept(actual, expected):
    """`actual` may have more keys. A format 1 score is compared without its last element."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            if key in ("score", "latest_score"):
                assert actual[key][:4] == value[:4]
            elif key not in ("format", "config", "fresh", "confirmed"):
                assert_values_kept(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_values_kept(actual_item, expected_item)
    else:
        assert actual == expected


@pytest.mark.parametrize(("model", "filename"), [(RunRecord, "run.json"), (Curve, "curve.json")])
def test_released_document_is_rewritten_with_the_same_keys_and_values(model, filename):
    [path] = KILLED_RUNS.glob(f"*/{filename}")
    rewritten = model.model_validate_json(path.read_bytes()).model_dump_json()
    assert_values_kept(json.loads(rewritten), json.loads(path.read_bytes()))


@pytest.mark.parametrize(("value", "metrics"), [(0.4, {"exposure_ratio": 0.4}), (None, {})])
def test_format_1_score_is_migrated(value, metrics):
    run, stored_score = create_scored_run(), [128, 2.5, 0.1, 0.75, value]
    record, curve = run.record.model_dump(mode="json"), run.curve.model_dump(mode="json")
    record["format"] = curve["format"] = 1
    record["latest_score"] = curve["points"][0]["score"] = stored_score
    record["checkpoints"]["entries"][0]["evidence"]["score"] = stored_score

    migrated = RunRecord.model_validate_json(json.dumps(record))
    expected = Score(128, 2.5, 0.1, 0.75, metrics)
    assert migrated.format == 2
    assert migrated.latest_score == migrated.checkpoints.best_evaluation.score == expected
    assert Curve.model_validate_json(json.dumps(curve)).points[0].score == expected
    assert RunRecord.model_validate_json(migrated.model_dump_json()).latest_score == expected
