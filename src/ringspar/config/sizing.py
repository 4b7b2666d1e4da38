"""The default network sizes, which follow the action space, and their learning rates."""

from typing import NamedTuple

from ringspar.core.spaces import Spaces

_MAX_SMALL_ACTION_SIZE = 6


class NetworkSizing(NamedTuple):
    """The fields are `agent` settings."""

    hidden: tuple[int | str, ...]
    critics: int
    actor_rate: float
    critic_rate: float
    rate_halving_updates: int
    atoms: int = 32


_SMALL = NetworkSizing((64, 64), 1, 5e-3, 1e-2, 5000)
# With many action dimensions the actor finds and exploits a single critic's errors. The lower of
# two estimates prevents that, but only in normalized networks.
_LARGE = NetworkSizing((128, "rms_norm", 128, "rms_norm"), 2, 1.5e-3, 3e-3, 15_000)


def select_sizing(spaces: Spaces) -> NetworkSizing:
    return _SMALL if spaces.continuous_size <= _MAX_SMALL_ACTION_SIZE else _LARGE
