"""Runs one evaluation procedure at a time: splits its requests into shards, and leases them."""

import math
from collections import deque
from collections.abc import Generator, Mapping
from itertools import pairwise, takewhile
from typing import NamedTuple

from ringspar.core.episodes import Episodes, concatenate_episodes
from ringspar.core.initial_conditions import SeedStream
from ringspar.evaluation.shard import EvaluationShard
from ringspar_coordinator.state.records import RingMember, RunRecord

# A lease expires after this many seconds, plus this many times the shard's expected duration.
_LEASE_SECONDS, _LEASE_FACTOR = 1.0, 3
# A shorter shard costs more to lease than to run. A longer one is lost entirely at a deadline.
_MIN_SHARD_SECONDS, _MAX_SHARD_SECONDS = 0.15, 1.0


class EvaluationRequest(NamedTuple):
    checkpoint_ids: list[int]  # all are evaluated on the same initial conditions
    stream: SeedStream
    first_index: int
    episode_count: int
    time_fraction: float = 1  # of the time until the deadline, after which it is truncated


# Yields each evaluation that it needs, and is sent the episodes of each checkpoint in it.
type Procedure[Result] = Generator[EvaluationRequest, list[Episodes], Result]


class ShardScheduler:
    def __init__(self, record: RunRecord, members: Mapping[str, RingMember]) -> None:
        self._record, self._members = record, members
        self.evaluation_id, self.deadline = record.first_serial, math.inf
        self.procedure: Procedure[None] | None = None
        self.checkpoint_ids: list[int] = []  # of the current request
        self._request_time = self._time_fraction = 0.0
        self._results: dict[EvaluationShard, Episodes | None] = {}
        self._unleased: deque[EvaluationShard] = deque()
        self._lease_deadlines: dict[EvaluationShard, float] = {}

    @property
    def episode_rate(self) -> float:
        """Evaluation episodes per second over all workers; 0 until one has measured it."""
        durations = (member.episode_seconds for member in self._members.values())
        return sum(1 / seconds for seconds in durations if seconds)

    @property
    def parallel_episodes(self) -> int:
        """How many episodes the workers' pools run at once; 0 without pools."""
        return sum(member.parallel_episodes for member in self._list_pooled_members())

    @property
    def latency_seconds(self) -> float:
        """How long even one episode takes in a pool; 0 without pools."""
        members = self._list_pooled_members()
        return max((m.episode_seconds * m.parallel_episodes for m in members), default=0)

    def run_procedure(
        self, procedure: Procedure[None], now: float, results: list[Episodes] | None = None
    ) -> None:
        """Start it, or resume it with `results`, and create the shards of its next request."""
        self.cancel_procedure()
        try:
            request = next(procedure) if results is None else procedure.send(results)
        except StopIteration:
            return
        self.procedure, self._request_time = procedure, now
        self.checkpoint_ids, stream, first_index, count, self._time_fraction = request
        shard_count = self._compute_shard_count(count)
        bounds = sorted({count * index // shard_count for index in range(shard_count + 1)})
        self._unleased.extend(
            EvaluationShard(
                self.evaluation_id, checkpoint_id, stream, first_index, count, start, end - start
            )
            for start, end in pairwise(bounds)
            for checkpoint_id in self.checkpoint_ids
        )
        self._results = dict.fromkeys(self._unleased)

    def cancel_procedure(self) -> None:
        self.evaluation_id += 1
        self.procedure, self.checkpoint_ids = None, []
        self._results, self._unleased, self._lease_deadlines = {}, deque(), {}

    def poll_procedure(self, now: float) -> None:
        """Resume the procedure if its request is complete or has timed out."""
        timeout = self._time_fraction * (self.deadline - self._request_time)
        is_complete = not (self._unleased or self._lease_deadlines)
        if self.procedure and (is_complete or now - self._request_time >= timeout):
            results = list(map(self._get_episodes, self.checkpoint_ids))
            self.run_procedure(self.procedure, now, results)

    def find_open_shard(self, now: float) -> EvaluationShard | None:
        expired = (shard for shard, deadline in self._lease_deadlines.items() if now > deadline)
        return next(expired, self._unleased[0] if self._unleased else None)

    def lease_shard(
        self, now: float, episode_seconds: float, parallel_episodes: int = 1
    ) -> EvaluationShard | None:
        if shard := self.find_open_shard(now):
            if shard not in self._lease_deadlines:
                self._unleased.popleft()
            duration = max(shard.episode_count, parallel_episodes) * episode_seconds
            self._lease_deadlines[shard] = now + _LEASE_SECONDS + _LEASE_FACTOR * duration
        return shard

    def complete_shard(self, shard: EvaluationShard, episodes: Episodes) -> None:
        """Each shard counts once, however often it is reported."""
        if self._lease_deadlines.pop(shard, None) is not None:
            self._results[shard] = episodes

    def _list_pooled_members(self) -> list[RingMember]:
        return [member for member in self._members.values() if member.parallel_episodes > 1]

    def _compute_shard_count(self, episode_count: int) -> int:
        worker_count, rate = max(len(self._members), 1), self.episode_rate
        has_deadline = math.isfinite(self.deadline)
        if not rate or (self._record.is_deterministic and not has_deadline):
            return worker_count
        seconds = episode_count * worker_count / rate
        count = min(int(seconds / _MIN_SHARD_SECONDS), 2 * worker_count)
        if has_deadline:
            count = max(count, int(seconds / _MAX_SHARD_SECONDS))
        if members := self._list_pooled_members():  # a smaller shard would take no less time
            full_count = episode_count // min(member.parallel_episodes for member in members)
            count = min(count, max(full_count, worker_count // len(self.checkpoint_ids)))
        if count > worker_count:
            count = worker_count * math.ceil(count / worker_count)
        return min(max(count, 1), episode_count)

    def _get_episodes(self, checkpoint_id: int) -> Episodes:
        """Only the shards before the first missing one: later ones are biased to short episodes."""
        shards = (shard for shard in self._results if shard.checkpoint_id == checkpoint_id)
        results = takewhile(bool, map(self._results.get, shards))
        return concatenate_episodes(list(filter(None, results)))
