"""Validates what a Gymnasium environment's `reset` and `step` return, and finds its mask."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Wrapper
from gymnasium.vector import VectorWrapper

from ringspar.core.codec import describe_value
from ringspar.core.spaces import MASK_KEY
from ringspar.errors import RingsparError

RESET_FIELDS = ("observation", "info")
STEP_FIELDS = ("observation", "reward", "terminated", "truncated", "info")


def validate_result(result: Any, fields: tuple[str, ...]) -> None:
    if not isinstance(result, tuple | list) or len(result) != len(fields):
        raise RingsparError(f"expected ({', '.join(fields)}), got {describe_value(result)}")
    if not isinstance(result[-1], Mapping | None):
        raise RingsparError(f"expected info to be a dict, got {describe_value(result[-1])}")


def find_separate_mask(env: Any, info: Mapping[str, Any] | None) -> Any:
    """The mask in `info` or from the environment's `action_masks`, or None."""
    if info and (mask := info.get(MASK_KEY)) is not None:
        return mask
    source = getattr(find_mask_owner(env), "action_masks", None)
    return source() if callable(source) else source


def find_mask_owner(env: Any) -> Any:
    """The outermost wrapper or environment that has `action_masks`, or None."""
    while not hasattr(env, "action_masks"):
        if not isinstance(env, Wrapper | VectorWrapper):
            return None
        env = env.env
    return env


def read_flag(name: str, value: Any) -> bool:
    """Truthiness alone would read the string "False" as true."""
    values = np.asarray(value)
    if values.size != 1 or values.dtype.kind not in "biuf" or np.isnan(values).any():
        raise RingsparError(f"expected {name} to be a bool, got {describe_value(value)}")
    return bool(values.item())


def read_reward(reward: Any) -> Any:
    values = np.asarray(reward)
    if values.size != 1 or values.dtype.kind not in "fiub":
        raise RingsparError(f"expected the reward to be one number, got {describe_value(reward)}")
    return values.item()
