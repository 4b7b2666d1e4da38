"""Evaluates a policy on given initial conditions. Runs and all commands use it."""

from collections.abc import Mapping

from ringspar.core.episodes import Episodes
from ringspar.core.initial_conditions import InitialConditions
from ringspar.envs.contract import BatchedEnv, Step
from ringspar.envs.episode_runner import EpisodeRunner
from ringspar.envs.players import Opponent
from ringspar.policy.inference import Policy, create_sampling_rng


class EvaluationJob:
    """Runs one complete episode per initial condition, cancelling any that `env` is running."""

    def __init__(
        self,
        policy: Policy | None,
        env: BatchedEnv,
        conditions: InitialConditions,
        opponents: Mapping[int, Opponent] = {},
    ) -> None:
        """`policy` plays the main side, and the opponents that `conditions` name the others.

        Without a policy, the main side takes uniformly random legal actions.
        """
        self._policy = policy
        self.last_fault: str | None = None  # the cause of the latest fault in `run`
        is_sampled = not policy or policy.is_stochastic or env.other_sides
        has_rng = is_sampled and len(conditions)
        self._rng = create_sampling_rng(conditions.seeds[0]) if has_rng else None
        self._runner = EpisodeRunner(
            env, {0: policy.spec if policy else None}, opponents, self._rng
        )
        self._runner.enqueue_conditions(conditions)

    @property
    def is_done(self) -> bool:
        return self._runner.is_done

    @property
    def is_ready(self) -> bool:
        return self._runner.is_ready

    @property
    def running_count(self) -> int:
        return self._runner.running_count

    def start_episodes(self) -> None:
        """Reset the idle slots, which `step` otherwise does first."""
        if self._runner.env.has_distinct_slots:
            # In rounds, because a slot with short episodes would otherwise play more of them.
            if self.running_count:
                return
            self._runner.cancel_episodes()  # restores the order of the slots
        self._runner.start_episodes()

    def step(self) -> Step:
        """Take one step in each running episode."""
        self.start_episodes()
        runner, masks = self._runner, self._runner.env.action_masks
        if self._policy:
            return runner.step(
                self._policy.compute_unit_actions(runner.get_inputs(), masks, self._rng)
            )
        assert self._rng
        return runner.step(runner.env.action_codec.sample_actions(self._rng, masks))

    def run(self) -> Episodes:
        """Finish the job. Returns an episode for each initial condition, in their order."""
        while not self.is_done:
            self.last_fault = next(iter(self.step().faults.values()), self.last_fault)
        return self._runner.take_episodes()
