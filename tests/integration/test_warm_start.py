"""`train --from`, locally and on a standing coordinator."""

import numpy as np
import pytest

import ringspar
from ringspar.errors import RingsparError
from ringspar.runs.curve import read_curve
from tests.support.bidding_game import SCENARIO, write_bidding_run
from tests.support.local_run import run_ringspar, run_ringspar_json
from tests.support.pool import Pool
from tests.support.released import copy_released_run

OBSERVATIONS = np.float32([[1, 0, 0], [0, -1, 3], [-1, 0, -2]])


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_local_run_starts_from_a_released_run(tmp_path):
    source = copy_released_run("pendulum-directory", tmp_path / "runs/pendulum-v1-0")
    before = read_files(source)
    arguments = ["train", "Pendulum-v1", "--from=runs/pendulum-v1-0@latest", "--workers=1"]
    arguments += ["--set=env.kwargs.g=9", "--set=agent.steps_per_update=8", "--max-steps=2400"]
    summary = run_ringspar_json(*arguments, "--tag=lighter", cwd=tmp_path)
    out, [parent] = tmp_path / summary["out"], summary["lineage"]
    assert (parent["name"], parent["checkpoint_id"]) == ("pendulum-v1-0", 6)
    assert read_files(source) == before and read_curve(out / "curve.csv")[0].updates == 1
    # The run is shorter than the actor's delay.
    expected, policy = ringspar.load_policy(f"{source}@latest"), ringspar.load_policy(out)
    np.testing.assert_allclose(policy.act(OBSERVATIONS), expected.act(OBSERVATIONS), atol=1e-3)
    assert policy.provenance.lineage[0].run_id == parent["run_id"]
    assert "pendulum-v1-0@6  lighter" in run_ringspar("runs", cwd=tmp_path).stdout
    assert (
        "must not be its source" in run_ringspar(*arguments, "--out", source, cwd=tmp_path).stderr
    )

    ringspar.delete_run(source)
    resumed = run_ringspar_json(*arguments, "--max-steps=3000", cwd=tmp_path)
    assert (resumed["run_id"], resumed["lineage"]) == (summary["run_id"], [parent])
    assert not ringspar.delete_run(out).kept and not out.exists()


def test_two_sided_runs_start_from_policies_and_then_from_a_run_id(tmp_path):
    source = write_bidding_run(tmp_path / "source", {"red": 1, "blue": 3})
    settings = {"agent": {"warmup_steps": 64, "steps_per_update": 8}, "budget.max_steps": 400}
    with Pool(tmp_path) as pool:
        client = pool.client
        pool.add_worker("--allow-module", SCENARIO.partition(":")[0])
        client.create_run(SCENARIO, settings, run_id="first", from_run=source.path)
        assert pool.wait_for_run("first").state == "finished"
        swapped = settings | {"league.main_side": "blue", "agent.hidden": [16, 24]}
        client.create_run(SCENARIO, swapped, run_id="second", from_run="first@latest")
        client.delete_run("first")
        run = pool.wait_for_run("second")
        assert [ancestor.name for ancestor in run.lineage] == ["first", "source"], run.error
        for side, bid in {"red": 1, "blue": 3}.items():
            logits = client.policy("second", side).layers[-1].bias
            np.testing.assert_array_equal(logits, np.arange(len(logits)) == bid)

        with pytest.raises(RingsparError, match="did not start from source"):
            client.create_run(SCENARIO, swapped, run_id="second", from_run=source.path)
        client.create_run("Pendulum-v1", run_id="third", from_run="second")
        assert "side blue of the source: the action must have" in pool.wait_for_run("third").error
