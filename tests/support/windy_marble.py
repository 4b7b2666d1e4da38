"""examples/marble with an opponent: a constant wind. It is imported through an entry point."""

from dataclasses import replace

import numpy as np
from ringspar_marble import MarbleEnv, MarbleScenario, MarbleSettings

from ringspar.config.model import Config
from ringspar.core.section import Section
from ringspar.scenarios.spec import OpponentSpace


class Wind(Section):
    x: float = 0
    y: float = 0


class WindySettings(MarbleSettings):
    wind: Wind | None = None


class WindyConfig(Config):
    marble: WindySettings = WindySettings()


class WindyEnv(MarbleEnv):
    def __init__(self, settings, size):
        super().__init__(settings, size)
        self.default_wind = list(dict(settings.wind or Wind()).values())
        self.winds = np.zeros((size, 2))

    def reset(self, slots, initial_conditions):
        parameters, winds = np.hsplit(initial_conditions.parameters, [2])
        self.winds[slots] = winds if winds.size else self.default_wind
        super().reset(slots, replace(initial_conditions, parameters=parameters))

    def send(self, actions):
        super().send(actions + self.winds)


class WindyScenario(MarbleScenario):
    config_type = WindyConfig

    def get_spec(self):
        wind = self.config.marble.wind
        opponents = OpponentSpace(
            setting="marble.wind",
            names=("x", "y"),
            low=(-0.5, -0.5),
            high=(0.5, 0.5),
            default=(0, 0),
            fixed=wind and (wind.x, wind.y),
        )
        return super().get_spec().model_copy(update={"opponents": opponents})

    def make_env(self, size):
        return WindyEnv(self.config.marble, size)
