import numpy as np
import pytest
import torch

from ringspar.core.layers import LAYER_TYPES
from ringspar.d4pg.gradient_monitor import create_gradient_monitor
from ringspar.d4pg.learner import compute_digest, select_device
from ringspar.d4pg.losses import Support, compute_n_step_target
from ringspar.errors import RingsparError
from tests.support import agents
from tests.support.bench_trainer import BenchTrainer
from tests.support.emulated_graphs import emulate_graphs
from tests.unit.d4pg.test_layers import LayerNorm

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
LEARNER_SETTINGS = {
    "continuous": {},
    "choices": {"action_size": 0, "branch_sizes": (3, 2)},
    "mixed": {"branch_sizes": (4,), "history_length": 2},
    "stochastic": {"stochastic": True},
    "temperature": {"stochastic": True, "branch_sizes": (3, 2), "temperature": 0.5},
    "twin_critics": {"critics": 2, "hidden": (32, "rms_norm", 32), "actor_every": 1},
}
GPU_LEARNER_SETTINGS = LEARNER_SETTINGS | {
    "autograd_layer": {"hidden": (32, "layer_norm", 32)},
    "wide": {"hidden": (512, 512)},
}


def test_workers_spread_over_the_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [select_device("cuda", slot) for slot in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]


def test_missing_gpu_error_names_the_driver(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RingsparError, match="driver of version 580"):
        select_device("cuda", 0)


@needs_gpu
def test_cuda_projection_is_deterministic_and_equals_the_cpu_result():
    generator = torch.Generator().manual_seed(0)
    probabilities = torch.rand(101, 4096, generator=generator).softmax(0)
    rewards, discounts = torch.rand(2, 4096, generator=generator)

    def project(device):
        inputs = (tensor.to(device) for tensor in (rewards, discounts / 10, probabilities))
        return compute_n_step_target(*inputs, Support.create(-1, 1, 101, device)).cpu()

    first = project("cuda")
    assert all(torch.equal(first, project("cuda")) for _ in range(20))
    torch.testing.assert_close(first, project("cpu"), atol=1e-4, rtol=0)


@needs_gpu
@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 0.01), (True, 0.25)])
@pytest.mark.parametrize("prioritized", [False, True])
@torch.inference_mode()
def test_cuda_updates_match_the_cpu(bfloat16, tolerance, prioritized):
    def train(device, bfloat16):
        learner = agents.make_learner(
            device=device, hidden=(32, 32), batch_size=64, bfloat16=bfloat16
        )
        initial_weights = agents.randomize_weights(learner, 0, scale=0.3).get_weights()
        gradients = []
        for step in range(12):  # past the first preconditioner refresh
            batch = agents.make_batch(learner, step, 64, prioritized=prioritized)
            gradients.append(learner.compute_gradients(batch))
            learner.apply_gradients(gradients[-1])
        results = [
            *learner.architecture.split_vector(gradients[0]),
            *learner.architecture.split_vector(learner.weights - initial_weights),
            learner.compute_losses(),
            learner.compute_td_errors(),
            learner.act(batch.observations.T),
        ]
        return [torch.as_tensor(result).cpu() for result in results]

    for actual, expected in zip(train("cuda", bfloat16), train("cpu", False), strict=True):
        assert torch.dist(actual, expected) < tolerance * expected.norm()


def assert_near(actual, expected, tolerance):
    assert torch.dist(actual.cpu(), expected) <= tolerance * expected.norm()


def change_state(learner, step, checkpoint):
    """Everything that a graph must not hold as a constant."""
    upstream_weights = torch.tensor(checkpoint.weights, device=learner.weights.device)
    match step:
        case 9:
            learner.mix_weights(upstream_weights, 0.5, skipped_updates=3)
        case 12:
            learner.set_normalization(
                agents.make_normalization(2, mean=0.5, scale=2, support=(-3, 7))
            )
        case 15:
            learner.restore_checkpoint(checkpoint)
        case 26:
            learner.overwrite_weights(upstream_weights)


