"""The defaults of the `agent` settings that govern returns, exploration and the warm-up."""

from typing import NamedTuple, Self

from ringspar.config.model import AgentConfig
from ringspar.core.spaces import Spaces

_INITIAL_HORIZON_STEPS = 40
# The later actions of an N-step return are noisy, so it spans only this fraction of the horizon,
# and only this many action elements in all.
_MAX_N_STEP_FRACTION, _MAX_NOISY_ELEMENTS = 0.05, 20
_MIN_N_STEP = 2
_MAX_BOOTSTRAPS, _HORIZON_UPDATES_PER_N_STEP = 50, 2000
_MAX_SIMPLE_BODY_SIZE = 3  # in continuous action elements


class Hyperparameters(NamedTuple):
    """The fields are `agent` settings, with the defaults for an action of one element."""

    discount: float = 0.996  # with a horizon of 100 steps, a runner accelerates until it falls
    n_step: int = 5
    target_rate: float = 0.15
    momentum: float = 0.8
    saturation_cost: float = 0.06
    noise: tuple[float, float] = (0.05, 0.5)
    noise_memory: float = 30
    restart_after: int = 400
    warmup_steps: int = 2000
    horizon_updates: int = _HORIZON_UPDATES_PER_N_STEP * n_step

    def apply_overrides(self, config: AgentConfig) -> Self:
        return self._replace(**config.model_dump(include=set(self._fields), exclude_none=True))

    def adapt_to_time_limit(self, max_episode_steps: int) -> Self:
        """A horizon beyond the time limit would spend the critic's atoms on unreachable returns."""
        horizon = max(max_episode_steps, _INITIAL_HORIZON_STEPS)
        n_step = min(self.n_step, max(int(_MAX_N_STEP_FRACTION * horizon), _MIN_N_STEP))
        discount = limit_discount(self.discount, max_episode_steps)
        return self._replace(discount=discount, n_step=n_step)

    def adapt_to_actions(self, spaces: Spaces) -> Self:
        size = spaces.action_size
        n_step = min(self.n_step, max(_MAX_NOISY_ELEMENTS // size, _MIN_N_STEP))
        # Each bootstrap adds the critic's bias, so the horizon spans a fixed number of them.
        values = self._replace(
            n_step=n_step,
            discount=limit_discount(self.discount, _MAX_BOOTSTRAPS * n_step),
            horizon_updates=_HORIZON_UPDATES_PER_N_STEP * n_step,
        )
        if spaces.continuous_size <= _MAX_SIMPLE_BODY_SIZE:
            return values._replace(noise_memory=self.noise_memory / size**2)
        # Correlated noise topples a body with many joints, and if such steps fill a small replay
        # buffer, the agent learns to move in that pose. White noise has to be stronger.
        return values._replace(
            noise=(0.1, 0.6), noise_memory=0, restart_after=150, warmup_steps=12_000
        )

    def compute_discount(self, updates: int) -> float:
        """The horizon starts short, since early rewards are learned first, and grows linearly."""
        initial, final = _INITIAL_HORIZON_STEPS, 1 / (1 - self.discount)
        if updates >= self.horizon_updates or final <= initial:
            return self.discount
        return 1 - 1 / (initial + (final - initial) * updates / self.horizon_updates)


def limit_discount(discount: float, max_horizon_steps: int) -> float:
    return min(discount, 1 - 1 / max(max_horizon_steps, _INITIAL_HORIZON_STEPS))


def resolve_hyperparameters(
    config: AgentConfig, spaces: Spaces, max_episode_steps: int
) -> Hyperparameters:
    defaults = Hyperparameters().adapt_to_time_limit(max_episode_steps).adapt_to_actions(spaces)
    return defaults.apply_overrides(config)
