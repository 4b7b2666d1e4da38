"""A store in Redis: one string per key, and a lease with a fencing token for the one writer."""

import itertools
import re
import secrets
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.connection import parse_url

from ringspar.core.limits import CHECKPOINT_CHUNK_BYTES
from ringspar.errors import RingsparError
from ringspar_coordinator.errors import LeaseLostError, StoreError, StoreFullError

LEASE_SECONDS = 3.0
_SYNC_TIMEOUT_MS = 3000

# KEYS[1] is the lease, which expires. KEYS[2] is a hash that does not: the last writer's id, its
# fencing token, which grows with each acquisition, and the id of its last operation. A full Redis
# runs a script only if its first write frees memory, which is the purpose of each leading DEL.
_ACQUIRE_SCRIPT = """
if redis.call('EXISTS', KEYS[1]) == 1 then return 0 end
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
redis.call('HSET', KEYS[2], 'id', ARGV[1], 'operation', 0)
return redis.call('HINCRBY', KEYS[2], 'fence', 1)
"""
# Returns the id of the writer's last stored operation, -1 if Redis has no record of the writer, or
# -2 if it has lost the lease. An operation that timed out and arrives after a later one is skipped.
_FENCED_SCRIPT = """
local id, lease_ms, fence, operation, action = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local writer = redis.call('HMGET', KEYS[2], 'id', 'fence', 'operation')
local last = -1
if writer[1] == id then last = tonumber(writer[3])
elseif writer[2] and tonumber(writer[2]) >= tonumber(fence) then return -2 end
if last >= tonumber(operation) then return last end
if action == 'write' then redis.call('SET', KEYS[3], ARGV[6]) else redis.call('DEL', KEYS[3]) end
redis.call('HSET', KEYS[2], 'id', id, 'fence', fence, 'operation', operation)
if action ~= 'release' then redis.call('SET', KEYS[1], id, 'PX', lease_ms) end
return last
"""


