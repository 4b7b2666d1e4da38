"""A worker's RPCs for one attempt, other than heartbeats."""

import hashlib
import logging
import math
import random
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import grpc

from ringspar.config.recordings import RECORDINGS_FILE_ID
from ringspar.core.episodes import Episodes
from ringspar.core.initial_conditions import InitialConditions
from ringspar.core.limits import CHECKPOINT_CHUNK_BYTES
from ringspar.core.lineage import SOURCE_CHECKPOINT_ID
from ringspar.d4pg.replay_sample import ReplaySample
from ringspar.errors import RingsparError
from ringspar.evaluation.shard import EvaluationShard
from ringspar.league.match import MatchAssignment
from ringspar.league.messages import decode_match_assignment, download_member
from ringspar.league.table import Member
from ringspar.policy.checkpoint import Checkpoint
from ringspar.policy.inference import Policy
from ringspar.recordings.recording import Recording, decode_recordings
from ringspar.rpc import wire
from ringspar.rpc.checkpoints import download_checkpoint
from ringspar.v1 import coordinator_pb2_grpc, worker_pb2
from ringspar.v1.coordinator_pb2 import GetCheckpointRequest
from ringspar.v1.worker_pb2 import PutCheckpointRequest
from ringspar_worker.coordinator_client.heartbeat import HeartbeatClient, HeartbeatState

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 3
_TRANSFER_TIMEOUT_SECONDS = 60
# Times Assignment.pause_seconds, between requests for initial conditions and between evaluations.
# The range is wide, or workers that started together would stay synchronized.
_DELAY_FACTOR_RANGE = (1, 9)


class StoreUnavailableError(Exception):
    """It is not known whether the run has a checkpoint."""


class SidePolicies(NamedTuple):
    """What an evaluation needs of a checkpoint."""

    main: Policy
    by_side: dict[str, Policy]


def extract_policies(checkpoint: Checkpoint) -> SidePolicies:
    return SidePolicies(checkpoint.policy(), checkpoint.get_policies())


