"""The causes of a rejected call. A plain RingsparError means that an argument is invalid."""

from ringspar.errors import RingsparError


class NotFoundError(RingsparError):
    """No such run, checkpoint or member."""


class ConflictError(RingsparError):
    """The request conflicts with the current state."""


class ReplacedError(RingsparError):
    """A newer process has the same worker_id."""


class DataLossError(RingsparError):
    """Every checkpoint of a run is corrupt or missing."""


class CapacityError(RingsparError):
    """A limit is reached, or the store is full."""


class StoreError(RingsparError):
    """The store is unavailable."""


class StoreFullError(StoreError, CapacityError):
    """The store has no free space."""


class LeaseLostError(StoreError):
    """Another coordinator has acquired the store's lease."""