class RedisStore:
    def __init__(self, url: str, *, prefix: str, password: str | None = None) -> None:
        options = _parse_connection_options(url, password)
        self._name = f"Redis at {options.get('host', 'localhost')}:{options.get('port', 6379)}"
        self._redis: Any = redis.Redis.from_pool(_create_pool(options))
        self._prefix = f"{prefix}:"
        self._lease_keys = (f"{prefix}:lease", f"{prefix}:writer")
        self._lease = (secrets.token_hex(8), round(LEASE_SECONDS * 1000))
        self._operation_lock = threading.Lock()
        self._operation_ids = itertools.count(1)
        self._acknowledged_id, self._has_lost_writes = 0, False
        with self._translate_errors():
            info = self._redis.info()
            fsync_policy = self._get_fsync_policy()
            self._fencing_token = self._acquire_lease()
        version = tuple(map(int, str(info["redis_version"]).split(".")[:2]))
        self.warnings: list[str] = []
        if not info.get("aof_enabled"):
            self.warnings.append(f"{self._name} has appendonly off, so its restart can lose runs")
        elif fsync_policy == "no":
            self.warnings.append(f"{self._name} has appendfsync no, so a host crash can lose runs")
        # With either setting Redis never calls fsync, so WAITAOF would always fail.
        self._can_wait_for_disk = not self.warnings and version >= (7, 2)
        if info.get("maxmemory_policy", "").startswith("allkeys"):
            self.warnings.append(f"{self._name} may evict checkpoints; use the noeviction policy")

    def write(self, key: str, data: bytes) -> None:
        self._execute_fenced("write", self._prefix + key, data)

    def sync(self) -> None:
        if not self._can_wait_for_disk:
            return
        with self._translate_errors(), self._redis.pipeline(transaction=False) as pipeline:
            # WAITAOF covers the log up to this connection's last write, so it needs one.
            pipeline.hincrby(self._lease_keys[1], "syncs", 1)
            pipeline.execute_command("WAITAOF", 1, 0, _SYNC_TIMEOUT_MS)
            _, (is_synced, _) = pipeline.execute()
        if not is_synced:
            raise StoreError(
                f"the store, {self._name}, did not fsync within {_SYNC_TIMEOUT_MS} ms: its disk"
                " is slow, or appendfsync is no"
            )

    def read(self, key: str) -> Iterator[bytes]:
        for start in itertools.count(0, CHECKPOINT_CHUNK_BYTES):
            with self._translate_errors():
                end = start + CHECKPOINT_CHUNK_BYTES - 1
                chunk = self._redis.getrange(self._prefix + key, start, end)
            if chunk:
                yield chunk
            if len(chunk) < CHECKPOINT_CHUNK_BYTES:
                return

    def delete(self, key: str) -> None:
        self._execute_fenced("delete", self._prefix + key)

    def list_keys(self) -> list[str]:
        pattern = re.sub(r"[*?\[\]\\]", r"\\\g<0>", self._prefix) + "runs/*"
        with self._translate_errors():
            keys = set(self._redis.scan_iter(pattern, count=1000))
        return [key.decode().removeprefix(self._prefix) for key in keys]

    def renew_lease(self) -> bool:
        self._execute_fenced("renew", self._lease_keys[0])
        with self._operation_lock:
            has_lost_writes, self._has_lost_writes = self._has_lost_writes, False
        return has_lost_writes

    def close(self) -> None:
        with suppress(StoreError):  # the lease then expires
            self._execute_fenced("release", self._lease_keys[0])
        self._redis.close()

    def _get_fsync_policy(self) -> str | None:
        with suppress(redis.ResponseError):  # managed servers disable CONFIG
            policy: str | None = self._redis.config_get("appendfsync").get("appendfsync")
            return policy
        return None

    def _acquire_lease(self) -> int:
        """Wait for a dead writer's lease to expire, and return the new fencing token."""
        deadline = time.monotonic() + LEASE_SECONDS + 1
        while time.monotonic() < deadline:
            if token := self._redis.eval(_ACQUIRE_SCRIPT, 2, *self._lease_keys, *self._lease):
                return int(token)
            time.sleep(0.05)
        raise StoreError(f"the store, {self._name}, is in use by another coordinator")

    def _execute_fenced(self, action: str, key: str, data: bytes = b"") -> None:
        with self._operation_lock, self._translate_errors():
            operation_id = next(self._operation_ids)
            arguments = (*self._lease, self._fencing_token, operation_id, action, data)
            last_id = self._redis.eval(_FENCED_SCRIPT, 3, *self._lease_keys, key, *arguments)
            if last_id == -2:
                raise LeaseLostError(f"the store, {self._name}, is leased to another coordinator")
            self._has_lost_writes |= last_id < self._acknowledged_id
            self._acknowledged_id = operation_id

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except redis.AuthenticationError as error:
            raise StoreError(f"the store, {self._name}, rejected the password") from error
        except (redis.ConnectionError, redis.TimeoutError) as error:
            cause = _describe_connection_error(error)
            raise StoreError(f"the store, {self._name}, {cause}") from error
        except redis.OutOfMemoryError as error:
            raise StoreFullError(f"the store, {self._name}, is full (maxmemory)") from error
        except redis.RedisError as error:
            # After a failover, pooled connections still point to the former primary.
            self._redis.connection_pool.disconnect(inuse_connections=False)
            # An unknown command's error quotes its arguments, a password among them.
            cause = str(error).partition(", with args")[0][:200]
            raise StoreError(f"the store, {self._name}, failed: {cause}") from error


def _describe_connection_error(error: redis.RedisError) -> str:
    match error.__context__:
        case ssl.SSLCertVerificationError(verify_message=reason):
            return (
                f"failed TLS certificate verification: {reason.rstrip('.')}; for a private"
                " certificate authority, add ?ssl_ca_certs=FILE to the URL"
            )
        case ssl.SSLError(reason=reason):
            return f"failed the TLS handshake: {reason}"
        case FileNotFoundError():
            return "has a URL that names a certificate or key file which does not exist"
    return "cannot be reached"


def _create_pool(options: dict[str, Any]) -> redis.ConnectionPool:
    pool = redis.ConnectionPool(**options)
    try:
        pool.connection_class(**pool.connection_kwargs)  # checks the options without connecting
    except (TypeError, redis.RedisError) as error:
        option = re.search(r"argument '(ssl\w*)'", str(error))
        if option and "connection_class" not in options:
            cause = f"{option[1]} is not an option of redis://; for TLS, use rediss://"
        else:  # the option is not quoted, since it may be part of an unencoded password
            cause = "it has a query parameter that redis-py does not accept"
        raise RingsparError(f"the Redis URL is invalid: {cause}") from None
    return pool


def _parse_connection_options(url: str, password: str | None) -> dict[str, Any]:
    # No part of a URL that does not parse is quoted, since any of it may be the password.
    malformed_error = RingsparError(
        "the Redis URL is malformed; expected redis://[:PASSWORD@]HOST[:PORT][/DB], "
        "with the password percent-encoded"
    )
    try:
        options: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
    except ValueError:
        raise malformed_error from None
    if url.count("@") != urlsplit(url).netloc.count("@"):
        raise malformed_error
    defaults = {"socket_connect_timeout": 2, "socket_timeout": 4, "protocol": 2}
    return defaults | options | ({"password": password} if password else {})
