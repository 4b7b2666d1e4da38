"""Eq. 2 to 8 of the paper, as pure functions.

The critic predicts the return Z(s, a) as a categorical distribution on fixed `atoms`. Logits and
probabilities are [atom_count, batch], `atoms` is [atom_count, 1], and per-sample numbers [batch].
A `_gradient` function is the closed-form derivative of the summed loss above it.
"""

import math
from functools import cache
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ringspar.d4pg.scalars import Scalar, add_scaled, to_scalar


class Support(NamedTuple):
    """Evenly spaced values of the return."""

    atoms: Tensor
    unit_atoms: Tensor  # rescaled to [0, 1]
    minimum: Tensor
    spacing: Tensor

    @classmethod
    def create(cls, minimum: float, maximum: float, count: int, device: torch.device | str) -> Self:
        atoms = torch.linspace(minimum, maximum, count, device=device)[:, None]
        unit_atoms = torch.linspace(0, 1, count, device=device)[:, None]
        spacing = atoms.new_tensor((maximum - minimum) / (count - 1))
        return cls(atoms, unit_atoms, atoms[0], spacing)


def compute_values(probabilities: Tensor, atoms: Tensor) -> Tensor:
    """Eq. 2: Q(s, a) = E[Z(s, a)], the expected discounted return."""
    return atoms.t().mm(probabilities)


def select_lower_distribution(first: Tensor, second: Tensor, atoms: Tensor) -> Tensor:
    """For each sample, the twin critic's with the lower value (Fujimoto et al., 2018)."""
    return first.where(compute_values(first - second, atoms) <= 0, second)


def compute_n_step_target(
    rewards: Tensor, discounts: Tensor, next_probabilities: Tensor, support: Support
) -> Tensor:
    """Eq. 7, the N-step distributional form of Eq. 5: rewards + discounts * Z(s_N, pi(s_N)).

    `rewards` is the discounted sum of N rewards. `discounts` is gamma^N, or 0 after a termination.
    """
    return project_distribution(
        rewards.addcmul(discounts, support.atoms), next_probabilities, support
    )


def project_distribution(values: Tensor, probabilities: Tensor, support: Support) -> Tensor:
    """Split each value's probability between its two nearest atoms (Bellemare et al., 2017)."""
    atom_count, batch_size = values.shape
    positions = (values - support.minimum).div_(support.spacing).clamp_(0, atom_count - 1)
    upper_masses = positions.frac().mul_(probabilities)
    lower_masses = probabilities - upper_masses
    # Flat indices scatter three times as fast. The extra row gets the last atom's upper mass, 0.
    columns = _get_column_indices(batch_size, values.device)
    lower_indices = columns.add(positions.long(), alpha=batch_size).view(-1)
    projected = values.new_zeros((atom_count + 1) * batch_size)
    _scatter_add(projected, lower_indices, lower_masses.view(-1))
    _scatter_add(projected[batch_size:], lower_indices, upper_masses.view(-1))
    return projected[:-batch_size].view(atom_count, batch_size)


def compute_critic_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Eq. 8, first line, which replaces Eq. 6: the cross-entropy from the target to Z(s, a)."""
    return -(target * logits.log_softmax(0)).sum(0, keepdim=True)


def compute_critic_loss_gradient(probabilities: Tensor, target: Tensor) -> Tensor:
    """With respect to the logits, whose softmax is `probabilities`."""
    return probabilities - target


def compute_td_errors(probabilities: Tensor, target: Tensor, atoms: Tensor) -> Tensor:
    return compute_values(probabilities - target, atoms)[0]


def compute_error_scale(errors: Tensor) -> Scalar:
    """The root mean square, which is never 0."""
    return to_scalar(torch.linalg.vector_norm(errors)) / math.sqrt(len(errors)) + 1e-12


def compute_actor_loss(probabilities: Tensor, atoms: Tensor) -> Tensor:
    """Eq. 3, negated: -J = -Q(s, pi(s)), given the distribution of Z(s, pi(s))."""
    return -compute_values(probabilities, atoms)


def compute_actor_loss_gradient(probabilities: Tensor, atoms: Tensor) -> Tensor:
    """With respect to the critic's logits.

    Backpropagation through the critic to the action, and on through the actor, gives the
    deterministic policy gradient of Eq. 4 and of Eq. 8, second line.
    """
    return (compute_values(probabilities, atoms) - atoms).mul_(probabilities)


def scale_by_rms(gradient: Tensor, relative_weight: Scalar) -> Scalar:
    """The weight of a penalty that is stated relative to the root mean square of `gradient`."""
    norm = to_scalar(torch.linalg.vector_norm(gradient))
    return relative_weight * norm / math.sqrt(gradient.numel())


def compute_gaussian_kl(means: Tensor, deviations: Tensor) -> Tensor:
    """From a stochastic actor's preactivation to a standard normal. It is not in the paper."""
    return (means.square() + deviations.square() - 1) / 2 - deviations.log()


def compute_deviation_gradient(deviations: Tensor, gradient: Tensor, kl_weight: Scalar) -> Tensor:
    """With respect to x, where deviations = 1 + tanh(x), given the actor loss's `gradient`."""
    return (2 - deviations) * (deviations * gradient + kl_weight * (deviations.square() - 1))


def compute_choice_loss(
    logits: Tensor, values: Tensor, temperature: Scalar, quadratic_weight: Scalar = 0
) -> Tensor:
    """For each branch, -E[value] + temperature * (quadratic_weight * |p|^2 / 2 - entropy).

    Without the quadratic term, its minimum is softmax(values / temperature). Unlike a cross-entropy
    to that, it weighs an error by its cost, so an imperfect actor avoids the worst choices.
    """
    probabilities = logits.softmax(1)
    penalties = _compute_log_probabilities(logits) + quadratic_weight / 2 * probabilities
    return (probabilities * (temperature * penalties - values)).sum(1)


def compute_choice_loss_gradient(
    logits: Tensor, values: Tensor, temperature: Scalar, quadratic_weight: Scalar = 0
) -> Tensor:
    """With respect to `logits`, which are -inf where masked."""
    probabilities = logits.softmax(1)
    penalties = add_scaled(_compute_log_probabilities(logits), probabilities, quadratic_weight)
    weighted_costs = probabilities * (temperature * penalties - values)
    return weighted_costs - probabilities * weighted_costs.sum(1, keepdim=True)


def compute_value_spread(values: Tensor, is_allowed: Tensor) -> Tensor:
    """The mean gap between the best and the worst allowed choice of a branch."""
    gaps = values.where(is_allowed, 0).amax(1) - values.where(is_allowed, 1).amin(1)
    return gaps.mean() + 1e-12


def _compute_log_probabilities(logits: Tensor) -> Tensor:
    """0 where masked."""
    return logits.log_softmax(1).where(logits > -torch.inf, 0)


@cache
def _get_column_indices(count: int, device: torch.device) -> Tensor:
    return torch.arange(count, device=device)


def _scatter_add(totals: Tensor, indices: Tensor, masses: Tensor) -> None:
    if totals.is_cuda:
        # The order of atomic additions varies. Sums of multiples of 2^-23 below 2 are exact in any.
        masses = (masses + 1).sub_(1)
    totals.scatter_add_(0, indices, masses)
