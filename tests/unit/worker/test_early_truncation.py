import numpy as np
import pytest

from ringspar_worker.early_truncation import EarlyTruncation


@pytest.mark.parametrize(("first_reward_step", "is_truncated"), [(0, True), (600, False)])
def test_delayed_rewards_disable_truncation(first_reward_step, is_truncated):
    truncation, acted = EarlyTruncation(slot_count=8, mean_length=200), np.ones(8, bool)
    rng = np.random.default_rng(0)
    for step in range(1, 700):
        rewards = rng.random(8, np.float32) * np.float32(step > first_reward_step)
        is_due = truncation.select_slots(np.full(8, step), rewards, acted, updates=0)
    assert is_due.any() == is_truncated
