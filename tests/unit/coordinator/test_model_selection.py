"""Which checkpoint becomes a run's result, and where its score comes from."""

import numpy as np
import pytest

from ringspar.config.model import BudgetConfig
from ringspar.core.episodes import Ending
from ringspar.core.initial_conditions import SeedStream
from ringspar.core.lineage import Ancestor
from ringspar_coordinator.state.final_evaluation import MIN_FINAL_EPISODES
from ringspar_coordinator.state.records import EndReason
from tests.support.simulated import SimulatedCluster, make_episodes, make_game_episodes


class SimulatedRun:
    """One worker, whose snapshots each have a function from a count to episodes."""

    def __init__(self, episode_seconds=0.001, **settings):
        self.cluster = SimulatedCluster()
        self.record = self.cluster.create_run(**settings)
        [self.worker] = self.cluster.add_workers(1)
        self.worker.episode_seconds = episode_seconds
        self.samplers = {}  # by updates

    def add_snapshot(self, play, held_out=None):
        """Returns the shards of its confirmation."""
        self.train(play)
        if not self.worker.report_evaluation(held_out or play(4)):
            return []
        self.worker.put_checkpoint()
        return self.worker.play_shards(self.play)

    def train(self, play):
        self.worker.updates += 100
        self.worker.report_results(steps=1000)
        self.samplers[self.worker.updates] = play

    def play(self, shard):
        entry = self.cluster.get_record().checkpoints.find_entry(shard.checkpoint_id)
        return self.samplers[entry.updates](shard.episode_count)

    def stop(self):
        self.cluster.stop_run()
        return self.worker.finish_attempt(self.play)

    def resume(self, **settings):
        self.record = self.cluster.create_run(**settings)
        self.worker.join_attempt()

    @property
    def result(self):
        return self.record.checkpoints.result


def make_sampler(rng, mean=0.0, std=1.0, success_rate=None):
    def play(count):
        success = np.nan if success_rate is None else rng.random(count) < success_rate
        return make_episodes(rng.normal(mean, std, count), success=success)

    return play


def make_constant_sampler(value):
    return lambda count: make_episodes([value] * count)


def count_episodes(shards, purpose):
    return sum(shard.episode_count for shard in shards if shard.stream == purpose)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_overestimated_snapshot_is_neither_the_result_nor_its_score(rng):
    run = SimulatedRun()
    run.add_snapshot(make_sampler(rng, success_rate=0.29), held_out=make_game_episodes(4))
    run.train(make_sampler(rng, success_rate=0.53))
    shards = run.stop()
    evaluation = run.result.evaluation
    assert run.result.updates == run.worker.updates and evaluation.is_final
    assert evaluation.score.episodes == count_episodes(shards, SeedStream.EVALUATION) == 100
    assert evaluation.score.success_rate == pytest.approx(0.53, abs=0.15)  # three standard errors


def test_equally_good_older_snapshot_rarely_replaces_the_latest_weights(rng):
    replacement_count = 0
    for _ in range(100):
        run = SimulatedRun()
        for _ in range(10):
            run.add_snapshot(make_sampler(rng))
        run.train(make_sampler(rng))
        run.stop()
        replacement_count += run.result.updates < run.worker.updates
    assert replacement_count <= 10


def test_latest_weights_with_rare_catastrophes_lose_to_a_reliable_snapshot(rng):
    run = SimulatedRun(episode_seconds=0.02)
    run.add_snapshot(make_sampler(rng, 260, 20))
    run.train(lambda count: make_episodes([*[260] * (count - 1), -1500]))
    run.stop()
    assert run.result.updates < run.worker.updates


def test_collapse_is_replaced_by_an_earlier_snapshot_provisionally_and_finally(rng):
    run = SimulatedRun()
    for mean in [0, 100, *[300] * 10, *[150] * 30]:
        run.add_snapshot(make_sampler(rng, mean, 10))
        run.cluster.advance_time(1, run.worker)
    assert run.result.evaluation.score.mean_return > 250
    run.stop()
    assert run.result.evaluation.score.mean_return == pytest.approx(300, abs=5)


def test_provisional_result_is_a_recent_snapshot(rng):
    run = SimulatedRun()
    run.add_snapshot(make_sampler(rng), held_out=make_episodes([0, 1, 2, 3]))
    run.cluster.advance_time(5.1, run.worker)
    run.add_snapshot(make_sampler(rng), held_out=make_episodes([-1, 0, 1, 2]))
    assert run.result.updates == run.worker.updates


def test_much_older_snapshot_is_replaced_by_an_unscored_live_checkpoint(rng):
    run = SimulatedRun()
    run.add_snapshot(make_sampler(rng))
    run.worker.updates = 5000
    run.cluster.advance_time(5.1, run.worker)
    run.worker.put_checkpoint(request_id=run.worker.send_heartbeat().checkpoint_request)
    assert run.result.updates == 5000


