"""SB3's further algorithms. Its import is separate, so that other recipes do not wait for it."""

import sb3_contrib
from stable_baselines3.common.base_class import BaseAlgorithm

from benchmarks.peers import with_sb3
from benchmarks.peers.actor import Layers
from benchmarks.peers.recipes import Recipe

ALGORITHMS = sb3_contrib
configure_library, get_policy_arguments = with_sb3.configure_library, with_sb3.get_policy_arguments


def get_actor_layers(model: BaseAlgorithm, recipe: Recipe) -> Layers:
    *hidden, head = with_sb3.get_actor_layers(model, recipe)
    if recipe.algorithm == "QRDQN":  # a choice's value is the mean of its quantiles
        head = tuple(
            part.reshape(*part.shape[:-1], model.n_quantiles, -1).mean(-2) for part in head
        )
    return [*hidden, head]
