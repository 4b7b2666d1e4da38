"""Decides when a worker evaluates next."""

import math

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class EvaluationSchedule:
    """Times count from the start of training."""

    def __init__(self, time_fraction: float, slot: int) -> None:
        self.next_time = 0.0
        # Replicas are similar, so their evaluations are staggered, evenly for any ring size.
        self.phase = 1 - slot * _GOLDEN_RATIO % 1
        self._time_fraction = time_fraction

    def record_evaluation(self, cost: float, now: float, ring_size: int = 1) -> None:
        budget_interval = cost / self._time_fraction - cost
        # A new run improves quickly. Young's checkpoint interval balances the cost of evaluations
        # against their delay, if the time to the next improvement is about the run's age.
        young_interval = math.sqrt(2 * cost * now * ring_size)
        self.next_time = now + self.phase * min(budget_interval, young_interval)
        self.phase = 1

    def record_confirmation(self, cost: float) -> None:
        """An equal time of training follows, so that failed confirmations cannot starve it."""
        self.next_time += 2 * cost