def test_confirmed_snapshot_is_scored_on_other_episodes():
    run = SimulatedRun(scenario="solo")
    shards = run.add_snapshot(make_game_episodes, held_out=make_game_episodes(128))
    assert count_episodes(shards, SeedStream.CONFIRMATION) == 560
    assert (run.record.state, run.record.end_reason) == ("finishing", "target")
    run.worker.finish_attempt()
    assert run.record.state == "finished" and run.result.evaluation.is_final
    assert (
        run.result.evaluation.score.episodes == count_episodes(shards, SeedStream.EVALUATION) > 100
    )


def test_only_one_confirmation_runs_at_a_time():
    cluster = SimulatedCluster()
    cluster.create_run(target={"mean_return": 100})
    first, second = cluster.add_workers(2)
    assert first.report_evaluation(make_episodes([200] * 4))
    checkpoint_id = first.put_checkpoint().checkpoint_id
    assert not second.report_evaluation(make_episodes([150] * 4))
    assert second.exchange_shard().checkpoint_id == checkpoint_id


def test_shard_from_before_a_restart_confirms_nothing():
    run = SimulatedRun(target={"mean_return": 100})
    run.worker.report_evaluation(make_episodes([200] * 4))
    run.worker.put_checkpoint()
    shard = run.worker.exchange_shard()
    run.cluster.restart()
    assert run.worker.exchange_shard(shard, make_episodes([200] * shard.episode_count)) is None
    assert run.cluster.get_record().state == "running"


@pytest.mark.parametrize(("new_return", "state"), [(200, "finished"), (2, "running")])
def test_resume_confirms_the_stored_result_again(new_return, state):
    run = SimulatedRun(target={"mean_return": 100})
    confirming_shards = run.add_snapshot(make_constant_sampler(200))
    run.worker.finish_attempt()
    run.samplers[run.worker.updates] = make_constant_sampler(new_return)
    run.resume(target={"mean_return": 100})
    assert (
        run.worker.send_heartbeat().is_paused
        and not run.cluster.scheduler.attempts["run"].record.has_converged
    )
    shards = run.worker.play_shards(run.play)
    assert shards[0].first_index == confirming_shards[0].first_index
    assert not run.worker.send_heartbeat().is_paused
    run.worker.report_results(final_digest="digest")
    assert run.record.state == state


def test_resume_without_remaining_steps_rescores_the_result_and_keeps_its_settings():
    run = SimulatedRun(budget={"max_steps": 1000})
    run.train(make_constant_sampler(48))
    run.worker.finish_attempt(run.play)
    first_result = run.result
    run.samplers[run.worker.updates] = make_constant_sampler(2)
    run.resume(budget={"max_steps": 1000}, curriculum={"adaptive": False})
    run.worker.report_results()
    run.worker.finish_attempt(run.play)
    assert (run.result.sha256, run.result.evaluation.score.mean_return) == (first_result.sha256, 2)
    assert run.record.config.curriculum.adaptive
    assert "nothing was trained" in run.record.warnings[0]
    assert "curriculum.adaptive" in run.record.warnings[0]


def test_result_from_before_a_resume_competes_with_the_latest_weights(rng):
    run = SimulatedRun()
    run.train(make_sampler(rng, 300, 10))
    run.stop()
    first_result = run.result
    run.resume()
    for _ in range(20):
        run.add_snapshot(make_sampler(rng, 100, 10))
        run.cluster.advance_time(1, run.worker)
    run.stop()
    assert run.result.sha256 == first_result.sha256 and run.result.evaluation.is_final


@pytest.mark.parametrize(
    ("episode_seconds", "low", "high"),
    [(0.001, 99, 100), (0.5, 60, 80), (5, 59, 61), (50, 99, 101)],
)
def test_time_budget_reserves_time_for_the_final_evaluation(rng, episode_seconds, low, high):
    run = SimulatedRun(episode_seconds, budget={"max_seconds": 100})
    run.add_snapshot(make_sampler(rng))
    start = run.cluster.now
    while not run.record.end_reason:
        run.cluster.advance_time(0.1, run.worker)
    assert low < run.cluster.now - start < high


def test_deadline_truncates_the_final_score_to_its_leading_shards(rng):
    run = SimulatedRun(0.5)
    run.train(make_sampler(rng))
    run.cluster.stop_run()
    run.worker.put_checkpoint(request_id=run.worker.send_heartbeat().checkpoint_request)
    first, missing, third = (run.worker.exchange_shard() for _ in range(3))
    for shard in (first, third):
        run.worker.exchange_shard(shard, run.play(shard))
    run.worker.report_results(final_digest="digest")
    run.cluster.advance_time(16, run.worker)
    assert run.record.end_reason == EndReason.STOPPED
    assert run.result.evaluation.score.episodes == first.episode_count == missing.offset
    assert f"of {MIN_FINAL_EPISODES} episodes" in run.record.warnings[0]


