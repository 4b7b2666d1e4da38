"""Keeps an episode runner's queue filled with initial conditions from the coordinator."""

import time
from collections import deque
from concurrent.futures import Future

from ringspar.core.initial_conditions import InitialConditions
from ringspar.core.limits import MAX_INITIAL_CONDITIONS_PER_CALL
from ringspar.envs.episode_runner import EpisodeRunner
from ringspar_worker.coordinator_client.client import CoordinatorClient

_RETRY_SECONDS = 0.1
_MAX_RECENT_COUNT = 8192


class InitialConditionPrefetcher:
    """While a response is outstanding and the queue is empty, it reuses recent batches."""

    def __init__(self, runner: EpisodeRunner, client: CoordinatorClient) -> None:
        self._runner = runner
        self._client = client
        # Small enough to follow the curriculum closely. It grows if episodes outpace the responses.
        self._batch_size = min(max(2 * runner.env.size, 64), MAX_INITIAL_CONDITIONS_PER_CALL)
        self._pending: Future[InitialConditions | None] | None = None
        self._retry_at = 0.0
        self._recent: deque[InitialConditions] = deque()
        self._was_starved = False

    def refill_queue(self) -> bool:
        """Returns whether the runner has any episode to run."""
        runner = self._runner
        is_low = runner.queued_count < self._batch_size
        if is_low and self._pending is None and time.monotonic() >= self._retry_at:
            self._pending = self._client.request_initial_conditions(self._batch_size)
        if self._pending is not None and self._pending.done():
            self._handle_response(self._pending.result())
            self._pending = None
        if self._recent and runner.queued_count < runner.env.size - runner.running_count:
            self._recent.rotate()
            runner.enqueue_conditions(self._recent[0])
            self._was_starved = True
        return not runner.is_done

    def _handle_response(self, conditions: InitialConditions | None) -> None:
        if conditions is None:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        else:
            self._runner.enqueue_conditions(conditions)
            self._recent.append(conditions)
            while len(self._recent) * self._batch_size > _MAX_RECENT_COUNT:
                self._recent.popleft()
            if self._was_starved:
                self._batch_size = min(2 * self._batch_size, MAX_INITIAL_CONDITIONS_PER_CALL)
        self._was_starved = False
