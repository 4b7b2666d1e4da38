"""A run resumes after the defaults have changed and settings have been added."""

import json

from ringspar.runs.directory import RunDirectory
from tests.support.local_run import run_ringspar, run_ringspar_json

ADDED_LATER = ("policy_rate", "horizon_updates", "restart_after", "recency")


def strip_to_first_release(config):
    del config["league"], config["game"]["fleet"], config["game"]["doctrine"]
    for key in ADDED_LATER:
        del config["agent"][key]


def test_first_release_run_resumes_with_its_stored_agent_settings(tmp_path):
    train = "train", "solo", "--no-target", "--workers=1", "--out", tmp_path
    first = run_ringspar_json(
        *train, "--max-steps=1e4", "--set=agent={atoms=51, target_rate=0.125}"
    )
    for path in (tmp_path / "config.json", tmp_path / f"store/runs/{first['run_id']}/run.json"):
        stored = json.loads(path.read_text())
        strip_to_first_release(stored.get("config", stored))
        path.write_text(json.dumps(stored))

    resumed = run_ringspar(*train, "--max-steps=2e4", "--json")
    assert resumed.returncode == 0, resumed.stderr
    assert json.loads(resumed.stdout)["env_steps"] >= 20_000
    assert "keeps its own agent settings: atoms" in resumed.stderr
    agent = RunDirectory(tmp_path).config.agent
    assert (agent.atoms, agent.policy_rate, agent.recency) == (51, 0.125, 1)
    assert run_ringspar(*train, "--max-steps=2e4").returncode == 0
