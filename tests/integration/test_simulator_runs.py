"""Runs whose simulators are in subprocesses."""

from tests.support.pool import Pool
from tests.support.pooled_envs import MODULE

SUBPROCESSES = {"simulators.execution": "subprocess", "agent.envs": 2}


def test_shared_pool_scores_only_complete_episodes(pool):
    settings = SUBPROCESSES | {"simulators.max_instances": 2, "target.mean_return": -11}
    run = pool.train("Constant", settings, steps=100_000)
    assert run.end_reason == "target" and not run.warnings
    assert (run.best.score.mean_return, run.best.score.return_error) == (-10, 0)


def test_allreduce_result_does_not_depend_on_execution(pool):
    settings = SUBPROCESSES | {"ring.exchange": "allreduce"}
    first, second = (
        pool.train("Echo", settings | {"simulators.execution": execution}).best.score
        for execution in ("subprocess", "in_process")
    )
    assert first == second


def test_worker_isolates_a_simulator_that_has_crashed_it(tmp_path):
    with Pool(tmp_path) as pool:
        pool.add_worker("--allow-module", MODULE)
        run = pool.train(f"{MODULE}:Crashing", {"agent.envs": 2}, steps=2000)
    assert run.updates
    assert any("lost an episode" in text and "Segmentation fault" in text for text in run.warnings)
