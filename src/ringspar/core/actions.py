"""Converts between an environment's actions and masks and the networks' flat vectors."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringspar.core.arrays import Bools, Floats, Ints
from ringspar.core.codec import describe_value
from ringspar.core.spaces import ActionField, Spaces
from ringspar.errors import RingsparError

_LOWEST_SCORE = np.finfo(np.float32).min
_BOUND_TOLERANCE = 1e-6  # a Box rounds its bounds to float32
_ONE, _HALF = np.array(1.0), np.array(0.5)  # float64, and faster operands than Python floats


class ActionCodec:
    """`Spaces` defines unit actions and masks. Every array may have leading batch axes."""

    def __init__(self, spaces: Spaces) -> None:
        self.low, self.high = np.array(spaces.action_low), np.array(spaces.action_high)
        self.fields = spaces.action_fields
        self._shape, self._dtype = spaces.action_shape, np.dtype(spaces.action_dtype)
        self.continuous_size = spaces.continuous_size
        sizes = np.array(spaces.branch_sizes, np.int64)
        self.branch_count, self.choice_count = len(sizes), int(sizes.sum())
        self.offsets: Ints = sizes.cumsum() - sizes  # of each branch in a mask
        # The networks pad every branch to the largest. These are [branches, largest size].
        categories = np.arange(sizes.max(initial=0))
        self.is_choice: Bools = categories < sizes[:, None]
        self.mask_indices: Ints = (self.offsets[:, None] + categories) * self.is_choice
        # For each entry of a mask.
        self._choice_branches, self._choice_categories = self.is_choice.nonzero()
        self._first_categories = [np.array(field.first_categories) for field in self.fields]
        # The branch sizes, nested as the action is. A continuous field has none.
        self._size_tree: Any = []
        if self.fields:
            leaves = [
                (
                    field,
                    np.reshape(field.categories, field.shape if field.categories else 0).tolist(),
                )
                for field in self.fields
            ]
            self._size_tree = _nest_leaves(leaves, 0)

    def decode_actions(self, unit_actions: Floats) -> Any:
        """Return new arrays, nested as the action space is."""
        if not self.fields:
            actions = self._scale_continuous(unit_actions).astype(self._dtype)
            return actions.reshape(actions.shape[:-1] + self._shape)
        return self.nest_fields(self.decode_fields(unit_actions))

    def decode_rows(self, unit_actions: Floats) -> list[Any]:
        """The action of each row of a batch."""
        rows = range(len(unit_actions))
        if not self.fields:
            actions = self.decode_actions(unit_actions)
            return list(actions) if self._shape else [actions[row, ...] for row in rows]
        arrays = self.decode_fields(unit_actions)
        if not self.fields[0].path and self.fields[0].categories:
            return list(arrays[0])
        return [self.nest_fields([array[row, ...] for array in arrays]) for row in rows]

    def decode_fields(self, unit_actions: Floats) -> list[NDArray[Any]]:
        """An array for each of `fields`."""
        continuous: NDArray[Any] = unit_actions[..., : self.continuous_size]
        if self.continuous_size:
            continuous = self._scale_continuous(continuous)
        indices = unit_actions[..., self.continuous_size :].astype(np.int64)
        arrays = []
        for field, first in zip(self.fields, self._first_categories, strict=True):
            if count := len(first):
                values, indices = indices[..., :count] + first, indices[..., count:]
            else:
                values, continuous = continuous[..., : field.size], continuous[..., field.size :]
            arrays.append(values.astype(field.dtype).reshape(values.shape[:-1] + field.shape))
        return arrays

    def nest_fields(self, arrays: Sequence[NDArray[Any]]) -> Any:
        """A Discrete action is a scalar, which an environment can use as a key."""
        leaves = [
            (field, array[()] if field.categories else array)
            for field, array in zip(self.fields, arrays, strict=True)
        ]
        return _nest_leaves(leaves, 0)

    def encode_action(self, action: Any) -> Floats:
        """The inverse of `decode_actions`, for one member of the action space."""
        continuous, indices = [], []
        fields = self.fields or [ActionField.model_construct(shape=self._shape)]
        for field in fields:
            values = _select_action_values(action, field)
            if not field.categories:
                continuous += values
                continue
            ranges = zip(values, field.first_categories, field.categories, strict=True)
            for value, first, count in ranges:
                if not (first <= value < first + count and value == int(value)):
                    expected = f"an integer from {first} to {first + count - 1}"
                    raise RingsparError(f"expected {field.name} to be {expected}, got {value}")
                indices.append(int(value) - first)
        return np.array([*self._unscale_continuous(continuous), *indices], np.float32)

    def encode_one_hot(self, unit_actions: Floats) -> Floats:
        """The continuous elements, and then a one-hot vector for each branch."""
        if not self.branch_count:
            return unit_actions
        size = self.continuous_size
        one_hot = (
            unit_actions[..., size:].take(self._choice_branches, -1) == self._choice_categories
        )
        return np.concatenate([unit_actions[..., :size], one_hot], -1, dtype=np.float32)

    def select_choices(self, scores: Floats, masks: Bools | None) -> Ints:
        """The allowed category with the highest score in each branch. `scores` is padded."""
        scores = scores.reshape(scores.shape[:-1] + self.is_choice.shape)
        is_masked = masks is not None and np.count_nonzero(masks) < masks.size
        if is_masked or self.choice_count < self.is_choice.size:
            is_allowed = self.is_choice
            if masks is not None:
                is_allowed = is_allowed & masks.take(self.mask_indices, -1)
            # fmax turns NaN and -inf into a score that still beats every masked category.
            scores = np.where(is_allowed, np.fmax(scores, _LOWEST_SCORE), -np.inf)
        indices: Ints = scores.argmax(-1)
        return indices

    def is_allowed(self, unit_actions: Floats, masks: Bools) -> Any:
        choices = self.offsets + unit_actions[..., self.continuous_size :].astype(np.int64)
        return np.take_along_axis(masks, choices, -1).all(-1)

    def sample_actions(self, rng: np.random.Generator, masks: Bools, bound: float = 1) -> Floats:
        """Uniformly random and allowed. Decoding clips continuous elements beyond 1."""
        continuous = rng.uniform(-bound, bound, (*masks.shape[:-1], self.continuous_size))
        if not self.branch_count:
            return continuous.astype(np.float32)
        scores = rng.random((*masks.shape[:-1], self.is_choice.size), np.float32)
        return np.concatenate(
            [continuous, self.select_choices(scores, masks)], -1, dtype=np.float32
        )

    def read_masks(self, given: Any, batch_shape: tuple[int, ...] = ()) -> Bools:
        """From a flat array, or from tuples and dicts that are nested as the action is.

        A batch is a list of masks, or one mask whose arrays have a leading axis.
        """
        shape = *batch_shape, self.choice_count
        try:
            if type(given) is np.ndarray and given.shape == shape:
                values = given
            elif batch_shape and isinstance(given, list) and len(given) == batch_shape[0]:
                return np.array([*map(self.read_masks, given)], np.bool_).reshape(shape)
            else:
                values = _flatten_mask(given, self._size_tree, batch_shape)
            masks = values.astype(np.bool_)
            if values.dtype.kind in "fiub" and not np.count_nonzero(masks != values):
                return masks
            actual = "other values"
        except ValueError, TypeError, RuntimeError:
            actual = describe_value(given)
        raise RingsparError(
            f"expected action_mask to be {shape} values of 0 or 1, one for each choice, flat or"
            f" nested as {self._size_tree!s:.120}, got {actual}"
        )

    def find_empty_branches(self, masks: Bools) -> Bools:
        """[..., branches]: whether the mask allows no choice there."""
        is_empty: Bools = ~np.logical_or.reduceat(masks, self.offsets, axis=-1)
        return is_empty

    def check_masks(self, masks: Bools) -> None:
        if np.count_nonzero(is_empty := self.find_empty_branches(masks)):
            raise RingsparError(
                "expected action_mask to allow at least one choice, such as a no-op, but it masks"
                f" all choices of discrete element {is_empty.nonzero()[-1][0]}"
            )

    def fill_empty_branches(self, masks: Bools) -> Bools:
        """Return new masks, which allow every choice of a branch that had none."""
        return masks | self.find_empty_branches(masks).take(self._choice_branches, -1)

    def _scale_continuous(self, unit_actions: Floats) -> NDArray[np.float64]:
        """Maps -1, 0 and 1 to exactly the low, middle and high action, and clips to the bounds."""
        fraction = (unit_actions + _ONE) * _HALF
        # Unlike low + fraction * (high - low), this form has no rounding at either end.
        actions: NDArray[np.float64] = (_ONE - fraction) * self.low + fraction * self.high
        np.fmin(np.fmax(actions, self.low, out=actions), self.high, out=actions)
        return actions

    def _unscale_continuous(self, values: list[float]) -> Iterator[float]:
        for value, low, high in zip(values, self.low.tolist(), self.high.tolist(), strict=True):
            tolerance = _BOUND_TOLERANCE * max(abs(low), abs(high))
            if not low - tolerance <= value <= high + tolerance:
                raise RingsparError(f"expected an action from {low:g} to {high:g}, got {value}")
            yield min(max(2 * (value - low) / (high - low) - 1, -1), 1) if low < high else 0


def _select_action_values(action: Any, field: ActionField) -> list[Any]:
    """The field's elements. A field of one element may have any shape."""
    with suppress(LookupError, TypeError, ValueError, RuntimeError):
        for key in field.path:
            action = action[key]
        values = np.asarray(action)
        has_shape = values.shape == field.shape or values.size == math.prod(field.shape) == 1
        if has_shape and values.dtype.kind in "fiub":
            return list(values.ravel().tolist())
    expected = f"numbers of shape {field.shape}" if field.shape else "a number"
    raise RingsparError(f"expected {field.name} to be {expected}, got {describe_value(action)}")


