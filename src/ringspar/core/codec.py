"""Converts between an environment's observations and the networks' flat vectors.

Training, `Policy.act` and the policy service all use it, so they cannot disagree.
"""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringspar.core.arrays import Floats, Ints
from ringspar.core.spaces import ObservationField, Spaces
from ringspar.errors import RingsparError


def build_one_hot_table(field: ObservationField) -> tuple[Ints, Ints]:
    """For each one-hot column, the index of its element and the category that sets it."""
    ranges = zip(field.first_categories, field.categories, strict=True)
    values = np.concatenate([np.arange(first, first + count) for first, count in ranges])
    return np.repeat(np.arange(len(field.categories)), field.categories), values


class FieldCodec:
    """One field, and its columns in the flat observation."""

    def __init__(self, field: ObservationField, offset: int) -> None:
        self.field = field
        self.columns = slice(offset, offset + field.size)
        self._one_hot = build_one_hot_table(field) if field.categories else None

    def select_values(self, observation: Any) -> NDArray[Any]:
        """This field's values in one observation, or in a batch that has an array per field."""
        for key in self.field.path:
            try:
                observation = observation[key]
            except (LookupError, TypeError) as error:
                actual = describe_value(observation)
                raise RingsparError(f"expected {self.field.label}, got {actual}") from error
        try:  # faster than contextlib.suppress, on the path of every step
            if (values := np.asarray(observation)).dtype.kind in "fiub":
                return values
        except ValueError, TypeError, RuntimeError:
            pass
        raise RingsparError(
            f"expected {self.field.label} to be numbers of shape {self.field.shape}, "
            f"got {describe_value(observation)}"
        )

    def write_values(self, values: NDArray[Any], rows: Floats) -> None:
        """Write the values of one observation to a row, or those of a batch to `rows`."""
        batch_shape = rows.shape[:-1]
        shape = batch_shape + self.field.shape
        # Environments often return a scalar for a Box of one element.
        if values.shape != shape and not (values.shape == batch_shape and self.field.size == 1):
            raise RingsparError(
                f"expected {self.field.label} to have shape {shape}, got {values.shape}"
            )
        if self._one_hot is None:
            rows[..., self.columns] = values.reshape(*batch_shape, self.field.size)
            return
        elements, categories = self._one_hot
        values = values.reshape(*batch_shape, len(self.field.categories))
        one_hot = values[..., elements] == categories
        if np.count_nonzero(one_hot) != values.size:
            raise RingsparError(self._describe_unknown_category(values))
        rows[..., self.columns] = one_hot

    def read_values(self, rows: Floats) -> NDArray[Any]:
        """The inverse of `write_values`, with shape [count, elements]."""
        columns = rows[:, self.columns]
        if self._one_hot is None:
            return columns
        _, categories = self._one_hot
        return categories[columns.nonzero()[1]].reshape(len(rows), len(self.field.categories))

    def _describe_unknown_category(self, values: NDArray[Any]) -> str:
        first = np.array(self.field.first_categories)
        last = first + self.field.categories - 1
        is_known = (first <= values) & (values <= last) & (values == np.floor(values))
        index = tuple(np.argwhere(~is_known)[0])
        bounds = f"from {first[index[-1]]} to {last[index[-1]]}"
        return f"expected {self.field.label} to be an integer {bounds}, got {values[index]}"


class ObservationCodec:
    def __init__(self, spaces: Spaces) -> None:
        *offsets, self.size = accumulate((field.size for field in spaces.fields), initial=0)
        self.field_codecs = list(map(FieldCodec, spaces.fields, offsets, strict=True))

    def write_observation(self, observation: Any, rows: Floats) -> None:
        """Flatten one observation into a row, or a batch with an array per field into rows."""
        for leaf in self.field_codecs:
            leaf.write_values(leaf.select_values(observation), rows)

    def flatten_observations(self, observations: Any) -> Floats:
        """[size] for one observation and [count, size] for a batch, all finite."""
        with np.errstate(over="ignore"):  # check_finite rejects an overflow
            if self._is_observation_list(observations):
                rows = np.empty((len(observations), self.size), np.float32)
                for observation, row in zip(observations, rows, strict=True):
                    self.write_observation(observation, row)
            else:
                first = self.field_codecs[0]
                shape = first.select_values(observations).shape
                batch_shape = shape[:1] if len(shape) == len(first.field.shape) + 1 else ()
                rows = np.empty((*batch_shape, self.size), np.float32)
                self.write_observation(observations, rows)
        self.check_finite(rows)
        return rows

    def check_finite(self, rows: Floats) -> None:
        if not np.isfinite(rows).all():
            raise RingsparError(self.describe_non_finite(rows))

    def describe_non_finite(self, rows: Floats) -> str:
        """An error message for the first NaN or infinity in `rows`."""
        index = tuple(np.argwhere(~np.isfinite(rows))[0])
        leaf = next(leaf for leaf in self.field_codecs if index[-1] < leaf.columns.stop)
        actual = f"{rows[index]} at index {index[-1] - leaf.columns.start}"
        return f"expected {leaf.field.label} to be finite as float32, got {actual}"

    def _is_observation_list(self, observations: Any) -> bool:
        """Whether this is a list of Dict or Tuple observations."""
        path = self.field_codecs[0].field.path
        if not path or not isinstance(observations, list):
            return False
        container_type = Mapping if isinstance(path[0], str) else Mapping | tuple
        return all(isinstance(observation, container_type) for observation in observations)


def describe_value(value: Any) -> str:
    """A value's type and shape, short enough for an error message."""
    if isinstance(value, Mapping):
        return f"a dict with the keys {list(value)!r:.200}"
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} with shape {value.shape}"
    if isinstance(value, list | tuple):
        return f"a {type(value).__name__} of length {len(value)}"
    return f"{value!r:.60}"
