"""Decides whether a worker should next collect or update."""

# With an adaptive ratio, the time spent collecting as a multiple of the time spent updating.
_COLLECTION_TIME_RATIO = 1.25
# Its bounds while collection lasts until upstream's message arrives.
_MIN_TIME_RATIO, _MAX_TIME_RATIO = 0.3, 1.75
# Fewer steps per update overfit the replay buffer, and more gain nothing.
_MIN_STEPS_PER_UPDATE, _MAX_STEPS_PER_UPDATE = 2.0, 6.0
# If more steps than this fit into an update's time, collection is too short to alternate with.
_MAX_COST_RATIO_TO_ALTERNATE = 16
# In self-play the data also goes stale as the opponent changes, so both limits are higher.
_SELF_PLAY_FACTOR = 8
_SMOOTHING = 0.02
# With simulators in other processes: the ratio when they cannot keep up with the updates, and the
# number of updates by which they may be ahead.
_MIN_ASYNCHRONOUS_STEPS_PER_UPDATE, _MAX_LEAD_UPDATES = 1.0, 32
_MAX_UPSTREAM_STEPS = 256  # one block from each of 16 workers, which may arrive together


class ReplayRatioController:
    """Updates come in bursts, with collection between them.

    A message from upstream starts a burst. So neighbours alternate, and each continues from the
    other's weights, which gains more than averaging two updates of the same weights.
    """

    def __init__(
        self, steps_per_update: float | None, burst_size: int, is_self_play: bool = False
    ) -> None:
        """A fixed ratio has bursts of one update, and ignores upstream."""
        self._fixed_ratio, self.is_fixed = steps_per_update, steps_per_update is not None
        self._burst_size = 1 if self.is_fixed else burst_size
        self._limit_factor = _SELF_PLAY_FACTOR if is_self_play else 1
        self._remaining_updates = 0
        self._unused_steps = 0.0
        self._is_upstream_active = False
        self._step_seconds = self._update_seconds = 0.0

    @property
    def is_env_slow(self) -> bool:
        """Never with a fixed ratio, as in a run that must not depend on the clock."""
        return not self.is_fixed and _COLLECTION_TIME_RATIO * self._cost_ratio < 1

    @property
    def should_collect(self) -> bool:
        return not self._remaining_updates

    @property
    def should_update(self) -> bool:
        return bool(self._remaining_updates)

    def record_steps(self, count: float, seconds: float) -> None:
        if count:
            self._step_seconds = _update_mean(self._step_seconds, seconds / count)
        # Steps collected while a burst is already due, as in the warm-up, do not count.
        if self.should_collect:
            self._unused_steps += count
            self._start_burst_if_due()

    def record_update(self, seconds: float) -> None:
        self._update_seconds = _update_mean(self._update_seconds, seconds)
        self._remaining_updates = (self._remaining_updates - 1) % self._burst_size
        if self.should_collect:
            self._start_burst_if_due()

    def record_upstream_message(self) -> None:
        ratio, max_ratio = self._cost_ratio, self._limit_factor * _MAX_COST_RATIO_TO_ALTERNATE
        if self.is_fixed or not _MIN_STEPS_PER_UPDATE <= ratio <= max_ratio:
            return
        self._is_upstream_active = True
        if self.should_collect and self._unused_steps >= self._burst_size * _MIN_TIME_RATIO * ratio:
            self._remaining_updates, self._unused_steps = self._burst_size, 0

    def _start_burst_if_due(self) -> None:
        if self._fixed_ratio is not None:
            ratio = self._fixed_ratio
        elif self._is_upstream_active:
            ratio = _MAX_TIME_RATIO * self._cost_ratio
        else:
            ratio = _balance_ratio(self._cost_ratio, self._limit_factor)
        if self._unused_steps >= self._burst_size * ratio:
            self._unused_steps -= self._burst_size * ratio
            self._remaining_updates, self._is_upstream_active = self._burst_size, False

    @property
    def _cost_ratio(self) -> float:
        """How many steps take as long as one update."""
        return self._update_seconds / (self._step_seconds or 1)


class AsynchronousRatioController:
    """For simulators that step during the updates: each side waits only at a bound of the ratio.

    The upper bound is the ratio that ReplayRatioController selects, because more steps would take
    the learner's cores. The lower bound applies to simulators that cannot keep up.
    """

    def __init__(
        self, steps_per_update: float | None, step_seconds: float, is_self_play: bool = False
    ) -> None:
        """`step_seconds` is the time between two steps of the whole batch, at its full speed."""
        self.is_fixed, self.is_env_slow = steps_per_update is not None, steps_per_update is None
        min_ratio = _MIN_STEPS_PER_UPDATE if is_self_play else _MIN_ASYNCHRONOUS_STEPS_PER_UPDATE
        self._min_ratio = steps_per_update or min_ratio
        self._max_ratio = steps_per_update or _MIN_STEPS_PER_UPDATE
        self._limit_factor = _SELF_PLAY_FACTOR if is_self_play else 1
        self._step_seconds, self._update_seconds, self._unused_steps = step_seconds, 0.0, 0.0
        self._upstream_steps = 0.0  # unused too, but they never pause this worker's simulators

    @property
    def should_collect(self) -> bool:
        return self._unused_steps < _MAX_LEAD_UPDATES * self._max_ratio

    @property
    def should_update(self) -> bool:
        return max(self._unused_steps, self._upstream_steps) >= self._min_ratio

    def record_upstream_steps(self, count: int) -> None:
        self._upstream_steps = min(self._upstream_steps + count, _MAX_UPSTREAM_STEPS)

    def record_steps(self, count: float, seconds: float) -> None:
        if self.should_collect:  # only the warm-up collects otherwise
            self._unused_steps += count

    def record_update(self, seconds: float) -> None:
        """The further the simulators are ahead, the more steps an update accounts for."""
        if not self.is_fixed:
            self._update_seconds = _update_mean(self._update_seconds, seconds)
            cost_ratio = self._update_seconds / self._step_seconds
            self._max_ratio = _balance_ratio(cost_ratio, self._limit_factor)
        if self._unused_steps < self._min_ratio <= self._upstream_steps:
            self._upstream_steps -= self._min_ratio
            return
        ratio = self._unused_steps / _MAX_LEAD_UPDATES
        self._unused_steps -= min(max(ratio, self._min_ratio), self._max_ratio)

    def record_upstream_message(self) -> None:
        """There are no bursts for neighbours to alternate."""


def _balance_ratio(cost_ratio: float, limit_factor: int) -> float:
    ratio = max(_COLLECTION_TIME_RATIO * cost_ratio, _MIN_STEPS_PER_UPDATE)
    return min(ratio, limit_factor * _MAX_STEPS_PER_UPDATE)


def _update_mean(mean: float, sample: float) -> float:
    # The sample is clipped, because the whole process may have been suspended.
    return mean + _SMOOTHING * (min(sample, 10 * mean) - mean) if mean else sample
