"""Prioritized replay (Schaul et al., 2016), as the D4PG paper uses it."""

import numpy as np

from ringspar.core.arrays import Doubles, Floats, Ints
from ringspar.core.jit import compile_cached

_IMPORTANCE_EXPONENT = 0.4
_MIN_ERROR = 1e-4  # as a fraction of the support's width, so that no probability is zero
_INITIAL_ERROR = 0.1  # of a transition that has not been sampled yet


class Priorities:
    """A sum tree over the rows of a replay buffer: node n is the sum of nodes 2n and 2n + 1."""

    def __init__(self, capacity: int, exponent: float) -> None:
        self._capacity, self._exponent = capacity, exponent
        self._tree = np.zeros(2 * capacity)
        self._known_count = 0

    def sample(self, insert_count: int, size: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Return indices and importance weights, for a buffer that has had `insert_count` rows."""
        first_new = max(self._known_count, insert_count - self._capacity)
        new_indices = np.arange(first_new, insert_count) % self._capacity
        self._known_count = insert_count
        self.update(new_indices, np.full(len(new_indices), _INITIAL_ERROR, dtype=np.float32))
        indices = _find_leaves(self._tree, rng.random(size))
        weights = self._tree[self._capacity + indices] ** -_IMPORTANCE_EXPONENT
        return indices, (weights / weights.mean()).astype(np.float32)

    def update(self, indices: Ints, errors: Floats) -> None:
        _set_leaves(self._tree, indices, (errors + _MIN_ERROR) ** self._exponent)


@compile_cached
def _set_leaves(tree: Doubles, indices: Ints, priorities: Floats) -> None:
    for i in range(len(indices)):
        node = len(tree) // 2 + indices[i]
        tree[node] = priorities[i]
        while node > 1:
            node //= 2
            tree[node] = tree[2 * node] + tree[2 * node + 1]


@compile_cached
def _find_leaves(tree: Doubles, fractions: Doubles) -> Ints:
    leaf_count = len(tree) // 2
    indices = np.empty(len(fractions), dtype=np.int64)
    for i in range(len(fractions)):
        mass, node = fractions[i] * tree[1], 1
        while node < leaf_count:
            node *= 2
            # Rounding must not select rows that have never been written.
            if mass >= tree[node] and tree[node + 1] > 0:
                mass -= tree[node]
                node += 1
        indices[i] = node - leaf_count
    return indices
