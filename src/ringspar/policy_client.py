"""A client of the policy service, with the interface of a Policy."""

import os
from functools import cached_property
from typing import Any

import numpy as np

from ringspar.core.actions import ActionCodec
from ringspar.core.arrays import Floats
from ringspar.core.codec import ObservationCodec
from ringspar.core.spaces import Spaces
from ringspar.errors import RingsparError
from ringspar.policy.inference import create_sampling_rng
from ringspar.rpc import policy_messages
from ringspar.rpc.connection import Connection
from ringspar.rpc.credentials import derive_policy_token
from ringspar.v1 import policy_pb2
from ringspar.v1.policy_pb2_grpc import PolicyStub


class PolicyClient(Connection):
    """The defaults are RINGSPAR_POLICY_TOKEN or one derived from RINGSPAR_TOKEN, and RINGSPAR_CA.

    Every failure is a RingsparError; a transient one is a ringspar.rpc.errors.UnreachableError.
    """

    _TOKEN_VARIABLE = "RINGSPAR_POLICY_TOKEN"
    policy_version: str | None = None  # of the policy that returned the last actions

    @cached_property
    def spaces(self) -> Spaces:
        return policy_messages.parse_spaces(self._description)

    @property
    def state_size(self) -> int:
        return self._description.state_size

    def act(self, observations: Any, action_mask: Any = None) -> Any:
        """The action for a raw observation, in the environment's units; for a batch, a batch."""
        if self.state_size:
            raise RingsparError(
                "this policy keeps a history or repeats actions: call episode ="
                " policy.start_episode() for each episode, and then episode.act(observation)"
            )
        rows = self._codec.flatten_observations(observations)
        actions, _ = self._send_request(self._build_request(rows, action_mask), rows.shape[:-1])
        return actions

    def start_episode(self, seed: int | None = None) -> RemoteEpisode:
        """`seed` determines the samples of a stochastic policy."""
        return RemoteEpisode(self, seed)

    def _build_request(self, rows: Floats, action_mask: Any) -> policy_pb2.ActRequest:
        request = policy_messages.build_request(self._codec, np.atleast_2d(rows))
        if action_mask is not None:
            if not self._action_codec.branch_count:
                raise RingsparError("action_mask needs discrete actions, and this policy has none")
            masks = np.atleast_2d(self._action_codec.read_masks(action_mask, rows.shape[:-1]))
            for observation, mask in zip(request.observations, masks, strict=True):
                observation.action_mask.extend(mask.astype(np.float32).tolist())
        return request

    def _send_request(
        self, request: policy_pb2.ActRequest, batch_shape: tuple[int, ...]
    ) -> tuple[Any, policy_pb2.ActResponse]:
        """Return the actions and the response."""
        response = self._call(self._stub.Act, request)
        self.policy_version = response.policy_version
        actions = policy_messages.parse_actions(
            self.spaces, self._action_codec, response, batch_shape
        )
        return actions, response

    def _get_default_token(self) -> str | None:
        client_token = os.environ.get("RINGSPAR_TOKEN")
        return super()._get_default_token() or (client_token and derive_policy_token(client_token))

    @cached_property
    def _description(self) -> policy_pb2.Description:
        description: policy_pb2.Description = self._call(
            self._stub.Describe, policy_pb2.DescribeRequest()
        )
        return description

    @cached_property
    def _action_codec(self) -> ActionCodec:
        return ActionCodec(self.spaces)

    @cached_property
    def _codec(self) -> ObservationCodec:
        return ObservationCodec(self.spaces)

    @cached_property
    def _stub(self) -> PolicyStub:
        return PolicyStub(self._channel)


class RemoteEpisode:
    """A served policy with its state in one episode. Call `act` once for every step of the game."""

    def __init__(self, client: PolicyClient, seed: int | None) -> None:
        self._client, self._rng = client, create_sampling_rng(seed)
        self._state, self._step_seed = [0.0] * client.state_size, self._draw_seed()

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Return a member of the action space. A failed call leaves the state unchanged."""
        row = self._client._codec.flatten_observations(observation)
        if row.ndim != 1:
            raise RingsparError(f"an episode takes one observation, got a batch of {len(row)}")
        request = self._client._build_request(row, action_mask)
        request.observations[0].state.extend(self._state)
        request.seed = self._step_seed
        action, response = self._client._send_request(request, ())
        self._step_seed = self._draw_seed()
        if self._state:
            self._state = response.next_states[0].values[:]
        return action

    def _draw_seed(self) -> int:
        return int(self._rng.integers(2**63))
