"""Scores policies on fixed episodes of a task without its step delay."""

from ringspar.core.initial_conditions import SeedStream
from ringspar.evaluation.job import EvaluationJob
from ringspar.policy.inference import Policy
from ringspar.scenarios.registry import load_scenario, make_env
from ringspar.scenarios.resolution import resolve_config

TARGETS = {"Pendulum-v1": -200, "LunarLanderContinuous-v3": 200}
EPISODE_COUNT, SCREENING_COUNT = 32, 8


class HeldOutEpisodes:
    def __init__(self, task: str) -> None:
        config = resolve_config(task, {"simulators": {"execution": "in_process"}})
        space = load_scenario(config).spec.initial_conditions
        self._conditions = space.sample(EPISODE_COUNT, seed=1, stream=SeedStream.EVALUATION)
        self._env, self._target = make_env(config, SCREENING_COUNT), TARGETS[task]

    def meets_target(self, policy: Policy) -> bool:
        """A few episodes reject a poor policy first, so that scoring takes little CPU time."""
        screening_threshold = self._target - abs(self._target)
        return (
            self._compute_mean_return(policy, SCREENING_COUNT) >= screening_threshold
            and self._compute_mean_return(policy, EPISODE_COUNT) >= self._target
        )

    def _compute_mean_return(self, policy: Policy, count: int) -> float:
        job = EvaluationJob(policy, self._env, self._conditions[:count])
        return float(job.run().returns.mean())
