from concurrent.futures import Future

import pytest

from ringspar.core.initial_conditions import SeedStream
from ringspar.evaluation.job import EvaluationJob
from ringspar.evaluation.shard import EvaluationShard
from ringspar.scenarios.registry import load_scenario, make_env
from ringspar_worker.coordinator_client.client import SidePolicies
from ringspar_worker.evaluator import Evaluator
from ringspar_worker.replay_ratio import ReplayRatioController
from tests.support.bench_trainer import BenchTrainer


class FakeClient:
    may_evaluate = True

    def __init__(self, *shards, keep=False, policy=None):
        self.shards, self.keep, self.policy = list(shards), keep, policy
        self.reports, self.uploads, self.shard_results = [], [], []
        self.evaluation_id = 0

    def report_evaluation(self, snapshot_id, updates, episodes):
        self.reports.append((updates, episodes.size))
        return make_future(self.keep)

    def put_checkpoint(self, checkpoint, *, snapshot_id):
        self.uploads.append(checkpoint.updates)
        return make_future(1)

    def exchange_shard(self, shard, episodes):
        if shard:
            self.shard_results.append(episodes)
        return make_future(self.shards.pop(0) if self.shards else None)

    def get_policies(self, checkpoint_id):
        return make_future(self.policy and SidePolicies(self.policy, {}))

    def is_obsolete(self, shard):
        return self.evaluation_id > shard.evaluation_id


def make_future(result):
    future = Future()
    future.set_result(result)
    return future


def make_shard(count, *, offset=0, evaluation_id=0):
    return EvaluationShard(evaluation_id, 1, SeedStream.CONFIRMATION, 40, 10, offset, count)


def make_evaluator(bench, client, *, env=None, burst_steps=10**6):
    return Evaluator(env or make_env(bench.config, 2), bench.trainer, client, burst_steps)


def run_until_idle(evaluator):
    while evaluator.advance():
        pass


def run_shard(bench, policy, shard):
    conditions = shard.sample_initial_conditions(
        load_scenario(bench.config).spec.initial_conditions, seed=0
    )
    return EvaluationJob(policy, make_env(bench.config, 2), conditions).run()


def test_snapshot_stays_frozen_while_training_continues():
    bench, shard = BenchTrainer("Pendulum-v1"), make_shard(3)
    client = FakeClient(shard, keep=True)
    evaluator = make_evaluator(bench, client)
    bench.train(5)
    policy = bench.trainer.get_checkpoint().policy()
    evaluator.start_evaluation()
    while evaluator.advance():
        if evaluator.step_count % 200 == 0:
            bench.train(1)
    assert (client.reports, client.uploads) == ([(5, 4)], [5]) and bench.trainer.updates > 5
    assert (
        client.shard_results[0].returns.tolist() == run_shard(bench, policy, shard).returns.tolist()
    )


def test_episodes_interrupted_by_another_job_are_not_scored():
    bench, obsolete, shard = (
        BenchTrainer("Pendulum-v1"),
        make_shard(2),
        make_shard(1, evaluation_id=1),
    )
    client = FakeClient(obsolete, shard, policy=bench.trainer.get_checkpoint().policy())
    evaluator = make_evaluator(bench, client)
    evaluator.request_shards()
    for _ in range(150):
        evaluator.advance()
    client.evaluation_id = 1
    run_until_idle(evaluator)
    [episodes] = client.shard_results
    assert episodes.lengths.tolist() == [200]


def test_shards_are_slices_of_one_batch():
    space = load_scenario(BenchTrainer("solo").config).spec.initial_conditions
    batch, shard_conditions = (
        shard.sample_initial_conditions(space, 0)
        for shard in (make_shard(10), make_shard(3, offset=4))
    )
    assert shard_conditions.parameters.tolist() == batch.parameters[4:7].tolist()


def test_long_evaluation_respects_its_time_fraction():
    bench, client = BenchTrainer("Pendulum-v1"), FakeClient()
    evaluator = make_evaluator(bench, client, burst_steps=100)
    bench.train(1)
    evaluator.start_evaluation()
    while not client.reports:
        if not evaluator.advance():
            bench.train(1)
    fraction = evaluator.step_count / (evaluator.step_count + bench.trainer.collector.step_count)
    assert fraction == pytest.approx(bench.config.evaluation.time_share, abs=0.02)


def test_one_instance_serves_training_and_evaluation():
    bench, shard = BenchTrainer("Pendulum-v1", envs=1), make_shard(2)
    bench.train(5)
    client = FakeClient(shard, keep=True)
    evaluator = make_evaluator(bench, client, env=bench.trainer.collector.env, burst_steps=100)
    policy = bench.trainer.get_checkpoint().policy()
    evaluator.start_evaluation()
    while not client.shard_results:
        if not evaluator.advance():
            bench.train(1)
    assert client.shard_results[0].returns == pytest.approx(
        run_shard(bench, policy, shard).returns, rel=1e-3
    )
    assert set(bench.trainer.collector.runner.take_episodes().lengths) == {200}


def test_rate_limited_worker_starts_no_evaluation():
    bench, client = BenchTrainer("Pendulum-v1"), FakeClient()
    evaluator = make_evaluator(bench, client)
    bench.train(400)
    assert evaluator.is_due
    client.may_evaluate = False
    assert not evaluator.is_due


def test_failed_confirmation_delays_the_next_evaluation():
    def count_updates_between_evaluations(*shards):
        bench = BenchTrainer("Pendulum-v1")
        evaluator = make_evaluator(bench, FakeClient(*shards, keep=True))
        bench.train(1)
        evaluator.start_evaluation()
        run_until_idle(evaluator)
        while not evaluator.is_due:
            bench.train(1)
        return bench.trainer.updates

    baseline = count_updates_between_evaluations()
    assert baseline > 150
    # Two more episodes are 400 steps, which the trainer takes 100 updates to match.
    assert count_updates_between_evaluations(make_shard(2)) == pytest.approx(baseline + 100, abs=2)


def test_first_evaluation_is_due_before_any_training_episode_has_ended():
    bench = BenchTrainer("Pendulum-v1", restart_after=0)
    evaluator = make_evaluator(bench, FakeClient())
    bench.train(300)
    bench.trainer.collector.runner.ended_count = 0
    assert evaluator.is_due


@pytest.mark.parametrize(
    ("ring_size", "step_seconds", "episode_count"), [(8, 0.005, 2), (2, 0.005, 4), (8, 1e-5, 4)]
)
def test_larger_ring_runs_fewer_held_out_episodes_of_slow_steps(
    ring_size, step_seconds, episode_count
):
    bench, client = BenchTrainer("Pendulum-v1"), FakeClient()
    trainer = bench.trainer
    bench.train(1)
    trainer.set_ring_size(ring_size)
    trainer.replay_ratio = ReplayRatioController(None, burst_size=1)
    trainer.replay_ratio.record_steps(1, step_seconds)
    trainer.replay_ratio.record_update(0.001)
    evaluator = make_evaluator(bench, client)
    evaluator.start_evaluation()
    run_until_idle(evaluator)
    assert client.reports == [(1, episode_count)]
