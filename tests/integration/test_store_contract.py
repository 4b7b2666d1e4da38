"""The contract of every store, then the behaviour specific to each implementation."""

import os
import stat

import pytest

from ringspar.errors import RingsparError
from ringspar_coordinator.errors import LeaseLostError, StoreError, StoreFullError
from ringspar_coordinator.storage import directory_store, redis_store
from ringspar_coordinator.storage.store import open_store
from tests.support.certificates import make_certificate
from tests.support.redis_server import find_free_port
from tests.support.waiting import wait_until

KEY = "runs/a/run.json"


def read_value(store, key=KEY):
    return b"".join(store.read(key))


@pytest.fixture(params=["directory", "redis"])
def location(request, tmp_path):
    if request.param == "directory":
        return str(tmp_path / "store")
    return request.getfixturevalue("redis_server").url


@pytest.mark.parametrize("size", [1, 2**20, 2**21 + 5])
def test_values_round_trip_across_writers(location, size):
    store, data = open_store(location, prefix="p"), os.urandom(size)
    store.write(KEY, b"a longer, earlier value")
    store.write(KEY, data)
    store.sync()
    assert not store.renew_lease()
    store.close()
    reopened = open_store(location, prefix="p")
    assert read_value(reopened) == data
    assert max(map(len, reopened.read(KEY))) <= 2**20


def test_keys_are_listed_and_deleted(location):
    store = open_store(location, prefix="p")
    assert (store.list_keys(), read_value(store)) == ([], b"")
    for key in (KEY, "runs/b/run.json"):
        store.write(key, b"x")
    store.delete(KEY)
    store.delete(KEY)
    assert (store.list_keys(), read_value(store)) == (["runs/b/run.json"], b"")