def test_expired_lease_goes_to_another_worker_and_counts_once():
    cluster = SimulatedCluster()
    record = cluster.create_run()
    slow, fast = cluster.add_workers(2)
    cluster.stop_run()
    slow.put_checkpoint(request_id=slow.send_heartbeat().checkpoint_request)
    leased = slow.exchange_shard()
    fast.play_shards(lambda shard: make_episodes([1] * shard.episode_count))
    assert not fast.send_heartbeat().has_open_shards
    cluster.advance_time(1.2, slow, fast)
    assert fast.send_heartbeat().has_open_shards and fast.exchange_shard() == leased
    for worker in (fast, slow):
        worker.exchange_shard(leased, make_episodes([1] * leased.episode_count))
    assert record.checkpoints.best.evaluation.score.episodes == MIN_FINAL_EPISODES


def test_success_key_seen_once_makes_its_absence_a_failure():
    run = SimulatedRun(target={"success_rate": 0.9})
    run.worker.report_evaluation(make_episodes([1] * 4))
    assert "cannot be met" in run.record.warnings[0]
    run.worker.report_results(episodes=make_episodes(success=[1]))
    run.worker.report_evaluation(make_episodes([1] * 4))
    assert (run.record.latest_score.success_rate, run.record.warnings) == (0, [])


def test_missing_metric_warning_appears_and_is_withdrawn():
    run = SimulatedRun(metrics={"goals": {"direction": "maximize"}}, target={"goals": 3})
    for metrics in ({}, {"goals": np.nan, "shots": 1}):
        run.worker.report_evaluation(make_episodes([1] * 4, **metrics))
        [warning] = run.record.warnings
        assert warning.startswith("target.goals cannot be met yet")
    for metrics in ({"goals": 1}, {}):  # once reported, the metric may be missing again
        run.worker.report_evaluation(make_episodes([1] * 4, **metrics))
        assert run.record.warnings == []


def test_metric_aggregate_applies_to_held_out_and_final_scores():
    def play(count):
        return make_episodes(np.zeros(count), goals=np.where(np.arange(count) % 4, 1, 100))

    run = SimulatedRun(metrics={"goals": {"aggregate": "median"}})
    run.add_snapshot(play)
    assert run.record.latest_score.metrics == {"goals": 1}
    run.stop()
    assert run.result.evaluation.is_final and run.result.evaluation.score.metrics == {"goals": 1}


def test_cut_episodes_are_a_warning():
    run = SimulatedRun()
    run.worker.report_evaluation(make_episodes([1] * 4, endings=Ending.DEFAULT_TIME_LIMIT))
    assert "env.max_episode_steps" in run.record.warnings[0]


def test_allreduce_selection_does_not_depend_on_the_clock():
    def select_result(pause_seconds):
        rng = np.random.default_rng(3)
        run = SimulatedRun(pause_seconds / 10, ring={"exchange": "allreduce"})
        for index in range(30):
            run.add_snapshot(make_sampler(rng, min(5 * index, 95), 40))
            run.cluster.advance_time(pause_seconds, run.worker)
        run.train(make_sampler(rng, 60, 40))
        run.record.config = run.record.config.model_copy(
            update={"budget": BudgetConfig(max_steps=1)}
        )
        run.worker.report_results()
        run.worker.finish_attempt(run.play)
        return run.result.updates, run.result.evaluation.score

    assert select_result(0.1) == select_result(2.5)


def test_resume_that_ends_without_a_comparison_keeps_the_better_earlier_result(rng):
    run = SimulatedRun()
    for _ in range(5):
        run.train(make_sampler(rng, 300, 10))
    run.stop()
    first_result = run.result
    run.resume()
    run.add_snapshot(make_sampler(rng, 100, 10))
    run.cluster.stop_run()
    run.cluster.advance_time(60)
    assert run.record.state.has_ended and run.result.sha256 == first_result.sha256


def test_source_policy_is_the_result_unless_training_matches_it(rng):
    run = SimulatedRun()
    run.record.lineage = [Ancestor("source", "source", 1000, "")]
    run.add_snapshot(make_sampler(rng, mean=10))
    run.add_snapshot(make_sampler(rng), held_out=make_episodes([20] * 4))
    run.train(make_sampler(rng))
    run.stop()
    assert run.result.checkpoint_id == 1


@pytest.mark.parametrize(("updates", "expected_state"), [(0, "running"), (1, "finishing")])
def test_final_evaluation_reserves_time_only_after_an_update(updates, expected_state):
    cluster = SimulatedCluster()
    record = cluster.create_run(budget={"max_seconds": 10})
    (worker,) = cluster.add_workers(1)
    worker.updates, worker.episode_seconds = updates, 1
    worker.report_results(steps=24)
    cluster.advance_time(8, worker)
    assert record.state == expected_state