def _nest_leaves(leaves: list[tuple[ActionField, Any]], depth: int) -> Any:
    """Text keys make a dict, and integer keys a tuple."""
    first_field, first_value = leaves[0]
    if len(first_field.path) == depth:
        return first_value
    groups: dict[str | int, list[tuple[ActionField, Any]]] = {}
    for leaf in leaves:
        groups.setdefault(leaf[0].path[depth], []).append(leaf)
    children = {key: _nest_leaves(group, depth + 1) for key, group in groups.items()}
    return children if isinstance(first_field.path[depth], str) else tuple(children.values())


def _flatten_mask(mask: Any, size_tree: Any, batch_shape: tuple[int, ...]) -> NDArray[Any]:
    """Raises ValueError unless `mask` fits `size_tree`. None or a missing key masks nothing."""
    sizes = list(_iterate_sizes(size_tree))
    shape = *batch_shape, sum(sizes)
    if mask is None:
        return np.ones(shape, np.bool_)
    if isinstance(mask, Mapping):
        if not isinstance(size_tree, dict) or mask.keys() - size_tree.keys():
            raise ValueError
        return _join_masks(map(mask.get, size_tree), _list_children(size_tree), batch_shape)
    if not isinstance(mask, list | tuple) or all(map(np.isscalar, mask)):
        if (values := np.asarray(mask)).shape[: len(batch_shape)] != batch_shape:
            raise ValueError
        return values.reshape(shape)
    if not isinstance(size_tree, int):
        with suppress(ValueError):
            return _join_masks(mask, _list_children(size_tree), batch_shape)
    return _join_masks(mask, sizes, batch_shape)  # a mask for each branch


def _join_masks(masks: Any, size_trees: list[Any], batch_shape: tuple[int, ...]) -> NDArray[Any]:
    pairs = zip(masks, size_trees, strict=True)
    return np.concatenate([_flatten_mask(mask, tree, batch_shape) for mask, tree in pairs], -1)


def _list_children(size_tree: Any) -> list[Any]:
    return list(size_tree.values() if isinstance(size_tree, dict) else size_tree)


def _iterate_sizes(size_tree: Any) -> Iterator[int]:
    if isinstance(size_tree, int):
        yield size_tree
        return
    for subtree in _list_children(size_tree):
        yield from _iterate_sizes(subtree)
