"""A replay buffer that mirrors its rows on a GPU, and gathers batches there."""

import numpy as np
import torch
from torch import Tensor

from ringspar.config.model import AgentConfig
from ringspar.core.arrays import Floats, Ints
from ringspar.core.network_spec import NetworkSpec
from ringspar.d4pg.cuda_graphs import GraphRunner, upload_array
from ringspar.d4pg.replay import NEXT, PREVIOUS, REWARD, SPAN, Batch, ReplayBuffer
from ringspar.d4pg.scalars import Scalar
from ringspar.errors import RingsparError

_MAX_UPLOAD_BYTES = 2**24  # PyTorch never frees the page-locked memory of an upload


class DeviceReplayBuffer(ReplayBuffer):
    """The host still builds the rows and selects the transitions, so it uploads only indices."""

    def __init__(
        self, spec: NetworkSpec, config: AgentConfig, agent_count: int, n_step: int, device: str
    ) -> None:
        super().__init__(spec, config, agent_count, n_step)
        try:
            self._device_rows = torch.zeros(self._rows.shape, device=device)
        except torch.OutOfMemoryError:
            raise RingsparError(
                f"the replay buffer needs {self._rows.nbytes / 2**30:.1f} GiB, more than is free on"
                f" {device}: lower agent.replay_size"
            ) from None
        self._runner = GraphRunner(device)
        self._uploaded_row_count, self._uploaded_pending = 0, self._pending.copy()

    def get_batch(self, indices: Ints, discount: float, weights: Floats | None = None) -> Batch:
        """Its tensors are valid until the next call."""
        self._upload_changed_rows()
        positions = self._find_rows(indices) % len(self._rows)
        return Batch(*self._runner.run(self._gather_fields, positions, discount), indices, weights)

    def _upload_changed_rows(self) -> None:
        """Those that are new since the last upload, or were pending at it."""
        pending = self._uploaded_pending
        if self._row_count == self._uploaded_row_count and np.array_equal(pending, self._pending):
            return
        new_rows = np.arange(max(self._uploaded_row_count, self._oldest_row), self._row_count)
        changed = np.concatenate([pending[pending >= 0], new_rows]) % len(self._rows)
        device = self._device_rows.device
        chunk_size = max(_MAX_UPLOAD_BYTES // self._rows[0].nbytes, 1)
        for start in range(0, len(changed), chunk_size):
            positions = changed[start : start + chunk_size]
            self._device_rows.index_copy_(
                0, upload_array(positions, device), upload_array(self._rows[positions], device)
            )
        self._uploaded_row_count, self._uploaded_pending = self._row_count, self._pending.copy()

    def _gather_fields(
        self, first_positions: Ints | Tensor, discount: Scalar
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
        firsts = torch.as_tensor(first_positions)
        lasts = (firsts + self._device_rows[:, NEXT][firsts].long()) % len(self._rows)
        positions = torch.stack([firsts, lasts])
        first_rows, last_rows = rows = self._device_rows[positions]
        inputs, next_inputs = self._gather_inputs(positions, rows).mT
        spans = first_rows[:, SPAN]
        return (
            inputs,
            first_rows.T[self._observation_size : self._mask_column],
            first_rows[:, REWARD],
            discount**spans * (spans > 0),
            next_inputs,
            first_rows.T[self._mask_column : REWARD],
            last_rows.T[self._mask_column : REWARD],
        )

    def _gather_inputs(self, positions: Tensor, rows: Tensor) -> Tensor:
        """What `stack_history` gave the policy at these `rows`."""
        size = self._observation_size
        parts = [observations := rows[..., :size]]
        for _ in range(self._history_length):
            distances = rows[..., PREVIOUS]
            positions = (positions - distances.long()) % len(self._rows)
            rows, is_present = self._device_rows[positions], distances[..., None].sign()
            differences, actions = (
                rows[..., :size] - observations,
                rows[..., size : self._mask_column],
            )
            parts += [differences * is_present, actions * is_present, is_present]
        return torch.cat(parts, -1)


def create_replay_buffer(
    spec: NetworkSpec, config: AgentConfig, agent_count: int, n_step: int, device: str
) -> ReplayBuffer:
    if device == "cpu":
        return ReplayBuffer(spec, config, agent_count, n_step)
    return DeviceReplayBuffer(spec, config, agent_count, n_step, device)
