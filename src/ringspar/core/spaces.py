"""Observation and action spaces, as serializable data that a policy file stores."""

import math
from itertools import accumulate
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from ringspar.core.limits import MAX_ACTION_DEPTH, MAX_ACTION_REPEAT, MAX_CHOICES
from ringspar.core.section import Section

MASK_KEY = "action_mask"
DEFAULT_SIDE = "agent"  # the name of an environment's only side


class ObservationField(Section):
    """One leaf of the observation. `path` holds the Dict keys and Tuple indices that lead to it."""

    path: tuple[str | int, ...] = ()
    shape: tuple[PositiveInt, ...] = ()
    # Per element of a Discrete or MultiDiscrete leaf (one-hot): its category count and minimum.
    categories: tuple[PositiveInt, ...] = ()
    first_categories: tuple[int, ...] = ()

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        size = math.prod(self.shape) if self.categories else 0
        if (lengths := (len(self.categories), len(self.first_categories))) != (size, size):
            raise ValueError(f"categories and first_categories need length {size}, got {lengths}")
        return self

    @property
    def size(self) -> int:
        return sum(self.categories) or math.prod(self.shape)

    @property
    def name(self) -> str:
        """The input's name in the ONNX model and the policy service."""
        return ".".join(map(str, self.path)) or "observation"

    @property
    def label(self) -> str:
        """The name in error messages."""
        return "observation" + "".join(f"[{key!r}]" for key in self.path)


class ActionField(ObservationField):
    """One leaf of any action but a single Box of floats. With `categories`, it is discrete."""

    dtype: str = Field("int64", pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64))$")

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        if max(len(self.path), len(self.shape)) > MAX_ACTION_DEPTH:
            raise ValueError(f"an action must have at most {MAX_ACTION_DEPTH} levels and axes")
        if bool(self.categories) == self.dtype.startswith("float"):
            raise ValueError(f"{self.name} must have either categories or a float dtype")
        for first, count in zip(self.first_categories, self.categories, strict=True):
            info = None if self.dtype == "bool" else np.iinfo(self.dtype)
            low, high = (info.min, min(info.max, 2**63 - 1)) if info else (0, 1)
            if not low <= first <= high - count + 1:
                raise ValueError(f"the values of {self.name} must be from {low} to {high}")
        return self

    @property
    def name(self) -> str:
        return ".".join(map(str, ("action", *self.path)))


class Spaces(Section):
    """The networks see `fields` flattened and concatenated in this order.

    A unit action holds each continuous element in [-1, 1], and then the index of the chosen
    category in each branch. A branch is one element of a discrete field. An action mask has one
    entry for each category of each branch.
    """

    fields: tuple[ObservationField, ...]
    # These four describe all continuous elements: one vector of them, if there are action_fields.
    action_shape: tuple[NonNegativeInt, ...] = Field(max_length=MAX_ACTION_DEPTH)
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    action_dtype: Literal["float16", "float32", "float64"] = "float32"
    action_fields: tuple[ActionField, ...] = ()
    has_separate_mask: bool = False  # reset gives a mask outside the observation
    action_repeat: int = Field(1, ge=1, le=MAX_ACTION_REPEAT)  # steps for which an action is held

    @model_validator(mode="after")
    def _check_actions(self) -> Self:
        size = math.prod(self.action_shape)
        if (lengths := (len(self.action_low), len(self.action_high))) != (size, size):
            raise ValueError(f"action_low and action_high must have length {size}, got {lengths}")
        boxes = [field.size for field in self.action_fields if not field.categories]
        if not self.action_size or (self.action_fields and self.action_shape != (sum(boxes),)):
            raise ValueError(f"action_shape {self.action_shape} is empty, or unlike action_fields")
        sizes = self.branch_sizes
        if len(sizes) * max(sizes, default=0) > MAX_CHOICES:
            raise ValueError(
                f"the action has {len(sizes)} discrete elements with up to {max(sizes)} choices,"
                f" and their product must be at most {MAX_CHOICES}: split a large one into several"
            )
        # A path leads to one leaf, or to a container whose keys all have one type.
        nodes: dict[tuple[str | int, ...], object] = {}
        for index, field in enumerate(self.action_fields):
            for depth, kind in enumerate([*map(type, field.path), index]):
                if nodes.setdefault(field.path[:depth], kind) != kind:
                    raise ValueError(f"the path of {field.name} conflicts with another field's")
        return self

    @model_validator(mode="after")
    def _check_masks(self) -> Self:
        sizes, masks = self.branch_sizes, self._get_mask_fields()
        if self.has_separate_mask and not sizes:
            raise ValueError("has_separate_mask needs discrete actions")
        ends = list(accumulate(field.size for field in masks))
        is_aligned = ends[-1:] == [sum(sizes)] and set(ends) <= set(accumulate(sizes))
        if masks and (not is_aligned or any(field.categories for field in masks)):
            raise ValueError(
                f"observation[{MASK_KEY!r}] must be a MultiBinary or Box with one element for each"
                f" choice, {list(sizes)!s:.80}, got {[field.size for field in masks]!s:.80}"
            )
        return self

    @classmethod
    def create_flat(
        cls, observation_size: int, action_size: int, branch_sizes: tuple[int, ...] = ()
    ) -> Self:
        """One observation vector, `action_size` elements in [-1, 1], and any discrete branches."""
        continuous = ActionField(path=("continuous",), shape=(action_size or 1,), dtype="float32")
        action_fields = [continuous] if action_size and branch_sizes else []
        if count := len(branch_sizes):
            discrete = ActionField(
                path=("discrete",) if action_size else (),
                shape=(count,),
                categories=branch_sizes,
                first_categories=(0,) * count,
            )
            action_fields.append(discrete)
        return cls(
            fields=(ObservationField(shape=(observation_size,)),),
            action_shape=(action_size,),
            action_low=(-1.0,) * action_size,
            action_high=(1.0,) * action_size,
            action_fields=tuple(action_fields),
        )

    @property
    def observation_size(self) -> int:
        return sum(field.size for field in self.fields)

    @property
    def continuous_size(self) -> int:
        return len(self.action_low)

    @property
    def branch_sizes(self) -> tuple[int, ...]:
        return tuple(count for field in self.action_fields for count in field.categories)

    @property
    def action_size(self) -> int:
        return self.continuous_size + len(self.branch_sizes)

    @property
    def mask_columns(self) -> slice | None:
        """The action mask's columns in the flat observation, if it is a part of that."""
        if not (masks := self._get_mask_fields()):
            return None
        start = sum(field.size for field in self.fields[: self.fields.index(masks[0])])
        return slice(start, start + sum(self.branch_sizes))

    def _get_mask_fields(self) -> list[ObservationField]:
        fields = self.fields if self.branch_sizes else ()
        return [field for field in fields if field.path[:1] == (MASK_KEY,)]