class CoordinatorClient:
    """Each method returns a future of the response, or of None if the call failed.

    With `blocking` the future is already done, so that results cannot depend on timing.
    """

    def __init__(
        self, heartbeat: HeartbeatClient, state: HeartbeatState, *, blocking: bool
    ) -> None:
        self._heartbeat = heartbeat
        self._run_id = heartbeat.assignment.run_id
        self._stub = heartbeat.stub
        self._coordinator = coordinator_pb2_grpc.CoordinatorStub(heartbeat.channel)
        self._caller = heartbeat.get_caller(state)
        self._is_blocking = blocking
        self._executor = ThreadPoolExecutor(4, thread_name_prefix="rpc")
        self._closed = threading.Event()
        self._rng = random.Random()
        self._last_request_time = self._next_evaluation_time = -math.inf

    @property
    def may_evaluate(self) -> bool:
        """Whether the delay after the last evaluation has passed."""
        return time.monotonic() >= self._next_evaluation_time

    def is_obsolete(self, shard: EvaluationShard) -> bool:
        return self._heartbeat.assignment.evaluation_id > shard.evaluation_id

    def close(self) -> None:
        self._closed.set()
        self._executor.shutdown(wait=False, cancel_futures=True)

    def request_initial_conditions(self, count: int) -> Future[InitialConditions | None]:
        request = worker_pb2.AssignInitialConditionsRequest(caller=self._caller, count=count)

        def send_request() -> InitialConditions:
            self._closed.wait(self._last_request_time + self._sample_delay() - time.monotonic())
            self._last_request_time = time.monotonic()
            return wire.decode_initial_conditions(
                self._stub.AssignInitialConditions(request, timeout=_TIMEOUT_SECONDS)
            )

        return self._submit(send_request)

    def report_evaluation(
        self, snapshot_id: int, updates: int, episodes: Episodes
    ) -> Future[bool | None]:
        """The result is whether to upload the snapshot."""
        request = worker_pb2.ReportEvaluationRequest(
            caller=self._caller,
            snapshot_id=snapshot_id,
            replica_updates=updates,
            episodes=wire.encode_episodes(episodes),
        )

        def send_request() -> bool:
            response = self._stub.ReportEvaluation(request, timeout=_TIMEOUT_SECONDS)
            self._next_evaluation_time = time.monotonic() + self._sample_delay()
            return response.keep

        return self._submit(send_request)

    def exchange_shard(
        self, shard: EvaluationShard | None, episodes: Episodes
    ) -> Future[EvaluationShard | None]:
        request = worker_pb2.ExchangeShardRequest(
            caller=self._caller,
            shard=wire.encode_shard(shard),
            episodes=wire.encode_episodes(episodes),
        )
        return self._submit(
            lambda: wire.decode_shard(
                self._stub.ExchangeShard(request, timeout=_TIMEOUT_SECONDS).shard
            )
        )

    def get_policies(self, checkpoint_id: int) -> Future[SidePolicies | None]:
        request = GetCheckpointRequest(run_id=self._run_id, checkpoint_id=checkpoint_id)
        return self._submit(lambda: extract_policies(self._download_checkpoint(request)))

    def get_member_policies(self, member: Member) -> Future[list[Policy] | None]:
        """A run can continue without any member but a fixed opponent."""

        def send_request() -> list[Policy]:
            try:
                return download_member(
                    self._coordinator, self._run_id, member, _TRANSFER_TIMEOUT_SECONDS
                )
            except grpc.RpcError as error:
                if member.kind == "fixed" and error.code() == grpc.StatusCode.NOT_FOUND:
                    raise RingsparError(
                        f"the store lost the opponent {member.name}: resume where that path exists"
                    ) from None
                raise

        return self._submit(send_request)

    def play_league(
        self, updates: int, finished_match: MatchAssignment, episodes: Episodes
    ) -> Future[MatchAssignment | None]:
        request = worker_pb2.PlayLeagueRequest(
            caller=self._caller,
            replica_updates=updates,
            round=finished_match.round,
            step=finished_match.step,
            episodes=wire.encode_episodes(episodes),
        )
        return self._submit(
            lambda: decode_match_assignment(
                self._stub.PlayLeague(request, timeout=_TIMEOUT_SECONDS)
            )
        )

    def put_checkpoint(
        self, checkpoint: Checkpoint | Policy, **header_fields: int
    ) -> Future[int | None]:
        """`header_fields` is snapshot_id, checkpoint_request, league_round or exploiter_round."""

        def send_request() -> int:
            stream = self._split_upload(checkpoint.to_bytes(), **header_fields)
            return self._stub.PutCheckpoint(stream, timeout=_TRANSFER_TIMEOUT_SECONDS).checkpoint_id

        return self._submit(send_request)

    def put_replay(self, sample: ReplaySample) -> Future[object | None]:
        return self._submit(
            lambda: self._stub.PutReplay(
                self._split_upload(sample.to_bytes()), timeout=_TRANSFER_TIMEOUT_SECONDS
            )
        )

    def get_replay(self) -> Future[bytes | None]:
        def send_request() -> bytes:
            chunks = self._stub.GetReplay(self._caller, timeout=_TRANSFER_TIMEOUT_SECONDS)
            return b"".join(chunk.data for chunk in chunks)

        return self._submit(send_request)

    def report_fault(self, message: str, *, fatal: bool) -> Future[object | None]:
        request = worker_pb2.ReportFaultRequest(caller=self._caller, message=message, fatal=fatal)
        return self._submit(lambda: self._stub.ReportFault(request, timeout=_TIMEOUT_SECONDS))

    def get_latest_checkpoint(self) -> Checkpoint | None:
        """Unlike the other methods, it always blocks."""
        return self._find_checkpoint(GetCheckpointRequest(run_id=self._run_id, latest=True))

    def get_source_checkpoint(self) -> Checkpoint | None:
        """The one that the run starts from, if any. It blocks too."""
        request = GetCheckpointRequest(run_id=self._run_id, checkpoint_id=SOURCE_CHECKPOINT_ID)
        return self._find_checkpoint(request)

    def get_recordings(self) -> list[Recording]:
        """It blocks too."""
        request = GetCheckpointRequest(run_id=self._run_id, checkpoint_id=RECORDINGS_FILE_ID)
        if (data := self._find_file(request)) is None:
            raise RingsparError("the store lost the run's recordings; repeat --recordings")
        return decode_recordings(data)

    def _find_checkpoint(self, request: GetCheckpointRequest) -> Checkpoint | None:
        data = self._find_file(request)
        return None if data is None else Checkpoint.from_bytes(data)

    def _find_file(self, request: GetCheckpointRequest) -> bytes | None:
        try:
            return self._download_file(request)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.NOT_FOUND:
                return None
            if error.code() == grpc.StatusCode.DATA_LOSS:
                raise RingsparError(error.details()) from error
            raise StoreUnavailableError from error

    def _download_checkpoint(self, request: GetCheckpointRequest) -> Checkpoint:
        return Checkpoint.from_bytes(self._download_file(request))

    def _download_file(self, request: GetCheckpointRequest) -> bytes:
        return download_checkpoint(self._coordinator, request, timeout=_TRANSFER_TIMEOUT_SECONDS)[0]

    def _split_upload(self, data: bytes, **fields: Any) -> Iterator[PutCheckpointRequest]:
        digest = hashlib.sha256(data).hexdigest()
        header = PutCheckpointRequest.Header(
            caller=self._caller, size_bytes=len(data), sha256=digest, **fields
        )
        for start in range(0, len(data), CHECKPOINT_CHUNK_BYTES):
            yield PutCheckpointRequest(
                header=None if start else header, data=data[start : start + CHECKPOINT_CHUNK_BYTES]
            )

    def _sample_delay(self) -> float:
        """A blocking client has none, since it would delay training."""
        assignment = self._heartbeat.assignment
        if self._is_blocking or assignment.is_finishing:
            return 0
        return self._rng.uniform(*_DELAY_FACTOR_RANGE) * assignment.pause_seconds

    def _submit[T](self, call: Callable[[], T]) -> Future[T | None]:
        def try_call() -> T | None:
            if not self._heartbeat.is_connected:
                return None
            try:
                return call()
            except grpc.RpcError as error:
                log.info("coordinator RPC failed: %s", error.details())
                return None

        future = self._executor.submit(try_call)
        if self._is_blocking:
            future.result()
        return future


def wait_for[T](future: Future[T]) -> Generator[bool, None, T]:
    """Yield False until `future` is done, in a generator that yields whether it did work."""
    while not future.done():
        yield False
    return future.result()
