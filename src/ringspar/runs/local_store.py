"""Reaches a run directory's store. A local one is read with no coordinator and no lease."""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from ringspar.client import Client
from ringspar.errors import RingsparError
from ringspar.policy.checkpoint import Checkpoint
from ringspar.rpc.addresses import is_loopback, split_address, strip_credentials
from ringspar.rpc.errors import NotFoundError
from ringspar.runs.directory import STATUS, STORE, RunDirectory, StoreLocation, get_store_prefix
from ringspar.runs.remote import RemoteRun
from ringspar.runs.selectors import CheckpointReader, is_run_id
from ringspar.status import CheckpointStatus, ScoreStatus

if TYPE_CHECKING:
    from redis import Redis

_READ_ATTEMPTS = 3  # a live run may prune a checkpoint between the reads of the index and the file
_TIMEOUT_SECONDS = 4  # longer than the lease of a coordinator that was killed


@contextmanager
def open_store(
    directory: RunDirectory, named_address: str | None = None
) -> Iterator[tuple[CheckpointReader, str]]:
    """Wherever the run's checkpoints are, and its id. The user chose `named_address`."""
    location = directory.read_location()
    if location is None or not is_run_id(location.run_id):
        raise RingsparError(f"{directory.path} does not record where its checkpoints are")
    if location.kind == "coordinator":
        with _connect_coordinator(location, named_address) as client:
            yield client, location.run_id
    elif location.kind == "store":
        with _connect_redis(location, named_address) as redis:
            yield LocalStore(redis), location.run_id
    else:
        yield LocalStore(directory.path / STORE), location.run_id


@contextmanager
def connect_owned_run(directory: RunDirectory) -> Iterator[RemoteRun | None]:
    """The run on a coordinator that `directory` trained, if any."""
    from ringspar.runs.ownership import owns_stored_run

    location = directory.read_location()
    if not (location and location.kind == "coordinator" and owns_stored_run(directory, location)):
        yield None
        return
    with _connect_coordinator(location) as client:
        try:
            create_time = client.get_run(location.run_id).create_time
        except NotFoundError:
            create_time = None
        # Another run may have the id by now, or the address may lead to another coordinator.
        is_same = create_time == (directory.read_record(STATUS) or {}).get("create_time", 0)
        yield RemoteRun(client, location.run_id) if is_same else None


def _connect_coordinator(location: StoreLocation, named_address: str | None = None) -> Client:
    """A run directory may be a stranger's, so it alone cannot send the token to another host."""
    is_named = location.address in (named_address, os.environ.get("RINGSPAR_COORDINATOR"))
    if not (is_named or is_loopback(split_address(location.address)[0])):
        raise RingsparError(
            f"the run is stored on a coordinator; set RINGSPAR_COORDINATOR={location.address}"
        )
    return Client(location.address)


def delete_redis_keys(location: StoreLocation) -> None:
    prefix, deadline = get_store_prefix(location.run_id), time.monotonic() + _TIMEOUT_SECONDS
    if not is_run_id(location.run_id):  # it is part of a pattern
        raise RingsparError(f"the run id {location.run_id!r:.80} is invalid")
    with _connect_redis(location) as redis:
        while redis.exists(f"{prefix}:lease"):
            if time.monotonic() > deadline:
                raise RingsparError(f"a coordinator is using the run's keys in {location.address}")
            time.sleep(0.1)
        keys = redis.scan_iter(f"{prefix}:runs/{location.run_id}/*", count=1000)
        redis.delete(f"{prefix}:writer", *keys)


@contextmanager
def _connect_redis(location: StoreLocation, named_url: str | None = None) -> Iterator[Redis]:
    import redis

    named_urls = (url for url in (named_url, os.environ.get("RINGSPAR_STORE")) if url)
    url = next((url for url in named_urls if strip_credentials(url) == location.address), None)
    try:
        if not (url or is_loopback(urlsplit(location.address).hostname or "")):
            raise RingsparError(
                f"the run is stored in Redis; set RINGSPAR_STORE={location.address}"
            )
        client = redis.Redis.from_url(
            url or location.address,
            password=os.environ.get("RINGSPAR_REDIS_PASSWORD"),
            socket_timeout=_TIMEOUT_SECONDS,
            protocol=2,
        )
    except ValueError:
        raise RingsparError(f"the store's URL is invalid: {location.address}") from None
    try:
        with closing(client):
            yield client
    except redis.AuthenticationError:
        raise RingsparError(
            f"the store {location.address} needs its password in RINGSPAR_REDIS_PASSWORD"
        ) from None
    except redis.RedisError as error:  # its message may quote the password
        cause = type(error).__name__
        raise RingsparError(f"cannot use the store {location.address}: {cause}") from None


