"""Estimates the time of evaluation episodes, from which the coordinator sizes and times shards."""

from ringspar.core.arrays import Ints
from ringspar.envs.contract import StepCost

_DECAY = 0.8  # episode length varies with the policy


class EpisodeCost:
    def __init__(self, step_cost: StepCost | None) -> None:
        self._step_cost, self._parallelism = step_cost, step_cost.parallelism if step_cost else 1
        self._max_length = 0.0
        self.episode_seconds = 0.0  # among many episodes, without training; 0 until measured
        self.parallel_episodes = round(self._parallelism)  # fewer take as long as this many

    def record_job(self, lengths: Ints, seconds: float, step_share: float = 1) -> None:
        """`step_share` is the job's fraction of the steps in `seconds`; training took the rest."""
        lengths = lengths.clip(1)  # an episode may fault before its first step
        longest, mean = int(lengths.max()), float(lengths.mean())
        self._max_length = max(longest, _DECAY * self._max_length)
        min_latency = _DECAY * self.episode_seconds * self.parallel_episodes
        # While one instance plays a long episode, each of the others can play several.
        self.parallel_episodes = round(1 + (self._parallelism - 1) * self._max_length / mean)
        episode_seconds = seconds / max(len(lengths), self._parallelism * longest / mean)
        if (cost := self._step_cost) and cost.is_cpu_bound:
            full_speed_seconds = min(mean * cost.interval_seconds, episode_seconds)
            episode_seconds = max(step_share * episode_seconds, full_speed_seconds)
        self.episode_seconds = max(episode_seconds, min_latency / self.parallel_episodes)
