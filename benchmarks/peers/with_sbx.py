"""SBX: the same algorithms in JAX."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
import sbx
import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from benchmarks.peers.actor import Layers
from benchmarks.peers.recipes import Recipe

ALGORITHMS = sbx
_CACHE_DIRECTORY = Path(__file__).parent / "__pycache__" / "jax"


def configure_library(threads: int) -> None:
    torch.set_num_threads(1)  # SBX's buffers return tensors
    os.environ["PJRT_NPROC"] = str(threads)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_compilation_cache_dir", str(_CACHE_DIRECTORY))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def get_policy_arguments(recipe: Recipe) -> dict[str, Any]:
    return {"activation_fn": getattr(jax.nn, recipe.activation)}


def get_actor_layers(model: BaseAlgorithm, recipe: Recipe) -> Layers:
    state = model.policy.qf_state if recipe.is_dqn else model.policy.actor_state
    weights = (state.target_params if recipe.algorithm in ("TD3", "DQN") else state.params)[
        "params"
    ]
    # SAC's layer for the deviation comes after these.
    layers = [weights[f"Dense_{index}"] for index in range(len(recipe.actor) + 1)]
    return [(np.array(layer["kernel"]), np.array(layer["bias"])) for layer in layers]
