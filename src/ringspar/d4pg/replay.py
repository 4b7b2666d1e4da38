"""The replay buffer: accumulates steps into N-step transitions, and samples batches of them."""

import math
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringspar.config.model import AgentConfig
from ringspar.core.arrays import Bools, Doubles, Floats, Ints
from ringspar.core.jit import compile_cached
from ringspar.core.limits import MAX_REPLAY_BYTES
from ringspar.core.network_spec import NetworkSpec
from ringspar.d4pg.priorities import Priorities
from ringspar.errors import RingsparError

if TYPE_CHECKING:
    from torch import Tensor

_DEFAULT_CAPACITY, _DEFAULT_MAX_BYTES = 1_000_000, 384 * 2**20
_MAX_N_STEP = 64
_MAX_HALVINGS = 32  # of an age, to reach 0
# A row holds an observation, a one-hot action, an action mask and these four columns. The last
# two are distances in rows, or 0: to the episode's previous step, and to the step after the span.
REWARD, SPAN, PREVIOUS, NEXT = -4, -3, -2, -1
_INCOMPLETE = -1  # the span of a row that begins no transition, at least not yet
_BLOCK_HISTORIES = 8  # the length of a block in a subsample, as a multiple of the history's

_Positions = NDArray[np.uint64]  # in the array of rows; unsigned indexing is faster


class StepBatch(NamedTuple):
    """One environment step, with a row for each agent."""

    observations: Floats
    actions: Floats  # with one-hot choices
    rewards: Floats
    next_observations: Floats
    terminated: Bools
    truncated: Bools
    acted: Bools  # the other fields but `interrupted` are meaningful only where this is set
    interrupted: Bools  # the agent's episode faulted or was cancelled before this step
    masks: Bools
    next_masks: Bools


class Batch(NamedTuple):
    """N-step transitions, one in each column. Observations are raw, and include the history."""

    observations: Floats | Tensor
    actions: Floats | Tensor
    rewards: Floats | Tensor  # the discounted sum of up to N rewards
    discounts: Floats | Tensor  # of the value that follows; 0 after a termination
    next_observations: Floats | Tensor  # after a termination, these and their masks are the first
    masks: Floats | Tensor
    next_masks: Floats | Tensor
    indices: Ints
    importance_weights: Floats | None = None


