"""A league on a real coordinator and worker, with a two-sided game."""

import pytest

from ringspar.errors import RingsparError
from tests.support.pool import Pool

MODULE = "benchmarks.self_play.games"
GAME = f"{MODULE}:BiasedRockPaperScissors"


def create_run(pool, run_id, max_steps, **league):
    settings = {
        "ring": {"exchange": "allreduce"},
        "budget": {"max_steps": max_steps},
        "agent": {"hidden": [16, 16], "batch_size": 32, "warmup_steps": 64, "steps_per_update": 4},
        "league": {"every_updates": 100, "episodes": 2} | league,
    }
    return pool.client.create_run(GAME, settings, run_id=run_id)


def test_self_play_league_then_best_response_to_its_stored_policy(tmp_path):
    path = tmp_path / "opponent.safetensors"
    with Pool(tmp_path) as pool:
        client = pool.client
        pool.add_worker("--allow-module", MODULE)
        create_run(pool, "self-play", 2200)
        run, table = pool.wait_for_run("self-play"), client.league("self-play")
        assert (run.state, run.scored_against, run.has_league) == ("finished", "self-play", True)
        assert run.best.updates == run.updates and len(table.agents) >= 2
        assert run.return_against_random == table.get_returns_against_random()["player_0"]
        for member in table.list_members():
            policies = client.get_member_policies("self-play", member.member_id)
            assert [policy.side for policy in policies] == member.sides * (member.kind != "random")
        for name, labels in [
            ("rating_low", {"side": "player_1", "player": "agent"}),
            ("exploiter_gain", {"side": "player_1"}),
            ("kind_share", {"kind": "self_play"}),
        ]:
            metric = f"ringspar_league_{name}"
            assert pool.coordinator.get_metric(metric, run="self-play", **labels) is not None

        league = {"opponents": [str(path)], "trained_sides": ["player_0"]}
        with pytest.raises(RingsparError, match="does not exist"):
            create_run(pool, "response", 500, **league)
        data = client.policy("self-play", "player_1").to_bytes()
        path.write_bytes(data)
        create_run(pool, "response", 500, **league)
        client.stop_run("response")
        path.unlink()
        pool.coordinator.kill()
        pool.coordinator.start()
        pool.wait_for_run("response")
        create_run(pool, "response", 1000, **league)
        run = pool.wait_for_run("response")
        assert (run.state, run.scored_against, run.warnings) == ("finished", str(path), ())
        assert [p.to_bytes() for p in client.get_opponent_policies("response", 0)] == [data]
        assert client.league("response").agents[-1].list_cells(1)
