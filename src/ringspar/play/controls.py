"""Maps buttons and keys to the actions of any action space."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ringspar.config.play import PlayConfig
from ringspar.core.actions import ActionCodec
from ringspar.core.arrays import Bools, Floats
from ringspar.core.spaces import ActionField, Spaces
from ringspar.errors import RingsparError
from ringspar.play.view import Control

# The page has its own use for n and p.
_AXIS_KEYS = ("ArrowLeft", "ArrowRight"), ("ArrowDown", "ArrowUp"), "ad", "sw", "jl", "ki"
_CHOICE_KEYS = "0123456789qertyuofghzxcvbm"


class Binding(NamedTuple):
    control: Control
    values: dict[int, float]  # the elements of the unit action that it sets, by index


class ControlMap:
    """An action is the idle action, with the elements that the active controls set."""

    def __init__(self, spaces: Spaces, config: PlayConfig) -> None:
        self._codec = codec = ActionCodec(spaces)
        self._idle_action = np.zeros(spaces.action_size, np.float32)
        widths = np.maximum(codec.high - codec.low, np.finfo(np.float32).tiny)
        zeros = 2 * (np.clip(0, codec.low, codec.high) - codec.low) / widths - 1
        self._idle_action[: codec.continuous_size] = zeros
        if config.idle_action is not None:
            self._idle_action = self._encode_action(config.idle_action, "play.idle_action")
        self.bindings = list(
            self._bind_configured(config) if config.controls else self._bind_defaults(spaces)
        )
        keys = [key.lower() for binding in self.bindings for key in binding.control.keys]
        for key in (key for key in keys if keys.count(key) > 1):
            raise RingsparError(f"play.controls must use each key once, got {key!r} twice")
        # Whether one control is a whole move in a game that waits for each.
        self.has_whole_actions = bool(config.controls) or (
            codec.branch_count == spaces.action_size == 1
        )

    def is_enabled(self, index: int, mask: Bools) -> bool:
        first, offsets = self._codec.continuous_size, self._codec.offsets
        values = self.bindings[index].values.items()
        return all(mask[offsets[i - first] + int(value)] for i, value in values if i >= first)

    def compose_action(self, indices: Iterable[int], mask: Bools) -> Floats:
        """A later control overrides an earlier one. `mask` allows the result."""
        codec, action = self._codec, self._idle_action.copy()
        for index in indices:
            if self.is_enabled(index, mask):
                values = self.bindings[index].values
                action[list(values)] = list(values.values())
        if codec.branch_count:  # a masked idle choice becomes the first that is allowed
            choices = action[codec.continuous_size :]
            scores = np.arange(codec.is_choice.shape[1]) == choices[:, None]
            choices[:] = codec.select_choices(scores.astype(np.float32).ravel(), mask)
        return action

    def _encode_action(self, action: Any, setting: str) -> Floats:
        try:
            return self._codec.encode_action(action)
        except RingsparError as error:
            raise RingsparError(f"{setting}: {error}") from None

    def _bind_configured(self, config: PlayConfig) -> Iterator[Binding]:
        for entry in config.controls:
            action = self._encode_action(entry.action, f"play.controls, {entry.label!r}")
            is_changed = action != self._idle_action
            indices = np.flatnonzero(is_changed) if is_changed.any() else np.arange(len(action))
            values = dict(zip(indices.tolist(), action[indices].tolist(), strict=True))
            yield Binding(Control(entry.label, entry.keys), values)

    def _bind_defaults(self, spaces: Spaces) -> Iterator[Binding]:
        codec = self._codec
        fields = spaces.action_fields or [ActionField(shape=(codec.low.size,), dtype="float32")]
        axis_keys: Iterator[Sequence[str]] = iter(_AXIS_KEYS)
        names = _list_element_names(field for field in fields if not field.categories)
        for index, name in enumerate(names):
            pair = next(axis_keys, ())
            for end, (value, bounds) in enumerate([(-1, codec.low), (1, codec.high)]):
                if value != self._idle_action[index]:
                    control = Control(f"{name} = {bounds[index]:.3g}", tuple(pair[end : end + 1]))
                    yield Binding(control, {index: value})
        choice_keys, is_single = iter(_CHOICE_KEYS), spaces.action_size == 1
        if not is_single:
            next(choice_keys)  # so that the keys begin at 1, as the keyboard's row does
        names = _list_element_names(field for field in fields if field.categories)
        firsts = [first for field in fields for first in field.first_categories]
        for branch, (name, first) in enumerate(zip(names, firsts, strict=True)):
            index = codec.continuous_size + branch
            for choice in range(spaces.branch_sizes[branch]):
                if is_single or choice != self._idle_action[index]:
                    label = f"{first + choice}" if is_single else f"{name} = {first + choice}"
                    keys = tuple(itertools.islice(choice_keys, 1))
                    yield Binding(Control(label, keys), {index: choice})


def _list_element_names(fields: Iterable[ActionField]) -> list[str]:
    names = []
    for field in fields:
        name, count = field.name.removeprefix("action."), len(field.categories) or field.size
        names += [f"{name}[{index}]" for index in range(count)] if count > 1 else [name]
    return names
