"""A real coordinator whose process, store or uploads fail."""

import pickle
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import grpc
import psutil
import pytest

from ringspar.errors import RingsparError
from ringspar.rpc.checkpoints import download_checkpoint
from ringspar.v1 import coordinator_pb2, coordinator_pb2_grpc
from tests.support.coordinator import TIMEOUT_SECONDS, FakeWorker, make_checkpoint_bytes
from tests.support.simulated import make_episodes
from tests.support.waiting import wait_until


@pytest.fixture(params=["directory", "redis"])
def store(request, tmp_path):
    if request.param == "directory":
        return tmp_path / "store"
    return request.getfixturevalue("redis_server").url


def start_run(coordinator, **settings):
    client = coordinator.start().create_client()
    client.create_run("Pendulum-v1", settings, run_id="run")
    return client, FakeWorker(coordinator).join_attempt()


def get_latest_updates(client):
    return client.checkpoint("run", latest=True).updates


def get_rpc_error(call):
    with pytest.raises(grpc.RpcError) as raised:
        call()
    return raised.value.code().name, raised.value.details()


def test_50_mb_checkpoint_round_trip_uses_under_200_mib(make_coordinator, store):
    hidden, coordinator = (1450, 1450), make_coordinator(store, use_preload=False)
    files = [make_checkpoint_bytes(updates, hidden) for updates in (1, 2)]
    _, worker = start_run(coordinator, agent={"hidden": hidden})
    assert len(files[0]) > 50e6
    for data in files:
        worker.put_checkpoint(data)
    request = coordinator_pb2.GetCheckpointRequest(run_id="run", latest=True)
    is_identical = (
        download_checkpoint(coordinator_pb2_grpc.CoordinatorStub(worker.channel), request)[0]
        == files[-1]
    )
    assert is_identical
    status = Path(f"/proc/{coordinator.process.pid}/status").read_text()
    peak_kib = int(status.split("VmHWM:")[1].split()[0])
    assert peak_kib < 200 * 1024


def test_kill_during_an_upload_loses_nothing_acknowledged(make_coordinator, store):
    coordinator = make_coordinator(store)
    client, worker = start_run(coordinator)
    client.create_run("solo", run_id="queued")
    statuses = client.watch_run("run")
    next(statuses)
    worker.report_results(1, make_episodes([1]), env_steps=10)
    worker.put_checkpoint(make_checkpoint_bytes(1))
    first_batch = worker.fetch_initial_conditions(64)

    def kill_during_upload():
        first, second, *rest = worker.make_upload_requests(make_checkpoint_bytes(2), size=2**14)
        yield from (first, second)
        coordinator.kill()
        yield from rest

    assert (
        get_rpc_error(lambda: worker.stub.PutCheckpoint(kill_during_upload()))[0] == "UNAVAILABLE"
    )
    coordinator.start()
    assignment = worker.report_results(1, make_episodes([1]), env_steps=10)
    assert assignment.attempt_id == worker.caller.attempt_id and not assignment.HasField("config")
    assert not set(first_batch.seeds) & set(worker.fetch_initial_conditions(64).seeds)
    client = coordinator.create_client()
    assert get_latest_updates(client) == 1
    assert client.get_run("queued").state == "queued"
    client.stop_run("run")
    worker.report_results(2, env_steps=15, final_digest="d")
    *_, run = statuses
    assert (run.end_reason, run.env_steps, run.episodes) == ("stopped", 15, 1)


def test_only_a_complete_and_matching_checkpoint_is_stored(make_coordinator, tmp_path):
    client, worker = start_run(make_coordinator())
    valid = make_checkpoint_bytes(2)
    worker.put_checkpoint(make_checkpoint_bytes(1))

    class PicklePayload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    invalid_uploads = [
        (pickle.dumps(PicklePayload()), {}, "not a ringspar checkpoint"),
        (valid[:-9], {}, "truncated"),
        (valid[:-9], {"size_bytes": len(valid)}, "ended after"),
        (valid, {"size_bytes": 9}, "longer than"),
        (valid, {"size_bytes": 2**26 + 1}, "size_bytes must be from 1 to"),
        (valid, {"sha256": "0" * 64}, "SHA-256"),
        (make_checkpoint_bytes(2, hidden=(8,)), {}, "hidden must be (64, 64), got (8,)"),
    ]
    for data, header, message in invalid_uploads:
        code, details = get_rpc_error(
            lambda data=data, header=header: worker.put_checkpoint(data, **header)
        )
        assert code == "INVALID_ARGUMENT" and message in details
    assert not (tmp_path / "unpickled").exists()

    # A stalled upload blocks no other, and is discarded when it is cancelled.
    stalled, resume = threading.Event(), threading.Event()

    def stall_upload():
        yield next(worker.make_upload_requests(valid, size=2**14))
        stalled.set()
        resume.wait(TIMEOUT_SECONDS)

    upload = worker.stub.PutCheckpoint.future(stall_upload())
    assert stalled.wait(TIMEOUT_SECONDS)
    worker.put_checkpoint(make_checkpoint_bytes(3))
    upload.cancel()
    resume.set()
    assert [entry.updates for entry in client.list_checkpoints("run")] == [3, 1]


