"""A pool runs several episodes in the time of one, so shards and leases are sized for it."""

from types import SimpleNamespace

import pytest

from ringspar.core.initial_conditions import SeedStream
from ringspar_coordinator.state.shard_scheduler import EvaluationRequest, ShardScheduler

EPISODE_LATENCY_SECONDS = 10


def start_request(parallel_episodes, checkpoint_ids, episode_count):
    seconds = EPISODE_LATENCY_SECONDS / parallel_episodes
    member = SimpleNamespace(episode_seconds=seconds, parallel_episodes=parallel_episodes)
    record = SimpleNamespace(first_serial=0, is_deterministic=False)
    shards = ShardScheduler(record, {"first": member, "second": member})
    request = EvaluationRequest(checkpoint_ids, SeedStream.CONFIRMATION, 0, episode_count)
    shards.run_procedure((item for item in [request]), 0)
    return shards, list(iter(lambda: shards.lease_shard(0, seconds, parallel_episodes), None))


@pytest.mark.parametrize(
    ("parallel_episodes", "checkpoint_ids", "episode_count", "expected"),
    [
        (1, [1], 16, [4] * 4),
        (16, [1], 16, [8, 8]),
        (16, [1, 2], 16, [16, 16]),
        (16, [1], 64, [16] * 4),
        (8, [1], 20, [10, 10]),
    ],
)
def test_shards_fill_the_pools(parallel_episodes, checkpoint_ids, episode_count, expected):
    _, leased = start_request(parallel_episodes, checkpoint_ids, episode_count)
    assert [shard.episode_count for shard in leased] == expected


def test_lease_of_a_small_shard_outlasts_one_episode():
    shards, _ = start_request(16, [1], 2)
    assert shards.find_open_shard(EPISODE_LATENCY_SECONDS) is None
