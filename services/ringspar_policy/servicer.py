"""Implements the Policy service with the most recently loaded policy."""

import hashlib
import logging
from dataclasses import replace
from typing import NamedTuple

from grpc import ServicerContext, StatusCode
from prometheus_client import CollectorRegistry, Counter, Gauge

from ringspar.errors import RingsparError
from ringspar.policy.inference import Policy, create_sampling_rng
from ringspar.policy.state_bounds import StateBounds
from ringspar.rpc import policy_messages
from ringspar.v1 import policy_pb2, policy_pb2_grpc

SERVICE = policy_pb2.DESCRIPTOR.services_by_name["Policy"].full_name

log = logging.getLogger(__name__)


class _LoadedPolicy(NamedTuple):
    policy: Policy
    description: policy_pb2.Description
    state_bounds: StateBounds


class PolicyServicer(policy_pb2_grpc.PolicyServicer):
    def __init__(self, registry: CollectorRegistry) -> None:
        self._loaded: _LoadedPolicy | None = None  # replaced atomically, so a call needs no lock
        self._observation_count = Counter(
            "ringspar_policy_observations", "Observations processed", registry=registry
        )
        self._load_count = Counter("ringspar_policy_loads", "Policies loaded", registry=registry)
        ready_gauge = Gauge("ringspar_policy_ready", "1 once there is a policy", registry=registry)
        ready_gauge.set_function(lambda: self.is_ready)

    @property
    def is_ready(self) -> bool:
        return self._loaded is not None

    def load_policy(self, policy: Policy) -> None:
        version = hashlib.sha256(replace(policy, provenance=None).to_bytes()).hexdigest()[:16]
        if self._loaded and self._loaded.description.policy_version == version:
            return
        if self._loaded and self._loaded.policy.spaces != policy.spaces:
            raise RingsparError("the new policy has different spaces from the policy being served")
        if self._loaded and self._loaded.policy.history_length != policy.history_length:
            raise RingsparError(  # the states of running episodes would have the wrong size
                f"the new policy has history_length {policy.history_length}, and the policy being"
                f" served has {self._loaded.policy.history_length}"
            )
        description = policy_messages.build_description(policy, version)
        self._loaded = _LoadedPolicy(policy, description, StateBounds(policy))
        self._load_count.inc()
        log.info("serving policy %s", version)
        if warning := policy.provenance and policy.provenance.describe_wrappers():
            log.warning("%s", warning)
        if policy.is_untrained:
            log.warning("the policy is untrained: its run has made no update")

    def Act(
        self, request: policy_pb2.ActRequest, context: ServicerContext
    ) -> policy_pb2.ActResponse:
        policy, description, state_bounds = self._get_loaded_policy(context)
        count, max_count = len(request.observations), description.max_batch_size
        if not 0 < count <= max_count:
            raise RingsparError(f"expected 1 to {max_count} observations, got {count}")
        rows = policy_messages.parse_observations(policy.codec, request)
        masks = policy_messages.parse_masks(policy.spaces, request)
        states = policy_messages.parse_states(policy.state_size, request)
        if policy.state_size:
            state_bounds.check_states(states)
        is_seeded = policy.is_stochastic and request.HasField("seed")
        rng = create_sampling_rng(request.seed) if is_seeded else None
        unit_actions, next_states = policy.step(rows, masks, states, rng)
        self._observation_count.inc(count)
        return policy_messages.build_response(
            policy.spec.action_codec, unit_actions, next_states, description.policy_version
        )

    def Describe(
        self, request: policy_pb2.DescribeRequest, context: ServicerContext
    ) -> policy_pb2.Description:
        return self._get_loaded_policy(context).description

    def _get_loaded_policy(self, context: ServicerContext) -> _LoadedPolicy:
        if self._loaded is None:
            context.abort(StatusCode.UNAVAILABLE, "the run has no checkpoint yet")
        return self._loaded
