"""The defaults of the `agent` settings in a run that trains several sides."""

from ringspar.config.model import AgentConfig

# docs/measurements.md has the ablations.
SELF_PLAY_DEFAULTS = AgentConfig(
    # Best responses to each other cycle. Entropy damps the cycles, and the average cancels them.
    stochastic=True,
    relative_temperature=1,
    average_share=0.2,
    noise=(0, 0.5),  # more of an opponent's noise would shift the equilibrium
    noise_memory=30,
    hidden=(128, "rms_norm", 128, "rms_norm"),
    atoms=16,  # there are this many outputs for each choice
    actor_rate=4e-3,
    critic_rate=3e-3,
    momentum=0.88,
    target_rate=0.03,  # the actor learns from the target critic, whose average has less noise
    saturation_cost=0.02,
    discount=0.99,
    horizon_updates=100_000,
    n_step=3,
    warmup_steps=2000,
    restart_after=0,
)
# An opponent's noise shifts the equilibrium, and shorter episodes have few states to explore.
FULL_NOISE_HORIZON_STEPS = 3


def apply_self_play_defaults(agent: AgentConfig, trained_side_count: int) -> AgentConfig:
    if trained_side_count < 2:
        return agent
    unset = {name: getattr(SELF_PLAY_DEFAULTS, name) for name, value in agent if value is None}
    return agent.model_copy(update=unset)