def test_second_writer_is_rejected(location, monkeypatch):
    first = open_store(location, prefix="p")
    monkeypatch.setattr(directory_store, "_LOCK_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(redis_store, "LEASE_SECONDS", -0.9)  # the second times out after 0.1 s
    first.renew_lease()
    with pytest.raises(StoreError, match="in use by another coordinator"):
        open_store(location, prefix="p")
    first.write(KEY, b"still mine")
    assert read_value(first) == b"still mine"


def test_directory_store_is_private_and_removes_partial_files(tmp_path):
    root = tmp_path / "store"
    store = open_store(str(root), prefix="p")
    store.write(KEY, b"x")
    assert {stat.S_IMODE(path.stat().st_mode) for path in [root, *root.rglob("*")]} == {
        0o600,
        0o700,
    }
    store.close()
    leftover = root / "runs/a/tmp1.partial"
    leftover.write_bytes(b"half")
    assert open_store(str(root), prefix="p").list_keys() == [KEY]
    assert not leftover.exists()


def test_redis_prefixes_are_isolated(redis_server):
    stores = [open_store(redis_server.url, prefix=prefix) for prefix in ("p*", "p", "p:q")]
    for index, store in enumerate(stores):
        store.write(f"runs/{index}/run.json", b"x")
    assert [store.list_keys() for store in stores] == [
        [f"runs/{index}/run.json"] for index in range(3)
    ]


def test_writer_that_lost_its_lease_stays_fenced_after_its_successor_closes(redis_server):
    stale_writer = open_store(redis_server.url, prefix="p")
    redis_server.client.pexpire("p:lease", 1)
    successor = open_store(redis_server.url, prefix="p")
    successor.write(KEY, b"newer")
    successor.close()
    for operation in (
        stale_writer.renew_lease,
        lambda: stale_writer.write(KEY, b"stale"),
        lambda: stale_writer.delete(KEY),
    ):
        with pytest.raises(LeaseLostError):
            operation()
    assert read_value(stale_writer) == b"newer"


def test_renew_lease_detects_lost_writes(redis_server):
    store, client = open_store(redis_server.url, prefix="p"), redis_server.client
    store.write(KEY, b"x")
    earlier = client.dump("p:writer")
    store.write(KEY, b"y")
    client.restore("p:writer", 0, earlier, replace=True)
    store.write("runs/b/run.json", b"a later write does not hide the loss")
    assert [store.renew_lease(), store.renew_lease()] == [True, False]
    client.flushall()
    assert [store.renew_lease(), store.renew_lease()] == [True, False]


def test_redis_values_survive_a_kill(redis_server):
    store = open_store(redis_server.url, prefix="p")
    store.write(KEY, b"x")
    store.sync()
    wait_until(lambda: not redis_server.client.info()["aof_buffer_length"], "the log's write")
    redis_server.kill()
    with pytest.raises(StoreError, match="cannot be reached"):
        store.renew_lease()
    redis_server.start()
    assert (read_value(store), store.renew_lease()) == (b"x", False)


def test_full_redis_rejects_writes_but_allows_open_read_and_delete(redis_server):
    store = open_store(redis_server.url, prefix="p")
    store.write(KEY, b"x")
    store.close()
    redis_server.client.config_set("maxmemory", 1)
    store = open_store(redis_server.url, prefix="p")
    with pytest.raises(StoreFullError):
        store.write(KEY, b"y")
    assert (read_value(store), store.renew_lease()) == (b"x", False)
    store.delete(KEY)
    assert store.list_keys() == []


def test_unsafe_redis_settings_are_warnings(redis_server):
    assert open_store(redis_server.url, prefix="safe").warnings == []
    redis_server.client.config_set("appendonly", "no")
    redis_server.client.config_set("maxmemory-policy", "allkeys-lru")
    aof_warning, eviction_warning = open_store(redis_server.url, prefix="risky").warnings
    assert "appendonly off" in aof_warning and "evict" in eviction_warning


@pytest.mark.parametrize(
    "url",
    [
        "redis://:secret/x@127.0.0.1",
        "redis://:1/secret@127.0.0.1",
        "redis://a:secret",
        "x://:secret@b",
    ],
)
def test_malformed_url_is_not_quoted(url):
    with pytest.raises(RingsparError, match="URL") as raised:
        open_store(url, prefix="p")
    assert "secret" not in str(raised.value)


def test_appendfsync_no_is_a_warning_and_sync_succeeds(redis_server):
    redis_server.client.config_set("appendfsync", "no")
    store = open_store(redis_server.url, prefix="p")
    store.write(KEY, b"x")
    store.sync()
    [warning] = store.warnings
    assert "appendfsync no" in warning


def test_store_opens_where_the_config_command_is_disabled(redis_server):
    redis_server.client.execute_command("ACL", "SETUSER", "default", "-config")
    assert open_store(redis_server.url, prefix="p").warnings == []


def test_private_certificate_authority(redis_server, tmp_path):
    certificate, key = make_certificate(tmp_path)
    port = find_free_port()
    redis_server.kill()
    tls = {"port": port, "cert-file": certificate, "key-file": key, "auth-clients": "no"}
    redis_server.start(**{f"tls-{name}": value for name, value in tls.items()})
    url = f"rediss://:{redis_server.password}@127.0.0.1:{port}"
    with pytest.raises(StoreError, match=r"certificate verification: self.signed.*ssl_ca_certs"):
        open_store(url, prefix="p")
    with pytest.raises(StoreError, match="does not exist"):
        open_store(f"{url}?ssl_ca_certs={tmp_path}/missing.crt", prefix="p")
    store = open_store(f"{url}?ssl_ca_certs={certificate}", prefix="p")
    store.write(KEY, b"x")
    assert read_value(store) == b"x"


@pytest.mark.parametrize(
    ("query", "message"),
    [("ssl=true", "use rediss://"), ("ssl_ca_certs=a", "use rediss://"), ("secret=1", "query")],
)
def test_unknown_url_parameter_is_rejected(redis_server, query, message):
    with pytest.raises(RingsparError, match=message) as raised:
        open_store(f"{redis_server.url}?{query}", prefix="p")
    assert "secret" not in str(raised.value)