def make_learners(settings, devices):
    settings = {"hidden": (32, 32), "batch_size": 64, "bfloat16": False} | settings
    learners = (agents.make_learner(device=device, **settings) for device in devices)
    scale = settings["hidden"][0] ** -0.5
    return [agents.randomize_weights(learner, 0, scale) for learner in learners]


@needs_gpu
@pytest.mark.parametrize("name", GPU_LEARNER_SETTINGS)
@torch.inference_mode()
def test_graphs_follow_the_cpu_through_state_changes(name, monkeypatch):
    monkeypatch.setitem(LAYER_TYPES, "layer_norm", LayerNorm)
    cpu, first, second = make_learners(GPU_LEARNER_SETTINGS[name], ["cpu", "cuda", "cuda"])
    compare_updates(cpu, first, second)
    assert compute_digest(first.weights) == compute_digest(second.weights)


@pytest.mark.parametrize("name", LEARNER_SETTINGS)
@torch.inference_mode()
def test_emulated_graphs_follow_direct_calls_through_state_changes(name, monkeypatch):
    direct, emulated = make_learners(LEARNER_SETTINGS[name], ["cpu", "cpu"])
    emulate_graphs(emulated, monkeypatch)
    compare_updates(direct, emulated)


def compare_updates(cpu, *others):
    checkpoint = cpu.get_checkpoint()
    for step in range(30):
        batch, results = agents.make_batch(cpu, step, 64), []
        for learner in (cpu, *others):
            change_state(learner, step, checkpoint)
            # From equal weights, since a rounding error could otherwise flip a ReLU or a choice.
            if learner is cpu:
                weights, targets = cpu.get_weights(), cpu.targets.clone()
            assert_near(learner.targets, targets, 1e-4)
            learner.weights.copy_(weights)
            learner.targets.copy_(targets)
            gradient = learner.compute_gradients(batch)
            learner.apply_gradients(gradient, 1 + step % 3)
            actions = learner.act(batch.observations.T, batch.masks.T > 0, np.random.default_rng(0))
            results.append((gradient, learner.weights.cpu() - weights, torch.tensor(actions)))
        (gradient, weight_step, actions), expected = results[1], results[0]
        for part in zip(*map(cpu.architecture.split_vector, (gradient, expected[0])), strict=True):
            assert_near(*part, 1e-4)
        assert_near(weight_step, expected[1], 1e-2)
        assert_near(actions, expected[2], 1e-3)
        assert others[0].compute_losses() == pytest.approx(cpu.compute_losses(), abs=1e-4)


@needs_gpu
@torch.inference_mode()
def test_update_does_not_synchronize_the_stream():
    bench = BenchTrainer("CartPole-v1", device="cuda", history_length=2, stochastic=True)
    bench.train(4)
    for _ in range(110):  # past a periodic preconditioner refresh
        bench.trainer.collect()
        torch.cuda.set_sync_debug_mode("error")
        try:
            bench.trainer.update()
        finally:
            torch.cuda.set_sync_debug_mode("default")


@needs_gpu
@torch.inference_mode()
def test_non_finite_weights_are_rolled_back_one_update_later():
    bench, sent_gradients = BenchTrainer("Pendulum-v1", device="cuda"), []
    bench.train(10)
    trainer = bench.trainer
    trainer.learner.weights.fill_(torch.nan)
    for expected_count in (0, 1, 1, 1):
        trainer.update(lambda gradient: sent_gradients.append(gradient.clone()) or gradient)
        assert trainer.rollback_count == expected_count
    assert torch.stack([*sent_gradients, trainer.learner.weights]).isfinite().all()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_monitor_zeroes_a_non_finite_gradient_and_reports_it_once(device):
    monitor = create_gradient_monitor(device)
    finite, infinite = torch.tensor([[3, 4], [1, torch.inf]], device=device)
    assert monitor.measure_norm(infinite, wait=True) == torch.inf
    assert monitor.measure_norm(finite, wait=True) == 5
    assert (finite.tolist(), infinite.tolist()) == ([3, 4], [0, 0])
