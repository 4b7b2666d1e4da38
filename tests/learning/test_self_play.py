import numpy as np
import pytest
import torch

from benchmarks.self_play.best_response import GAMES, compute_gains
from ringspar.config.model import AgentConfig
from ringspar.config.self_play import apply_self_play_defaults
from ringspar.policy.checkpoint import Checkpoint
from tests.support.bench_trainer import BenchTrainer
from tests.support.bidding_game import BiddingGame

GAME = "rock_paper_scissors"
SMALL_AGENT = {"hidden": [16], "atoms": 8, "steps_per_update": 16, "target_rate": 0.1}


@torch.inference_mode()
def test_self_play_approaches_a_mixed_equilibrium():
    bench = BenchTrainer(GAMES[GAME].scenario, **SMALL_AGENT)
    bench.train(1200)
    checkpoint = Checkpoint.from_bytes(bench.trainer.get_checkpoint().to_bytes())
    first, second = checkpoint.get_policies().values()
    assert not np.array_equal(first.weights, second.weights)
    # A best response gains 0.27 against uniform play, and at least 0.2 against any pure strategy.
    assert max(compute_gains(GAME, checkpoint.get_policies()).values()) < 0.12


@pytest.mark.parametrize("side_count", [1, 2])
def test_self_play_defaults_fill_only_unset_settings_of_several_sides(side_count):
    agent = apply_self_play_defaults(AgentConfig(n_step=3, batch_size=64), side_count)
    assert (agent.n_step, agent.batch_size) == (3, 64)
    assert bool(agent.stochastic) == (side_count > 1)


@pytest.mark.parametrize("history_length", [0, 2])
@torch.inference_mode()
def test_selected_side_has_the_outputs_of_the_shared_networks(history_length):
    trainer = BenchTrainer(GAMES[GAME].scenario, history_length=history_length).trainer
    shared = trainer.get_checkpoint()
    spec, rng = shared.architecture, np.random.default_rng(0)
    assert (spec.side_count, shared.others) == (2, ())
    inputs = rng.standard_normal((5, spec.input_size), np.float32)
    for one_hot, side in zip(np.eye(2, dtype=np.float32), shared.sides, strict=True):
        selected = shared.select_side(side)
        assert np.array_equal(selected.policy().weights, shared.policy(side).weights)
        networks = (item.architecture.create_layers(item.targets) for item in (shared, selected))
        for shared_layers, selected_layers in zip(*networks, strict=True):
            expected = compute_outputs(shared_layers, np.hstack([inputs, [one_hot] * 5]))
            assert compute_outputs(selected_layers, inputs) == pytest.approx(expected, abs=1e-5)


@torch.inference_mode()
def test_sides_that_share_weights_learn_opposite_choices():
    agent = SMALL_AGENT | {"batch_size": 33, "temperature": 0.3}  # a batch that splits unevenly
    bench = BenchTrainer(f"{__name__}:OppositeBiddingGame", **agent)
    bench.train(400)
    policies = bench.trainer.get_checkpoint().get_policies().values()
    red_bids, blue_bids = (policy.act(np.ones((200, 1), np.float32)) for policy in policies)
    assert red_bids.mean() > 3 and blue_bids.mean() < 1


class OppositeBiddingGame(BiddingGame):
    def step(self, actions):
        observations, _, *flags = super().step(actions)
        return observations, {"red": float(actions["red"]), "blue": -float(actions["blue"])}, *flags


def compute_outputs(layers, values):
    for layer in layers:
        values = layer.forward_numpy(values)
    return values
