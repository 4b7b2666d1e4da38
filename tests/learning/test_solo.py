"""The whole product learns the paper's first scenario."""

from tests.support.local_run import run_ringspar_json


def test_solo_reaches_its_target_and_evaluation_confirms_it(tmp_path):
    summary = run_ringspar_json(
        "train", "solo", "--workers=2", "--max-steps=3e6", "--out", tmp_path
    )
    assert summary["end_reason"] == "target"
    assert len(summary["replica_digests"]) == 2
    score = run_ringspar_json("evaluate", tmp_path, "--seed=7")
    assert score["episodes"] == 1000
    assert score["success_rate"] >= 0.99
    assert score["exposure_ratio"] <= 0.568
