import pytest
import torch

from benchmarks.scaling.simulated_ring import WaitingRing
from ringspar.scenarios.resolution import resolve_config
from ringspar_worker.replay_ratio import AsynchronousRatioController


def make_ring(size, *, forward_transitions=True, **agent):
    agent = {"envs": 2, "warmup_steps": 600, "replay_size": 2000, "hidden": [8]} | agent
    settings = {"agent": agent, "ring": {"forward_transitions": forward_transitions}}
    return WaitingRing(resolve_config("Pendulum-v1", settings), size)


@torch.inference_mode()
def test_ring_collects_one_warmup_together_and_every_replica_gets_all_of_it():
    ring = make_ring(4)
    while not all(trainer.updates for trainer in ring.trainers):
        ring.run_round()
    for trainer in ring.trainers:
        assert trainer.collector.step_count < 200
        assert 600 <= len(trainer.replay) <= 4 * trainer.collector.step_count
    assert not any(exchange.dropped["malformed"] for exchange in ring.exchanges)


@pytest.mark.parametrize("settings", [{"forward_transitions": False}, {"steps_per_update": 2}])
@torch.inference_mode()
def test_nothing_is_shared_if_disabled_or_with_a_fixed_ratio(settings):
    ring = make_ring(4, **settings)
    for _ in range(135):
        ring.run_round()
    assert all(0 < len(trainer.replay) <= 270 for trainer in ring.trainers)


def test_upstream_steps_allow_updates_and_never_pause_the_simulators():
    controller, update_count = AsynchronousRatioController(None, 0.025), 0
    controller.record_upstream_steps(200)
    while controller.should_update:
        assert controller.should_collect
        controller.record_update(0.001)
        update_count += 1
    assert update_count == 200


@torch.inference_mode()
def test_ring_starts_updating_although_forwarded_transitions_end_the_warmup():
    ring = WaitingRing(resolve_config("Pendulum-v1", {"agent": {"envs": 1}}), 24)
    while not (any(trainer.updates for trainer in ring.trainers) or ring.rounds == 40):
        ring.run_round()
    assert any(trainer.updates for trainer in ring.trainers)
