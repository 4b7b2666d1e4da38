"""The state from which a learner resumes, and its file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from ringspar.core import tensorfile
from ringspar.core.arrays import Floats
from ringspar.core.network_spec import HiddenLayers, NetworkSpec
from ringspar.core.normalization import NormalizationState
from ringspar.core.provenance import Provenance
from ringspar.core.section import Section
from ringspar.core.side_names import describe_unknown_side
from ringspar.core.spaces import Spaces
from ringspar.errors import RingsparError
from ringspar.policy.inference import OBSERVATION_VECTORS, Policy, check_vectors

FORMAT = 3  # format 2 has no provenance and no sides
VECTORS = ("weights", "targets", "first_moment")


class _Header(Section):
    spaces: Spaces
    hidden: HiddenLayers
    atoms: PositiveInt
    updates: NonNegativeInt
    optimizer_steps: NonNegativeInt
    epoch: NonNegativeInt
    value_min: float
    value_max: float
    provenance: Provenance = Provenance()
    history_length: NonNegativeInt = 0
    is_stochastic: bool = False
    critic_count: int = Field(1, ge=1, le=2)
    side_count: NonNegativeInt = 0
    sides: tuple[str, ...] = ()
    others: tuple[_Header, ...] = ()
    inherited_updates: NonNegativeInt = 0


@dataclass(frozen=True)
class Checkpoint:
    architecture: NetworkSpec
    normalization: NormalizationState
    updates: int  # the ring's counter, which also counts updates adopted from upstream
    optimizer_steps: int
    weights: Floats
    targets: Floats
    first_moment: Floats
    provenance: Provenance = field(default_factory=Provenance)
    sides: tuple[str, ...] = ()  # that these weights play; empty in a game with one
    others: tuple[Checkpoint, ...] = ()  # the weights of the other trained sides
    inherited_updates: int = 0  # by earlier runs, if this one started from their weights

    @property
    def spaces(self) -> Spaces:
        return self.architecture.spaces

    @property
    def has_critic(self) -> bool:
        """False for the result of `from_policy`."""
        return self.architecture.atoms > 1

    @property
    def parts(self) -> tuple[Checkpoint, ...]:
        """A checkpoint for each set of weights, the main side's first."""
        return replace(self, others=()), *self.others

    @property
    def trained_sides(self) -> tuple[str, ...]:
        """The main side is first. It is empty in a game with one side."""
        return tuple(side for part in self.parts for side in part.sides)

    @classmethod
    def create_untrained(cls, architecture: NetworkSpec, seed: int) -> Self:
        """The initial state of every replica. Normalization version 0 means not yet fitted."""
        size = architecture.spaces.observation_size
        weights = architecture.create_initial_weights(seed)
        mean, scale = np.zeros(size, np.float32), np.ones(size, np.float32)
        normalization = NormalizationState(0, mean, scale, -1.0, 1.0)
        vectors = weights, weights.copy(), np.zeros_like(weights)
        return cls(architecture, normalization, 0, 0, *vectors)

    @classmethod
    def from_policy(cls, policy: Policy, updates: int) -> Checkpoint:
        """A checkpoint whose critic is a placeholder."""
        weights = np.pad(policy.weights, (0, policy.spec.critic.size))
        state = NormalizationState(1, policy.observation_mean, policy.observation_scale, -1.0, 1.0)
        vectors = weights, weights, np.zeros_like(weights)
        sides = () if policy.side is None else (policy.side,)
        return cls(
            policy.spec, state, updates, 0, *vectors, policy.provenance or Provenance(), sides
        )

    def policy(self, side: str | None = None) -> Policy:
        """The target actor. As a moving average, it scores better than the newest actor."""
        if side is not None and side not in self.sides:
            return self._find_part(side).policy(side)
        side = side or next(iter(self.sides), None)
        is_trained = self.updates + self.inherited_updates > 0
        provenance = {"updates": self.updates, "trained": is_trained, "side": side}
        if side in self.sides[1:]:
            provenance["score"] = None  # it is the main side's
        actor = self.architecture.actor
        return Policy(
            self.spaces,
            self.architecture.hidden,
            self.normalization.observation_mean,
            self.normalization.observation_scale,
            actor.select_side(self.targets[: actor.size], self.sides.index(side) if side else 0),
            self.provenance.model_copy(update=provenance),
            self.architecture.history_length,
            self.architecture.is_stochastic,
        )

    def get_policies(self) -> dict[str, Policy]:
        """By side, the main one first. It is empty in a game with one side."""
        return {side: part.policy(side) for part in self.parts for side in part.sides}

    def select_side(self, side: str) -> Checkpoint:
        """A checkpoint that has only this side's actor and critics."""
        part = self._find_part(side)
        spec, index = part.architecture, part.sides.index(side)
        vectors: dict[str, Any] = {}
        for name in VECTORS:
            flat = getattr(part, name)
            actor = spec.actor.select_side(spec.split_vector(flat)[0], index)
            critics = [spec.critic.select_side(item, index) for item in spec.split_critics(flat)]
            vectors[name] = np.concatenate([actor, *critics])
        return replace(part, architecture=replace(spec, side_count=0), sides=(side,), **vectors)

    def to_bytes(self) -> bytes:
        tensors: dict[str, Floats] = {}
        for index, part in enumerate(self.parts):
            vectors = {name: getattr(part, name) for name in VECTORS}
            vectors |= {name: getattr(part.normalization, name) for name in OBSERVATION_VECTORS}
            tensors |= {_get_prefix(index) + name: vector for name, vector in vectors.items()}
        return tensorfile.encode_tensors("checkpoint", FORMAT, self._build_header(), tensors)

    @classmethod
    def from_bytes(cls, data: bytes | Path) -> Self:
        """Reading from a path needs half the memory."""
        header, tensors = tensorfile.decode_tensors("checkpoint", FORMAT, _Header, data)
        tensors.pop("second_moment", None)  # format 1 has Adam's
        others = []
        for index, other in enumerate(header.others, start=1):
            names = [name for name in tensors if name.startswith(prefix := _get_prefix(index))]
            vectors = {name.removeprefix(prefix): tensors.pop(name) for name in names}
            others.append(cls._decode_part(other, vectors))
        return replace(cls._decode_part(header, tensors), others=tuple(others))

    def _find_part(self, side: str) -> Checkpoint:
        for part in self.parts:
            if side in part.sides:
                return part
        raise RingsparError(describe_unknown_side(side, self.trained_sides))

    def _build_header(self) -> _Header:
        return _Header(
            **{spec.name: getattr(self.architecture, spec.name) for spec in fields(NetworkSpec)},
            updates=self.updates,
            optimizer_steps=self.optimizer_steps,
            epoch=self.normalization.version,
            value_min=self.normalization.value_min,
            value_max=self.normalization.value_max,
            provenance=self.provenance,
            sides=self.sides,
            inherited_updates=self.inherited_updates,
            others=tuple(other._build_header() for other in self.others),
        )

    @classmethod
    def _decode_part(cls, header: _Header, tensors: dict[str, Floats]) -> Self:
        architecture = NetworkSpec(*(getattr(header, spec.name) for spec in fields(NetworkSpec)))
        if header.side_count not in (0, count := len(header.sides)):
            raise RingsparError(
                f"the checkpoint's side_count must be 0 or {count}, got {header.side_count}"
            )
        check_vectors(
            "checkpoint", tensors, header.spaces, dict.fromkeys(VECTORS, architecture.size)
        )
        mean, scale = map(tensors.pop, OBSERVATION_VECTORS)
        state = NormalizationState(header.epoch, mean, scale, header.value_min, header.value_max)
        counters = header.updates, header.optimizer_steps
        weights, targets, momentum = map(tensors.pop, VECTORS)
        vectors = weights, targets, momentum
        part = cls(architecture, state, *counters, *vectors, header.provenance, header.sides)
        return replace(part, inherited_updates=header.inherited_updates)


def join_checkpoints(parts: Sequence[Checkpoint]) -> Checkpoint:
    """The inverse of Checkpoint.parts."""
    return replace(parts[0], others=tuple(parts[1:]))


def _get_prefix(part_index: int) -> str:
    return f"{part_index}/" if part_index else ""
