"""Writes one agent's observations and masks to its rows in its side's arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ringspar.core.codec import ObservationCodec
from ringspar.core.spaces import MASK_KEY
from ringspar.envs.contract import AgentGroup
from ringspar.errors import RingsparError


class AgentState:
    """One agent of one slot."""

    def __init__(
        self, name: Any, group: AgentGroup, codec: ObservationCodec, side: int, row: int, index: int
    ) -> None:
        """`row` is its index within its side, and `index` that among all sides' agents."""
        self.name, self.side, self.row, self.index = name, side, row, index
        self.action: Any = None  # from `send` until the update that completes its transition
        self.reward = 0.0  # since that action
        self.repeats_left = 0
        self.unit_action = np.zeros(0, np.float32)  # the action that is being repeated
        self.raw_observation: Any = None
        self.final_info: Any = None
        self.has_separate_mask = False
        self._codec, self._action_codec = codec, group.action_codec
        self._observation, self._mask = group.observations[row], group.action_masks[row]
        self._mask_columns = group.spaces.mask_columns
        self._can_have_separate_mask = bool(len(self._mask)) and not self._mask_columns
        # A Box, alone or in a flat container, is copied directly into a view with its own shape.
        self._boxes = [
            (leaf.field.path, leaf.field.shape, view.reshape(leaf.field.shape))
            for leaf in codec.field_codecs
            if len(leaf.field.path) <= 1 and not leaf.field.categories
            for view in [self._observation[leaf.columns]]
        ]
        self._has_only_boxes = len(self._boxes) == len(codec.field_codecs)

    def write_observation(self, observation: Any, info: Any, is_finished: bool) -> None:
        """A mask that is a part of the observation is left to the caller."""
        self.raw_observation = observation
        try:
            if not (self._has_only_boxes and self._copy_boxes(observation)):
                self._codec.write_observation(observation, self._observation)
        except RingsparError as error:
            raise RingsparError(f"for {self.name}, {error}") from None
        if self._can_have_separate_mask and (
            info or self.has_separate_mask or type(observation) is dict
        ):
            try:
                self._write_separate_mask(observation, info)
            except RingsparError as error:
                if not is_finished:  # a finished agent need not have a valid mask
                    raise RingsparError(f"for {self.name}, {error}") from None

    def is_action_allowed(self) -> bool:
        mask = self._observation[self._mask_columns] if self._mask_columns else self._mask
        return not len(mask) or bool(self._action_codec.is_allowed(self.unit_action, mask))

    def _copy_boxes(self, observation: Any) -> bool:
        """False if the observation needs the codec's conversion or its error message."""
        try:
            for path, shape, view in self._boxes:
                values = observation[path[0]] if path else observation
                if type(values) is not np.ndarray or values.shape != shape:
                    return False
                view[...] = values
        except LookupError, TypeError, ValueError:
            return False
        return True

    def _write_separate_mask(self, observation: Any, info: Any) -> None:
        mask = info.get(MASK_KEY) if info else None
        if mask is None and isinstance(observation, Mapping):  # the space may not declare it
            mask = observation.get(MASK_KEY)
        if mask is not None or self.has_separate_mask:
            self.has_separate_mask = True
            self._mask[:] = self._action_codec.read_masks(mask)
