import heapq
import random
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar_worker.replay_ratio import AsynchronousRatioController, ReplayRatioController

BURST_SIZE, UPDATE_SECONDS, MESSAGE_SECONDS = 32, 1e-3, 2e-3


def measure_steps_per_update(controller, step_seconds, envs=8):
    steps, updates = 0, 200 * BURST_SIZE
    for _ in range(updates):
        while controller.should_collect:
            controller.record_steps(envs, envs * step_seconds)
            steps += envs
        controller.record_update(UPDATE_SECONDS)
    return steps / updates


def simulate_neighbours(step_seconds, seed, *, fixed=None, seconds=10):
    """Both start at time 0 of a simulated clock. Returns their bursts and steps per update."""
    jitter = random.Random(seed).uniform
    controllers, updates, steps = (
        [ReplayRatioController(fixed, BURST_SIZE), ReplayRatioController(fixed, BURST_SIZE)],
        [0, 0],
        0,
    )
    messages, start_times, bursts, clocks = [[], []], [0, 0], [], [(0, 0), (0, 1)]
    while clocks[0][0] < seconds:
        now, index = heapq.heappop(clocks)
        controller = controllers[index]
        if messages[index] and messages[index][0] <= now:
            messages[index].pop(0)
            controller.record_upstream_message()
        if controller.should_collect:
            controller.record_steps(8, cost := 8 * step_seconds * jitter(0.8, 1.2))
            steps += 8
        else:
            start_times[index] = start_times[index] if updates[index] % BURST_SIZE else now
            controller.record_update(cost := UPDATE_SECONDS * jitter(0.8, 1.2))
            updates[index] += 1
            if updates[index] % BURST_SIZE == 0:
                bursts.append((start_times[index], now + cost))
                messages[1 - index].append(now + cost + MESSAGE_SECONDS)
        heapq.heappush(clocks, (now + cost, index))
    return bursts, steps / sum(updates)


@pytest.mark.parametrize("envs", [8, 500])
@pytest.mark.parametrize(
    ("fixed", "step_seconds", "expected"),
    [(None, 1e-6, 6), (None, 5e-4, 2.5), (None, 1e-2, 2), (3, 1e-2, 3)],
)
def test_ratio_follows_the_step_cost_within_bounds(fixed, step_seconds, expected, envs):
    ratio = measure_steps_per_update(ReplayRatioController(fixed, BURST_SIZE), step_seconds, envs)
    assert ratio == pytest.approx(expected, rel=0.15 if envs > 8 else 0.03)


def test_warmup_steps_count_for_one_burst():
    controller, updates = ReplayRatioController(None, BURST_SIZE), 0
    for _ in range(1000):
        controller.record_steps(8, 1e-3)
    while not controller.should_collect:
        controller.record_update(UPDATE_SECONDS)
        updates += 1
    assert updates == BURST_SIZE


def get_alternation_flags(step_seconds, seed, seconds):
    """For each burst but the first, whether it starts as soon as the previous one is received."""
    bursts, _ = simulate_neighbours(step_seconds, seed, seconds=seconds)
    gaps = [start - end for (_, end), (start, _) in pairwise(bursts)]
    return [0 < gap < MESSAGE_SECONDS + 10 * step_seconds for gap in gaps]


@settings(max_examples=50, deadline=None, derandomize=True)
@given(step_seconds=st.floats(8e-5, 4e-4), seed=st.integers(0, 10**6))
def test_alternation_persists_once_reached(step_seconds, seed):
    """It is reached when each neighbour has followed the other once."""
    flags = get_alternation_flags(step_seconds, seed, seconds=10)
    cycles = [first and second for first, second in pairwise(flags)]
    assert cycles == sorted(cycles)  # no False follows a True


def test_neighbours_converge_to_alternating_bursts():
    """Simultaneous bursts separate only by jitter, so the time to converge has no upper bound."""
    step_seconds = [random.Random(-seed).uniform(8e-5, 4e-4) for seed in range(200)]
    converged_count = sum(
        all(get_alternation_flags(cost, seed, seconds=4)[-10:])
        for seed, cost in enumerate(step_seconds)
    )
    assert converged_count >= 0.95 * len(step_seconds)


@pytest.mark.parametrize(
    ("fixed", "step_seconds", "expected"), [(3, 2e-4, 3), (None, 1e-6, 6), (None, 1e-2, 2)]
)
def test_messages_do_not_affect_fixed_or_extreme_ratios(fixed, step_seconds, expected):
    _, ratio = simulate_neighbours(step_seconds, 0, fixed=fixed, seconds=3 + 9000 * step_seconds)
    assert ratio == pytest.approx(expected, rel=0.03)


def test_inactive_upstream_delays_only_one_burst():
    controller = ReplayRatioController(None, BURST_SIZE)
    baseline = measure_steps_per_update(controller, 5e-4)
    controller.record_upstream_message()
    assert measure_steps_per_update(controller, 5e-4) == pytest.approx(baseline, rel=0.03)


@pytest.mark.parametrize(
    ("fixed", "steps_per_tick", "step_seconds", "expected"),
    [
        (None, 0.1, 1e-2, 1),
        (None, 1.5, 5e-4, 1.5),
        (None, 8, 5e-4, 2.5),
        (None, 8, 1e-5, 6),
        (3, 0.1, 1e-2, 3),
        (3, 8, 1e-5, 3),
    ],
)
def test_asynchronous_ratio_follows_the_simulators_within_bounds(
    fixed, steps_per_tick, step_seconds, expected
):
    """A tick is the time of one update."""
    controller, steps, updates = AsynchronousRatioController(fixed, step_seconds), 0, 0
    while updates < 2000:
        assert controller.should_collect or controller.should_update
        if controller.should_collect:
            controller.record_steps(steps_per_tick, 0)
            steps += steps_per_tick
        if controller.should_update:
            controller.record_update(UPDATE_SECONDS)
            updates += 1
    assert steps / updates == pytest.approx(expected, rel=0.03)