class LocalStore:
    """It follows the layout in docs/coordinator.md."""

    def __init__(self, backend: Path | Redis) -> None:
        self._backend = backend

    def list_checkpoints(self, run_id: str) -> list[CheckpointStatus]:
        """Newest first."""
        with self._read_index(run_id) as index:
            return [_decode_entry(entry) for entry in reversed(index["entries"])]

    def fetch_checkpoint(
        self, run_id: str, checkpoint_id: int | None = None, *, latest: bool = False
    ) -> tuple[Checkpoint, CheckpointStatus]:
        for _ in range(_READ_ATTEMPTS):
            with self._read_index(run_id) as index:
                entry = _select_entry(index, checkpoint_id, latest=latest)
                if entry is None:
                    suffix = "yet" if checkpoint_id is None else checkpoint_id
                    raise NotFoundError(f"run {run_id} has no checkpoint {suffix}")
                status = _decode_entry(entry)
            data = self._read_value(run_id, f"checkpoint-{status.checkpoint_id:d}.safetensors")
            if hashlib.sha256(data).hexdigest() == status.sha256:
                return Checkpoint.from_bytes(data), status
        raise RingsparError(f"checkpoint {status.checkpoint_id} of {run_id} is damaged or missing")

    @contextmanager
    def _read_index(self, run_id: str) -> Iterator[dict[str, Any]]:
        if not (document := self._read_value(run_id, "run.json")):
            raise NotFoundError(f"the store has no record of run {run_id}")
        try:
            yield json.loads(document)["checkpoints"]
        except ValueError, LookupError, TypeError, AttributeError, RecursionError:
            raise RingsparError(f"the stored record of run {run_id} is corrupt") from None

    def _read_value(self, run_id: str, filename: str) -> bytes:
        """Empty if it is missing."""
        key = f"runs/{run_id}/{filename}"
        if not isinstance(self._backend, Path):
            value = self._backend.get(f"{get_store_prefix(run_id)}:{key}")
            return value if isinstance(value, bytes) else b""
        try:
            return (self._backend / key).read_bytes()
        except FileNotFoundError:
            return b""


def _select_entry(
    index: dict[str, Any], checkpoint_id: int | None, *, latest: bool
) -> dict[str, Any] | None:
    """As the coordinator's CheckpointIndex does."""
    entries = [*index["entries"], *index.get("policy_files", ())]
    by_id: dict[int, dict[str, Any]] = {entry["checkpoint_id"]: entry for entry in entries}
    if checkpoint_id is not None:
        return by_id.get(checkpoint_id)
    newest = None
    for entry in index["entries"]:
        if newest is None or entry["live"] or entry["updates"] > newest["updates"]:
            newest = entry
    return newest if latest else by_id.get(index["best_id"], newest)


def _decode_entry(entry: dict[str, Any]) -> CheckpointStatus:
    """It omits the curriculum."""
    evaluation, score = entry["evidence"] or {}, None
    if evaluation and not evaluation.get("is_stale"):
        values = evaluation["score"]
        # Format 1 ends with one metric's value, where format 2 has the table of all metrics.
        score = ScoreStatus(*values[: 8 if isinstance(values[4], dict) else 4])
    return CheckpointStatus(
        checkpoint_id=int(entry["checkpoint_id"]),
        create_time=float(entry["create_time"]),
        size_bytes=int(entry["size_bytes"]),
        sha256=entry["sha256"],
        updates=int(entry["updates"]),
        env_steps=int(entry["env_steps"]),
        score=score,
        curriculum=(),
        score_is_final=bool(score and evaluation.get("is_final")),
        is_milestone=bool(evaluation),
    )