class ReplayBuffer:
    """Each observation is stored once, in a row that links to others of its episode.

    A row has the number of steps that its transition spans, or 0 after a termination. A stored
    discount would not follow the schedule, and the critic would blame the old actions for that.
    """

    def __init__(
        self, spec: NetworkSpec, config: AgentConfig, agent_count: int, n_step: int
    ) -> None:
        self._observation_size = spec.spaces.observation_size
        self._history_length, choice_count = spec.history_length, spec.action_codec.choice_count
        action_size = spec.spaces.continuous_size + choice_count
        self._mask_column = self._observation_size + action_size
        row_size = self._mask_column + choice_count + 4
        # Where `_gather_batch` writes each field of a Batch.
        sizes = spec.input_size, spec.input_size, action_size, choice_count, choice_count
        self._batch_slices = [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
        capacity = config.replay_size or min(
            _DEFAULT_CAPACITY, _DEFAULT_MAX_BYTES // (4 * row_size)
        )
        # Spare rows hold truncated episodes' last observations, histories and pending transitions.
        row_count = capacity * 9 // 8 + agent_count * (spec.history_length + _MAX_N_STEP + 2)
        if (size := row_count * 4 * row_size) > MAX_REPLAY_BYTES:
            raise RingsparError(
                f"the replay buffer must be at most {MAX_REPLAY_BYTES // 2**30} GiB, but needs"
                f" {size / 2**30:.1f} GiB: lower agent.replay_size"
            )
        self.capacity, self.insert_count, self._row_count = capacity, 0, 0
        self._max_distance = 0  # in the column PREVIOUS
        # Both are circular, and are indexed by counts that never wrap.
        self._rows = np.empty((row_count, row_size), np.float32)
        self._transitions = np.empty(capacity, np.int64)  # each complete one's first row
        # For each agent, its current observation's row or -1, and then those that lack rewards.
        self._pending = np.full((agent_count, n_step + 1), -1)
        self._recency, exponent = float(config.recency), config.priority_exponent
        self.priorities = Priorities(capacity, exponent) if exponent else None

    def __len__(self) -> int:
        return min(self.insert_count, self.capacity)

    def add(self, steps: StepBatch, discount: float) -> None:
        state = self._rows, self._row_count, self._transitions, self.insert_count, self._pending
        arguments: tuple[Any, ...] = *state, discount, *steps
        self._row_count, self.insert_count, max_distance = _add_steps(*arguments)
        self._max_distance = max(self._max_distance, max_distance)

    def sample(self, size: int, discount: float, rng: np.random.Generator) -> Batch:
        if self.priorities:
            indices, weights = self.priorities.sample(self.insert_count, size, rng)
        else:
            state = self._recency, self.insert_count, self.capacity
            indices, weights = _select_by_age(rng.random(size), *state), None
        return self.get_batch(indices, discount, weights)

    def get_batch(self, indices: Ints, discount: float, weights: Floats | None = None) -> Batch:
        layout = self._history_length, self._observation_size, self._mask_column
        first, following, actions, masks, next_masks = self._batch_slices
        out = np.empty((next_masks.stop + 2, len(indices)), np.float32)
        _gather_batch(self._rows, self._find_rows(indices), *layout, discount, out)
        fields = out[first], out[actions], out[-2], out[-1], out[following]
        return Batch(*fields, out[masks], out[next_masks], indices, weights)

    def get_newest_observations(self, count: int) -> Doubles:
        indices = np.arange(self.insert_count - min(count, len(self)), self.insert_count)
        rows = self._find_rows(indices % self.capacity) % len(self._rows)
        return self._rows[rows, : self._observation_size].astype(np.float64)

    def copy_rows(self, max_bytes: float = math.inf) -> Floats:
        """Evenly spaced transitions that fit `max_bytes`, with the rows that they link to."""
        max_rows, oldest_row = max_bytes / self._rows[0].nbytes, self._oldest_row
        # Consecutive steps share their histories, so transitions are taken in blocks.
        block_size = max(_BLOCK_HISTORIES * self._history_length * len(self._pending), 1)
        count = int(min(len(self), max_rows))
        while True:
            offsets = np.arange(count) % block_size
            ages = (np.arange(count) - offsets) * len(self) // max(count, 1) + offsets
            firsts = self._find_rows((self.insert_count - 1 - ages) % self.capacity)
            firsts = firsts[firsts >= oldest_row]
            is_kept = self._find_linked_rows(firsts, oldest_row)
            if (kept_count := np.count_nonzero(is_kept)) <= max_rows:
                break
            count = int(0.95 * count * max_rows / kept_count)
        return self._pack_rows(firsts, is_kept, oldest_row)

    def copy_transitions(self, indices: Ints) -> Floats:
        """These transitions and the rows that they link to, for another buffer's `append_rows`."""
        firsts = self._find_rows(indices)
        reach = self._history_length * self._max_distance
        oldest_row = max(int(firsts.min()) - reach, self._oldest_row)
        return self._pack_rows(firsts, self._find_linked_rows(firsts, oldest_row), oldest_row)

    def append_rows(self, values: Floats) -> int:
        """Add what `copy_transitions` returned, flattened or not. Returns the transition count."""
        row_size, max_rows = self._rows.shape[1], self.capacity
        if values.size % row_size or values.size > max_rows * row_size:
            raise RingsparError(f"expected at most {max_rows} rows of {row_size} values")
        rows = values.reshape(-1, row_size)
        _check_rows(rows)
        numbers = self._row_count + np.arange(len(rows))
        firsts = numbers[rows[:, SPAN] != _INCOMPLETE]
        self._rows[numbers % len(self._rows)] = rows
        self._transitions[(self.insert_count + np.arange(len(firsts))) % self.capacity] = firsts
        self._row_count += len(rows)
        self.insert_count += len(firsts)
        self._max_distance = max(self._max_distance, int(rows[:, PREVIOUS].max(initial=0)))
        return len(firsts)

    def load_rows(self, rows: Floats) -> None:
        """Fill an empty buffer with the newest of the rows that `copy_rows` returned."""
        self._row_count, self._max_distance = len(rows), int(rows[:, PREVIOUS].max(initial=0))
        newest = np.arange(len(rows))[-len(self._rows) :]
        self._rows[newest % len(self._rows)] = rows[newest]
        firsts = newest[rows[newest, SPAN] != _INCOMPLETE][-self.capacity :]
        self.insert_count = len(firsts)
        self._transitions[: len(firsts)] = firsts

    def _pack_rows(self, firsts: Ints, is_kept: Bools, oldest_row: int) -> Floats:
        """The rows that `is_kept` selects from `oldest_row` on, with their links renumbered."""
        (kept,), new_indices = is_kept.nonzero(), is_kept.cumsum()
        rows: Floats = self._rows.take((oldest_row + kept) % len(self._rows), 0)
        rows[~np.isin(oldest_row + kept, firsts, kind="table"), SPAN] = _INCOMPLETE
        for column, sign in ((PREVIOUS, -1), (NEXT, 1)):
            targets = kept + sign * rows[:, column].astype(np.int64)
            targets = np.where((targets >= 0) & is_kept[targets.clip(0)], targets, kept)
            rows[:, column] = abs(new_indices[targets] - new_indices[kept])
        return rows

    def _find_rows(self, indices: Ints) -> Ints:
        state = self._rows, self._row_count, self._transitions, self.insert_count
        return _find_intact_rows(*state, self._history_length, self._max_distance, indices)

    @property
    def _oldest_row(self) -> int:
        return max(self._row_count - len(self._rows), 0)

    def _find_linked_rows(self, firsts: Ints, oldest_row: int) -> Bools:
        """For each row from `oldest_row`: whether a transition that begins in `firsts` needs it."""
        is_linked = np.zeros(self._row_count - oldest_row, np.bool_)
        rows = np.concatenate([firsts, firsts + self._get_distances(firsts, NEXT)])
        for _ in range(self._history_length):
            is_linked[rows - oldest_row] = True
            rows = rows - self._get_distances(rows, PREVIOUS)
            rows = rows[rows >= oldest_row]
            rows = rows[~is_linked[rows - oldest_row]]
        is_linked[rows - oldest_row] = True
        return is_linked

    def _get_distances(self, rows: Ints, column: int) -> Ints:
        distances: Floats = self._rows[rows % len(self._rows), column]
        return distances.astype(np.int64)


def _check_rows(rows: Floats) -> None:
    """The compiled functions follow links without checking bounds."""
    indices, spans = np.arange(len(rows)), rows[:, SPAN]
    is_valid = (spans >= _INCOMPLETE) & (spans <= _MAX_N_STEP) & np.isfinite(rows).all(1)
    is_valid &= (rows[:, PREVIOUS] >= 0) & (rows[:, PREVIOUS] <= indices)
    is_valid &= (rows[:, NEXT] >= 0) & (rows[:, NEXT] <= indices[::-1])
    if not is_valid.all():
        raise RingsparError(f"row {is_valid.argmin()} has a non-finite value or an invalid link")


@compile_cached
def _add_steps(
    rows: Floats,
    row_count: int,
    transitions: Ints,
    insert_count: int,
    pending: Ints,
    discount: float,
    observations: Floats,
    actions: Floats,
    rewards: Floats,
    next_observations: Floats,
    terminated: Bools,
    truncated: Bools,
    acted: Bools,
    interrupted: Bools,
    masks: Bools,
    next_masks: Bools,
) -> tuple[int, int, int]:
    """Accumulate the reward sum of Eq. 7, and list the transitions that are complete."""
    n_step, observation_size = pending.shape[1] - 1, observations.shape[1]
    mask_column, max_distance = observation_size + actions.shape[1], 0
    start = np.int64(0)  # a literal would make Numba compile a function once more
    for agent in range(len(pending)):
        if interrupted[agent]:
            pending[agent] = -1
        if not acted[agent]:
            continue
        if pending[agent, 0] < 0:
            _clear_row(rows, row_count % len(rows), observation_size, start)
            pending[agent, 0], row_count = row_count, row_count + 1
        # While an agent waits, its observation may change, and its rows may be overwritten.
        if pending[agent, 0] >= row_count - len(rows):
            index = pending[agent, 0] % len(rows)
            _copy_row(observations, agent, rows, index, start)
            _copy_row(actions, agent, rows, index, observation_size)
            _copy_row(masks, agent, rows, index, mask_column)
        for age in range(n_step, 0, -1):
            pending[agent, age] = pending[agent, age - 1]
        if not terminated[agent]:
            index, distance = row_count % len(rows), row_count - pending[agent, 1]
            _clear_row(rows, index, observation_size, distance)
            _copy_row(next_observations, agent, rows, index, start)
            _copy_row(next_masks, agent, rows, index, mask_column)
            pending[agent, 0], row_count = row_count, row_count + 1
            max_distance = max(max_distance, distance)
        has_ended = terminated[agent] or truncated[agent]
        for span in range(n_step, 0, -1):
            first = pending[agent, span]
            if first < max(row_count - len(rows), 0):
                continue
            index = first % len(rows)
            rows[index, REWARD] += discount ** (span - 1) * rewards[agent]
            if has_ended or span == n_step:
                rows[index, SPAN] = 0
                if not terminated[agent]:  # a truncated episode still bootstraps
                    rows[index, SPAN], rows[index, NEXT] = span, pending[agent, 0] - first
                transitions[insert_count % len(transitions)] = first
                insert_count += 1
        if has_ended:
            pending[agent] = -1
    return row_count, insert_count, max_distance


@compile_cached
def _clear_row(rows: Floats, index: int, first_column: int, previous_distance: Any) -> None:
    for column in range(first_column, rows.shape[1]):
        rows[index, column] = 0
    rows[index, SPAN], rows[index, PREVIOUS] = _INCOMPLETE, previous_distance


@compile_cached
def _copy_row(source: NDArray[Any], agent: int, rows: Floats, index: int, start: Any) -> None:
    for i in range(source.shape[1]):  # faster than a slice assignment
        rows[index, np.uint64(start + i)] = source[agent, i]


@compile_cached
def _select_by_age(fractions: Doubles, recency: float, insert_count: int, capacity: int) -> Ints:
    indices, newest = np.empty(len(fractions), np.int64), (insert_count - 1) % capacity
    for sample in range(len(fractions)):
        fraction = fractions[sample]
        # The default exponent needs no call of pow.
        power = fraction * fraction if recency == 2 else fraction**recency
        index = newest - int(power * min(insert_count, capacity))
        indices[sample] = index + capacity * (index < 0)
    return indices


@compile_cached
def _find_intact_rows(
    rows: Floats,
    row_count: int,
    transitions: Ints,
    insert_count: int,
    history_length: int,
    max_distance: int,
    indices: Ints,
) -> Ints:
    """Each transition's first row. Another replaces one whose rows are partly overwritten."""
    found, oldest_row = np.empty_like(indices), row_count - len(rows)
    for sample in range(len(indices)):
        found[sample] = transitions[indices[sample]]
    for sample in range(len(indices)):
        if oldest_row <= max(found[sample] - history_length * max_distance, 0):
            continue
        # Try ever newer ones, and then, since even the newest may have waited too long, all.
        for attempt in range(_MAX_HALVINGS + min(insert_count, len(transitions))):
            earliest = found[sample]
            for _ in range(history_length):
                if earliest >= oldest_row:
                    earliest -= int(rows[earliest % len(rows), PREVIOUS])
            if earliest >= oldest_row:
                break
            age = (insert_count - 1 - indices[sample]) % len(transitions)
            age = age >> (attempt + 1) if attempt < _MAX_HALVINGS else attempt - _MAX_HALVINGS
            found[sample] = transitions[(insert_count - 1 - age) % len(transitions)]
    return found


@compile_cached
def _gather_batch(
    rows: Floats,
    first_rows: Ints,
    history_length: int,
    observation_size: int,
    mask_column: int,
    discount: float,
    out: Floats,
) -> None:
    """Write the inputs, next inputs, actions, masks, next masks, rewards and discounts."""
    firsts, lasts = np.empty(len(first_rows), np.uint64), np.empty(len(first_rows), np.uint64)
    for sample in range(len(firsts)):
        firsts[sample] = np.uint64(first_rows[sample]) % np.uint64(len(rows))
    for sample in range(len(firsts)):  # a short loop, in which many cache misses overlap
        first = firsts[sample]
        out[-2, sample], out[-1, sample] = rows[first, REWARD], rows[first, SPAN]
        last = np.int64(first) + int(rows[first, NEXT])
        lasts[sample] = last - len(rows) * (last >= len(rows))
    span, factor = np.float32(0), 0.0
    for sample in range(len(firsts)):
        if out[-1, sample] != span:
            span = out[-1, sample]
            factor = discount ** int(span) * (span > 0)
        out[-1, sample] = factor
    input_size = observation_size + history_length * (mask_column + 1)
    _gather_inputs(rows, firsts, observation_size, mask_column, out[:input_size])
    _gather_inputs(rows, lasts, observation_size, mask_column, out[input_size : 2 * input_size])
    next_mask_start = 2 * input_size + rows.shape[1] + REWARD - observation_size
    _gather_columns(rows, firsts, observation_size, out[2 * input_size : next_mask_start])
    _gather_columns(rows, lasts, mask_column, out[next_mask_start:-2])


@compile_cached
def _gather_columns(rows: Floats, positions: _Positions, start: Any, out: Floats) -> None:
    # Sixteen rows at a time: their cache misses overlap, and they fill one cache line of `out`.
    for first in range(0, len(positions), 16):
        end = np.uint64(min(first + 16, len(positions)))
        for feature in range(len(out)):
            column = np.uint64(start + feature)
            for sample in range(np.uint64(first), end):
                out[feature, sample] = rows[positions[sample], column]


@compile_cached
def _gather_inputs(
    rows: Floats, positions: _Positions, observation_size: int, step_size: int, out: Floats
) -> None:
    """What `stack_history` gave the policy at these rows."""
    _gather_columns(rows, positions, np.int64(0), out[:observation_size])
    if len(out) == observation_size:
        return
    earlier = positions.copy()
    for start in range(observation_size, len(out), step_size + 1):
        step, is_present = out[start : start + step_size], out[start + step_size]
        for sample in range(len(earlier)):
            distance = int(rows[earlier[sample], PREVIOUS])
            previous = np.int64(earlier[sample]) - min(distance, len(rows))
            earlier[sample] = previous + len(rows) * (previous < 0)
            is_present[sample] = distance > 0
        _gather_columns(rows, earlier, np.int64(0), step)
        for feature in range(observation_size):
            for sample in range(len(earlier)):
                step[feature, sample] -= out[feature, sample]
        for feature in range(step_size):
            for sample in range(len(earlier)):
                step[feature, sample] *= is_present[sample]
