import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.config.model import AgentConfig
from ringspar.core.spaces import Spaces
from ringspar.d4pg.learner import select_dtype
from tests.support import agents


@pytest.mark.parametrize(
    ("setting", "hidden", "native", "device", "reduced"),
    [
        (None, (256, 256), True, "cpu", True),
        (None, (256, 64), True, "cpu", False),
        (None, (256, 256), False, "cpu", False),
        (None, (256, 256), True, "cuda", False),
        (False, (256, 256), True, "cpu", False),
        (True, (64, 64), False, "cuda", True),
    ],
)
def test_bfloat16_is_selected_for_wide_layers_on_a_native_cpu(
    monkeypatch, setting, hidden, native, device, reduced
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    config = AgentConfig(hidden=hidden, bfloat16=setting)
    dtype = select_dtype(config, config.build_network_spec(Spaces.create_flat(3, 1)), device)
    assert (dtype == torch.bfloat16) == reduced


@settings(max_examples=10, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), action_size=st.integers(1, 3), prioritized=st.booleans())
def test_bfloat16_updates_approximate_float32(seed, action_size, prioritized):
    gradients, displacements = [], []
    for reduced in (False, True):
        learner = agents.make_learner(
            hidden=(32, 32), action_size=action_size, batch_size=64, bfloat16=reduced
        )
        before = agents.randomize_weights(learner, seed, scale=0.3).weights.clone()
        for step in range(12):  # past the first preconditioner refresh
            batch = agents.make_batch(learner, seed + step, 64, prioritized=prioritized)
            gradient = learner.compute_gradients(batch)
            learner.apply_gradients(gradient)
        gradients.append(gradient)
        displacements.append(learner.weights - before)
        assert all(abs(loss) < 100 for loss in learner.compute_losses())
    size = learner.architecture.actor.size
    for exact, rounded in (gradients, displacements):
        assert not exact.equal(rounded)
        for part in (slice(size), slice(size, None)):
            assert torch.dist(exact[part], rounded[part]) < 0.25 * exact[part].norm()
