import itertools
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from ringspar.d4pg import learner as learner_module
from ringspar.d4pg import replay as replay_module
from ringspar.errors import RingsparError
from tests.support.agents import get_transitions
from tests.support.bench_trainer import BenchTrainer
from tests.support.masked_env import get_masked_id
from tests.support.toy_envs import get_toy_id


def test_non_finite_weights_are_rolled_back_and_not_sent():
    bench = BenchTrainer("Pendulum-v1")
    bench.train(10)
    trainer, sent_gradients = bench.trainer, []
    trainer.learner.weights.fill_(torch.nan)
    trainer.collect()
    trainer.update(lambda gradient: sent_gradients.append(gradient.clone()) or gradient)
    assert trainer.rollback_count == 1
    assert sent_gradients[0].isfinite().all()
    assert trainer.learner.weights.isfinite().all()
    assert np.isfinite(trainer.replay.copy_rows()).all()


def test_repeated_rollbacks_raise():
    bench = BenchTrainer("Pendulum-v1")
    bench.train(1)
    bench.trainer.replay._rows[:, 0] = np.nan
    with pytest.raises(RingsparError, match="non-finite after 10 rollbacks"):
        bench.train(100)


@pytest.mark.parametrize("outlier", [1e4, 1e30])
def test_observation_outlier_affects_neither_scale_nor_gradient(outlier):
    bench = BenchTrainer("Pendulum-v1")
    bench.train(10)
    trainer, replay = bench.trainer, bench.trainer.replay
    scale = trainer.learner.normalization.observation_scale
    replay._rows[replay.insert_count - 1, 0] = outlier
    norms = [bench.train(1) or trainer.gradient_norm for _ in range(400)]
    assert trainer.rollback_count == 0
    assert max(norms) < 100 * bench.config.agent.batch_size
    assert (trainer.learner.normalization.observation_scale < 3 * scale).all()


@pytest.mark.parametrize(("restart_after", "is_truncated"), [(40, True), (0, False)])
def test_early_truncations_bootstrap_and_are_not_reported(restart_after, is_truncated):
    bench = BenchTrainer("Pendulum-v1", restart_after=restart_after, envs=4, n_step=1)
    trainer, runner = bench.trainer, bench.trainer.collector.runner
    for _ in range(200):
        trainer.collect()
    assert runner.take_episodes().lengths.tolist() == [200] * (2 if is_truncated else 4)
    assert (runner.ended_count > 10) == is_truncated
    batch = get_transitions(trainer.replay, trainer.discount)
    assert batch.discounts == pytest.approx(trainer.discount)
    # No row spans two episodes: the pendulum rotates by at most 0.4 rad in a step.
    displacements = (batch.next_observations - batch.observations)[:2]
    assert np.linalg.norm(displacements, axis=0).max() <= 0.4


def test_larger_ring_splits_the_warmup_and_raises_the_learning_rate():
    trainer = BenchTrainer("Pendulum-v1", warmup_steps=4000).trainer
    trainer.set_ring_size(8)
    assert trainer.warmup_size == 500 and trainer.learning_rate_scale > 1
    trainer.set_ring_size(1)
    assert trainer.warmup_size == 500 and trainer.learning_rate_scale == 1


def test_alternating_ring_fully_splits_only_a_long_warmup(monkeypatch):
    trainer = BenchTrainer("Pendulum-v1", warmup_steps=4000, steps_per_update=None).trainer
    trainer.set_ring_size(2)
    assert trainer.learning_rate_scale == 1
    trainer.set_ring_size(8)
    ticks = itertools.count(step=0.2)
    monkeypatch.setattr("ringspar_worker.trainer.time", Mock(perf_counter=lambda: next(ticks)))
    assert [trainer.collect() or trainer.warmup_size for _ in range(3)] == [2000, 2000, 500]


@pytest.mark.parametrize(("n_step", "expected_n_step"), [(None, 5), (3, 3)])
def test_steps_are_stored_with_the_resolved_n_step(n_step, expected_n_step):
    trainer = BenchTrainer(
        get_toy_id("ActionEcho"), warmup_steps=None, n_step=n_step, discount=0.5
    ).trainer
    for _ in range(40):
        trainer.collect()
    batch, offset = get_transitions(trainer.replay, trainer.discount), 8 * expected_n_step
    assert len(trainer.replay) == 8 * (41 - expected_n_step)
    assert batch.discounts == pytest.approx(0.5**expected_n_step)
    assert (batch.observations[:, offset:] == batch.next_observations[:, :-offset]).all()


def test_choices_masks_and_histories_need_no_kernel_that_pendulum_does_not():
    """Precompilation runs Pendulum."""

    def count_signatures(bench):
        bench.train(2)
        bench.trainer.replay.copy_rows(1000)
        members = [*vars(learner_module).values(), *vars(replay_module).values()]
        return [len(member.signatures) for member in members if hasattr(member, "signatures")]

    expected = count_signatures(BenchTrainer("Pendulum-v1"))
    assert count_signatures(BenchTrainer(get_masked_id(), history_length=2)) == expected
    assert count_signatures(BenchTrainer("CartPole-v1")) == expected


@pytest.mark.parametrize(("agent", "expected"), [({}, [1 / 3]), ({"noise": [0, 0.5]}, [])])
def test_one_move_game_reduces_only_the_default_noise(monkeypatch, agent, expected):
    bench, factors = BenchTrainer("benchmarks.self_play.games:BiasedRockPaperScissors", **agent), []
    monkeypatch.setattr(bench.trainer.collector, "scale_noise", factors.append)
    bench.train(2)
    assert factors == pytest.approx(expected)
