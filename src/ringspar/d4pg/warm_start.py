"""How a learner continues from another run's weights, whose rewards may have been different."""

from dataclasses import replace

from torch import Tensor

from ringspar.core.arrays import Floats
from ringspar.core.normalization import NormalizationState
from ringspar.d4pg import losses
from ringspar.d4pg.renormalization import renormalize_checkpoint
from ringspar.d4pg.scalars import Scalar, add_scaled
from ringspar.policy.checkpoint import Checkpoint

# The actor would follow the errors of a critic that has not seen the new rewards, and that
# overfits the small replay buffer. It is constant for the first count, and ramps up in the second.
ACTOR_DELAY_UPDATES, ACTOR_RAMP_UPDATES = 100, 400
# It is also pulled towards the source's actions, with a weight that falls linearly to zero.
ANCHOR_WEIGHT, ANCHOR_UPDATES = 3, 5000
# After a long source run, the learning rate and the policy's average would be too slow to adapt.
MAX_SCHEDULE_OFFSET = 10_000
_MAX_SUPPORT_RATIO = 3


def compute_actor_scale(updates: int, inherited_updates: int) -> float:
    """The factor on the actor's learning rate."""
    if not inherited_updates:
        return 1.0
    return min(max(updates - ACTOR_DELAY_UPDATES, 0) / ACTOR_RAMP_UPDATES, 1.0)


def compute_anchor_weight(updates: int, inherited_updates: int) -> float | None:
    """None where there is no anchor."""
    if not inherited_updates or updates >= ANCHOR_UPDATES:
        return None
    return ANCHOR_WEIGHT * (1 - updates / ANCHOR_UPDATES)


def add_anchor_gradient(gradient: Tensor, deviations: Tensor, weight: Scalar) -> Tensor:
    """In place. `weight` is relative to the RMS of `gradient`, much as in TD3+BC."""
    return add_scaled(gradient, deviations, losses.scale_by_rms(gradient, weight))


def renormalize_policy(checkpoint: Checkpoint, new: NormalizationState) -> Floats:
    """The target actor's weights, with the same actions under `new`."""
    old = replace(checkpoint.normalization, version=1)
    targets = renormalize_checkpoint(replace(checkpoint, normalization=old), new).targets
    return checkpoint.architecture.split_vector(targets)[0]


def adopt_normalization(checkpoint: Checkpoint, new: NormalizationState) -> Checkpoint:
    """Move inherited weights to the run's first normalization state."""
    old = replace(checkpoint.normalization, version=1)
    ratio = (new.value_max - new.value_min) / (old.value_max - old.value_min)
    if not 1 / _MAX_SUPPORT_RATIO < ratio < _MAX_SUPPORT_RATIO:
        # The rewards have another scale, so each atom keeps its probability and not its value.
        old = replace(old, value_min=new.value_min, value_max=new.value_max)
    return renormalize_checkpoint(replace(checkpoint, normalization=old), new)
