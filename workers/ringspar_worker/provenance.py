"""Records the resolved settings and library versions of a worker, for its checkpoints."""

import platform
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from ringspar import __version__
from ringspar.core.provenance import Provenance
from ringspar.scenarios.godot_scenario import GodotScenario
from ringspar.scenarios.gymnasium_scenario import GymnasiumScenario
from ringspar.scenarios.registry import get_scenario_type

if TYPE_CHECKING:
    from ringspar_worker.trainer import Trainer

_LIBRARIES = ("Box2D", "gymnasium", "mpe2", "mujoco", "numba", "numpy", "pettingzoo", "torch")


def build_provenance(trainer: Trainer, worker_count: int) -> Provenance:
    config, learner, env = trainer.config, trainer.sides[0].learner, trainer.collector.env
    # The target and the budget only end a run, and can change during it.
    excluded = {"scenario", "seed", "target", "budget"}
    # A setting that is None is resolved below, or is a disabled feature.
    settings = config.model_dump(mode="json", exclude=excluded, exclude_none=True)
    settings["workers"] = worker_count
    settings["agent"] |= trainer.hyperparameters._asdict() | learner.sizing._asdict()
    settings["agent"] |= {
        "hidden": list(learner.sizing.hidden),
        "noise": list(trainer.hyperparameters.noise),
        "stochastic": learner.architecture.is_stochastic,
        "bfloat16": learner.dtype == torch.bfloat16,
        "envs": env.size,
        "replay_size": trainer.replay.capacity,
        "steps_per_update": config.agent.steps_per_update or "adaptive",
        "value_range": [learner.normalization.value_min, learner.normalization.value_max],
    }
    settings["league"]["opponents"] = [Path(entry).name for entry in config.league.opponents]
    del settings["env"]["kwargs"]
    settings["env"] |= {
        "kwarg_names": sorted(config.env.kwargs),
        "wrappers": [
            {"name": wrapper.name, "kwarg_names": sorted(wrapper.kwargs)}
            for wrapper in config.env.wrappers
        ],
        "max_episode_steps": env.max_episode_steps,
    }
    if get_scenario_type(config.scenario) not in (GymnasiumScenario, GodotScenario):
        del settings["env"]
    versions = {"ringspar": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions[name] = str(version)
    return Provenance(
        versions=versions,
        scenario=config.scenario,
        source_sha256=trainer.source_digest,
        seed=config.seed,
        settings=settings,
    )