def test_corrupt_files_are_skipped_and_pruned_files_deleted(make_coordinator, tmp_path):
    coordinator, runs = make_coordinator(), tmp_path / "store/runs"
    client, worker = start_run(coordinator, checkpoint={"keep": 2})
    client.create_run("solo", run_id="damaged")
    for updates in (1, 2, 3):
        worker.put_checkpoint(make_checkpoint_bytes(updates))
    assert coordinator.stop() == 0
    older, newest = sorted(runs.glob("run/checkpoint-*"))
    newest.write_bytes(newest.read_bytes()[:-100])
    (runs / "damaged/run.json").write_text('{"format": 2}')

    client = coordinator.start().create_client()
    assert get_latest_updates(client) == 2
    assert client.get_run("run").warnings == ("checkpoint 3 is damaged and was dropped",)
    with pytest.raises(RingsparError, match="cannot be loaded, and is untouched: run_id"):
        client.create_run("solo", run_id="damaged")
    assert (runs / "damaged/run.json").read_text() == '{"format": 2}'
    assert [run.run_id for run in client.list_runs()] == ["run"]
    older.unlink()
    with pytest.raises(RingsparError, match="every checkpoint of run run is damaged or gone"):
        get_latest_updates(client)


PLUGIN_SOURCE = """
from ringspar.scenarios.gymnasium_scenario import GymnasiumScenario

class Plugin(GymnasiumScenario):
    @classmethod
    def get_defaults(cls, name):
        return {defaults}
"""


