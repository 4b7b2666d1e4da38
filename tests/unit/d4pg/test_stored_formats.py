from pathlib import Path

import numpy as np

from ringspar.policy.checkpoint import Checkpoint

STORED = Path(__file__).parent / "stored"


def test_format_1_checkpoint_loads_weights_and_momentum():
    checkpoint = Checkpoint.from_bytes((STORED / "checkpoint-format-1.safetensors").read_bytes())
    weights = checkpoint.architecture.create_initial_weights(5)
    assert checkpoint.updates == 7
    np.testing.assert_array_equal(checkpoint.weights, weights)
    np.testing.assert_array_equal(checkpoint.first_moment, 2 * weights)
