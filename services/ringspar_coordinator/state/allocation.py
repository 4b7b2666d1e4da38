"""Allocates the pool's workers to runs.

Each worker that a run holds or requests has a rank. An idle worker goes to the request with the
lowest rank, and a busy one moves only to a strictly lower rank. Every move thus lowers the ranks,
and no worker moves back unless the runs or the pool change.
"""

import heapq
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

type _Rank = tuple[float, int]

_PINNED_RANK: _Rank = (-math.inf, 0)


@dataclass(frozen=True)
class Demand:
    run_id: str
    priority: float = 0
    worker_count: int | None = None  # None takes any number
    is_gang: bool = False  # it takes all of its workers at once, and is never preempted
    is_finishing: bool = False  # it keeps its workers, and takes no more
    excluded_ids: Collection[str] = ()

    @property
    def max_count(self) -> float:
        return self.worker_count or math.inf

    def compute_rank(self, ordinal: int) -> _Rank:
        """The rank of the run's `ordinal`th worker, counted from 1, once the run holds one."""
        if self.is_gang or self.is_finishing:
            return _PINNED_RANK
        return -self.priority, 1 if self.worker_count else ordinal


class Allocation:
    """Workers are identified by worker_id, so they keep their run when their process restarts."""

    def __init__(self) -> None:
        self.revision = 0
        self._run_ids: dict[str, str] = {}  # by worker_id
        self._worker_ids: dict[str, list[str]] = {}  # by run_id, oldest first; none is empty

    def get_run_id(self, worker_id: str) -> str | None:
        return self._run_ids.get(worker_id)

    def count_workers(self, run_id: str) -> int:
        return len(self._worker_ids.get(run_id, ()))

    def assign_worker(self, worker_id: str, run_id: str) -> None:
        self._release_worker(worker_id)
        self._run_ids[worker_id] = run_id
        self._worker_ids.setdefault(run_id, []).append(worker_id)
        self.revision += 1

    def rebalance(self, demands: Sequence[Demand], pool_ids: Sequence[str]) -> None:
        """Between requests of equal rank, the earlier of `demands` wins."""
        by_run, live_ids = {demand.run_id: demand for demand in demands}, set(pool_ids)
        for worker_id, run_id in list(self._run_ids.items()):
            demand = by_run.get(run_id)
            if not demand or worker_id not in live_ids or worker_id in demand.excluded_ids:
                self._release_worker(worker_id)
        for demand in demands:
            while self.count_workers(demand.run_id) > demand.max_count:
                self._release_worker(self._worker_ids[demand.run_id][-1])
        # A run that loses a worker may be able to use one that the receiver could not.
        revision = None
        while revision != self.revision:
            revision = self.revision
            self._serve_requests(demands, pool_ids)

    def _release_worker(self, worker_id: str) -> None:
        if (run_id := self._run_ids.pop(worker_id, None)) is not None:
            self._worker_ids[run_id].remove(worker_id)
            if not self._worker_ids[run_id]:
                del self._worker_ids[run_id]
            self.revision += 1

    def _serve_requests(self, demands: Sequence[Demand], pool_ids: Sequence[str]) -> None:
        idle_ids = dict.fromkeys(key for key in pool_ids if key not in self._run_ids)
        requests = sorted(
            (self._rank_request(demand), index) for index, demand in enumerate(demands)
        )
        # The newest run is the first to lose a worker.
        donors = [demand for demand in reversed(demands) if self.count_workers(demand.run_id)]
        is_gang_waiting = False  # later runs must not start, or they could starve it
        while requests:
            rank, index = heapq.heappop(requests)
            demand = demands[index]
            count = self.count_workers(demand.run_id)
            if demand.is_finishing or count >= demand.max_count or (is_gang_waiting and not count):
                continue
            needed_count = 1
            if demand.is_gang and not count:
                eligible_count = len(pool_ids) - len(demand.excluded_ids)
                needed_count = max(int(min(demand.max_count, eligible_count)), 1)
            eligible_ids = (key for key in idle_ids if key not in demand.excluded_ids)
            candidates = chain(eligible_ids, self._iterate_preemptible(donors, demand, rank))
            if len(taken_ids := list(islice(candidates, needed_count))) < needed_count:
                is_gang_waiting |= demand.is_gang and not count
                continue
            for worker_id in taken_ids:
                idle_ids.pop(worker_id, None)
                self.assign_worker(worker_id, demand.run_id)
            heapq.heappush(requests, (self._rank_request(demand), index))

    def _rank_request(self, demand: Demand) -> _Rank:
        if not (count := self.count_workers(demand.run_id)):
            return -demand.priority, 1
        if demand.is_gang and not demand.worker_count:
            # Its demand is unbounded, so a pinned rank would starve every higher priority.
            return -demand.priority, 0
        return demand.compute_rank(count + 1)

    def _iterate_preemptible(
        self, donors: Sequence[Demand], receiver: Demand, rank: _Rank
    ) -> Iterator[str]:
        """The workers that rank after `rank`, the last first."""

        def iterate_ranked(donor: Demand) -> Iterator[tuple[_Rank, str]]:
            ordinal = self.count_workers(donor.run_id)
            for worker_id in reversed(self._worker_ids.get(donor.run_id, [])):
                if (donor_rank := donor.compute_rank(ordinal)) <= rank:
                    return
                if worker_id not in receiver.excluded_ids:
                    yield donor_rank, worker_id
                    ordinal -= 1

        merged = heapq.merge(*map(iterate_ranked, donors), key=lambda pair: pair[0], reverse=True)
        yield from (worker_id for _, worker_id in merged)