def install_plugin(site, defaults="{}"):
    (metadata := site / "plugin-1.dist-info").mkdir(parents=True, exist_ok=True)
    (metadata / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[ringspar.scenarios]\nplugin = plugin:Plugin\n")
    (site / "plugin.py").write_text(PLUGIN_SOURCE.format(defaults=defaults))


@pytest.mark.parametrize(
    ("defaults", "cause"),
    [
        (None, "unknown scenario 'plugin'"),
        ("{'absent': 1}", "unknown setting 'absent'"),
        ("{}['absent']", "in get_defaults of plugin: KeyError: 'absent'"),
    ],
    ids=["uninstalled", "invalid_settings", "exception"],
)
def test_run_of_unusable_plugin_is_untouched(make_coordinator, tmp_path, defaults, cause):
    site, run_directory = tmp_path / "site", tmp_path / "store/runs/run"
    coordinator = make_coordinator(PYTHONPATH=str(site), PYTHONDONTWRITEBYTECODE="1")
    _, worker = start_run(coordinator)
    worker.put_checkpoint(make_checkpoint_bytes(7))
    assert coordinator.stop() == 0
    record_path = run_directory / "run.json"
    record_path.write_text(record_path.read_text().replace("Pendulum-v1", "plugin"))
    contents = {path: path.read_bytes() for path in run_directory.iterdir()}

    if defaults:
        install_plugin(site, defaults)
    client = coordinator.start().create_client()
    with pytest.raises(RingsparError, match=f"run run cannot be loaded.*{cause}"):
        client.get_run("run")
    with pytest.raises(RingsparError, match=cause):
        client.create_run("Pendulum-v1", run_id="run")
    assert client.list_runs() == [] and coordinator.stop() == 0
    assert cause in coordinator.read_log()
    assert {path: path.read_bytes() for path in run_directory.iterdir()} == contents

    install_plugin(site)
    client = coordinator.start().create_client()
    assert client.get_run("run").state == "running" and get_latest_updates(client) == 7


def test_invalid_replay_upload_keeps_the_stored_sample(make_coordinator):
    _, worker = start_run(make_coordinator())

    def put_replay(data, **fields):
        worker.stub.PutReplay(worker.make_upload_requests(data, **fields), timeout=TIMEOUT_SECONDS)

    put_replay(b"sample")
    for fields in ({"size_bytes": 2**40}, {"size_bytes": 2}, {"sha256": "0" * 64}):
        assert get_rpc_error(partial(put_replay, b"other", **fields))[0] == "INVALID_ARGUMENT"
    chunks = worker.stub.GetReplay(worker.caller, timeout=TIMEOUT_SECONDS)
    assert [chunk.data for chunk in chunks] == [b"sample"]


def test_full_store_is_reported_and_keeps_earlier_checkpoints(make_coordinator, store, request):
    coordinator = make_coordinator(store)
    client, worker = start_run(coordinator, checkpoint={"keep": 2})
    for updates in (1, 2):
        worker.put_checkpoint(make_checkpoint_bytes(updates))

    def limit_store(size):
        if isinstance(store, Path):  # the kernel then fails a write half way, as on a full disk
            limits = size or resource.RLIM_INFINITY, resource.RLIM_INFINITY
            psutil.Process(coordinator.process.pid).rlimit(resource.RLIMIT_FSIZE, limits)
        else:
            request.getfixturevalue("redis_server").client.config_set("maxmemory", size)

    limit_store(50_000)
    code, details = get_rpc_error(lambda: worker.put_checkpoint(make_checkpoint_bytes(3)))
    assert code == "RESOURCE_EXHAUSTED" and "is full" in details
    assert details in client.get_run("run").warnings and details in coordinator.read_log()
    assert coordinator.get_metric("ringspar_store_errors_total") >= 1
    assert worker.report_results(1, env_steps=5).run_id == "run"
    limit_store(0)
    wait_until(lambda: coordinator.get_metric("ringspar_store_up"), "the store to be up")
    assert coordinator.stop() == 0
    client = coordinator.start().create_client()
    assert [client.checkpoint("run", number).updates for number in (1, 2)] == [1, 2]
    assert client.get_run("run").env_steps == 5


@pytest.mark.parametrize("is_data_lost", [False, True])
def test_training_continues_without_data_loss_during_a_redis_outage(
    make_coordinator, redis_server, is_data_lost
):
    coordinator = make_coordinator(redis_server.url)
    client, worker = start_run(coordinator)
    client.create_run("solo", run_id="queued")
    worker.put_checkpoint(make_checkpoint_bytes(1))
    redis_server.kill()
    wait_until(lambda: not coordinator.get_metric("ringspar_store_up"), "the store to be down")
    worker.report_results(1, env_steps=50)
    assert len(worker.fetch_initial_conditions(8)) == 8 and get_latest_updates(client) == 1
    assert (
        get_rpc_error(lambda: worker.put_checkpoint(make_checkpoint_bytes(2)))[0] == "UNAVAILABLE"
    )
    with pytest.raises(RingsparError, match=r"^the store.*cannot be reached"):
        client.create_run("solo", run_id="rejected")
    if is_data_lost:
        redis_server.delete_data()
    redis_server.start()
    wait_until(lambda: coordinator.get_metric("ringspar_store_up"), "the store to be up")
    assert redis_server.password not in repr(client.get_run("run")) + coordinator.read_log()
    assert coordinator.stop() == 0

    client = coordinator.start().create_client()
    runs = [(run.run_id, run.state, run.env_steps) for run in client.list_runs()]
    assert runs == [("queued", "queued", 0), ("run", "running", 50)]
    assert get_latest_updates(client) == 1


def test_heartbeats_are_answered_while_calls_block_on_a_suspended_redis(
    make_coordinator, redis_server
):
    client, worker = start_run(make_coordinator(redis_server.url))
    redis_server.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(20) as executor:
        blocked_calls = [executor.submit(client.create_run, "solo") for _ in range(20)]
        for sequence in range(1, 50):
            assert worker.report_results(sequence, env_steps=sequence).run_id == "run"
        assert not any(call.done() and not call.exception() for call in blocked_calls)
        redis_server.process.send_signal(signal.SIGCONT)
    assert client.get_run("run").env_steps == 49


def test_second_coordinator_is_rejected_and_lease_loss_stops_the_first(
    make_coordinator, redis_server
):
    first = make_coordinator(redis_server.url)
    start_run(first)
    assert "in use by another coordinator" in make_coordinator(redis_server.url).get_startup_error()
    first.process.send_signal(signal.SIGSTOP)
    successor = make_coordinator(redis_server.url).start()
    successor.create_client().create_run("Pendulum-v1", {"budget": {"max_steps": 77}}, run_id="run")
    assert successor.stop() == 0
    first.process.send_signal(signal.SIGCONT)
    assert first.process.wait(TIMEOUT_SECONDS) == 1
    assert "is leased to another coordinator" in first.read_log().splitlines()[-1]
    assert b'"max_steps":77' in redis_server.client.get("ringspar:runs/run/run.json")
