"""Stable-Baselines3, in PyTorch."""

from collections.abc import Iterable
from typing import Any

import stable_baselines3
import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from benchmarks.peers.actor import Layers
from benchmarks.peers.recipes import Recipe

ALGORITHMS = stable_baselines3


class FusedAdam:
    """torch.optim.Adam(fused=True), without the import of torch._dynamo and the per-step checks."""

    def __init__(self, parameters: Iterable[torch.Tensor], lr: float, eps: float = 1e-8) -> None:
        self._parameters = list(parameters)
        self.param_groups = [{"lr": lr}]
        self._eps = eps
        self._first_moments, self._second_moments = (
            list(map(torch.zeros_like, self._parameters)) for _ in "12"
        )
        self._step_count = torch.zeros(())

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        self._step_count += 1
        torch._fused_adam_(
            self._parameters,
            [parameter.grad for parameter in self._parameters],
            self._first_moments,
            self._second_moments,
            [],
            [self._step_count] * len(self._parameters),
            lr=self.param_groups[0]["lr"],
            beta1=0.9,
            beta2=0.999,
            weight_decay=0,
            eps=self._eps,
            amsgrad=False,
            maximize=False,
        )


def configure_library(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    torch.distributions.Distribution.set_default_validate_args(False)


def get_policy_arguments(recipe: Recipe) -> dict[str, Any]:
    return {
        "activation_fn": {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh}[recipe.activation],
        "optimizer_class": FusedAdam,
        "optimizer_kwargs": {"eps": 1e-5 if recipe.is_ppo else 1e-8},
    }


def get_actor_layers(model: BaseAlgorithm, recipe: Recipe) -> Layers:
    policy = model.policy
    if recipe.is_ppo:
        modules = [*policy.mlp_extractor.policy_net, policy.action_net]
    elif recipe.is_dqn:
        modules = (
            policy.q_net.q_net if recipe.algorithm == "DQN" else policy.quantile_net.quantile_net
        )
    elif recipe.algorithm == "TD3":
        modules = policy.actor_target.mu
    else:
        modules = [*policy.actor.latent_pi, policy.actor.mu]
    return [
        (module.weight.detach().numpy().T.copy(), module.bias.detach().numpy().copy())
        for module in modules
        if isinstance(module, torch.nn.Linear)
    ]
