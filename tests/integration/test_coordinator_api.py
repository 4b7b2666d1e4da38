"""One real coordinator, called by the client, by fake workers and by grpcurl."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc

from ringspar.errors import RingsparError
from ringspar.rpc.channel import open_channel
from ringspar.v1 import coordinator_pb2, coordinator_pb2_grpc, worker_pb2
from tests.support.coordinator import (
    TIMEOUT_SECONDS,
    TOKEN,
    WORKER_TOKEN,
    CoordinatorProcess,
    FakeWorker,
    make_checkpoint_bytes,
)
from tests.support.simulated import make_episodes, make_game_episodes
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def coordinator(tmp_path_factory):
    directory = tmp_path_factory.mktemp("coordinator")
    process = CoordinatorProcess(directory / "store", directory / "log").start()
    yield process
    assert process.stop() == 0
    assert "Traceback" not in process.read_log()


@pytest.fixture
def client(coordinator):
    with coordinator.create_client() as client:
        yield client
        successor = FakeWorker(coordinator)
        successor.join()  # it has the same worker_id, so it replaces the test's worker
        successor.stub.Leave(worker_pb2.LeaveRequest(caller=successor.caller))
        for run in client.list_runs():
            client.stop_run(run.run_id)
        # A run that is still finishing would get the next test's worker.
        wait_until(lambda: all(run.ended for run in client.list_runs()), "the end of every run")


def get_status_code(call):
    try:
        call()
    except grpc.RpcError as error:
        return error.code()
    return StatusCode.OK


def test_run_lifecycle_from_creation_to_policy(coordinator, client):
    run_id = client.create_run("solo", {"seed": 3}).run_id
    statuses = client.watch_run(run_id)
    assert next(statuses).config["seed"] == 3
    worker = FakeWorker(coordinator).join_attempt()
    batch = worker.fetch_initial_conditions(32)
    worker.report_results(1, make_episodes(success=[1] * 32, regions=batch.regions), env_steps=320)
    assert [status.id for status in client.get_run(run_id).workers] == ["w0"]
    assert worker.report_evaluation(1, make_game_episodes(128)).keep
    assert coordinator.get_metric("ringspar_replica_success_rate", run=run_id, worker="w0") == 1
    agent = client.get_run(run_id).config["agent"]
    hidden, atoms = tuple(agent["hidden"]), agent["atoms"]
    worker.put_checkpoint(make_checkpoint_bytes(700, hidden, atoms), snapshot_id=1)
    worker.play_shards(make_game_episodes)
    worker.put_checkpoint(
        make_checkpoint_bytes(900, hidden, atoms),
        checkpoint_request=worker.send_heartbeat().checkpoint_request,
    )
    worker.report_results(2, env_steps=400, final_digest="digest")

    *_, run = statuses
    assert (run.state, run.end_reason, run.replica_digests) == ("finished", "target", ("digest",))
    assert (run.env_steps, run.episodes, run.best.score.episodes) == (400, 32, 20)
    assert run.best.score_is_final and run.best.score.success_interval[0] == pytest.approx(
        0.84, abs=0.01
    )
    assert sum(region.episodes for region in run.curriculum) == 32
    [point] = client.curve(run_id)
    assert (point.env_steps, point.score.success_rate) == (320, 1)
    assert [entry.updates for entry in client.list_checkpoints(run_id)] == [900, 700]
    assert client.checkpoint(run_id).updates == 700
    assert (
        client.checkpoint(run_id, latest=True).updates
        == client.checkpoint(run_id, 2).updates
        == 900
    )
    assert client.policy(run_id).hidden == hidden
    assert coordinator.get_metric("ringspar_converged", run=run_id) == 1
    assert 'worker="w0"' not in coordinator.scrape_metrics()


def test_create_run_is_idempotent_by_request_id(client):
    first, retried = (client.create_run("solo", request_id="once").run_id for _ in range(2))
    assert first == retried != client.create_run("solo").run_id


def test_runs_are_paginated_and_only_the_last_eight_keep_their_metrics(coordinator, client):
    run_ids = [f"many-{number}" for number in range(40)]
    for run_id in run_ids:
        client.create_run("Pendulum-v1", run_id=run_id)
        client.stop_run(run_id)
    assert [run.run_id for run in client.list_runs()][:40] == run_ids[::-1]
    labels = set(re.findall(r'run="(.*?)"', coordinator.scrape_metrics()))
    assert labels == {f"many-{index}" for index in range(32, 40)}
    assert client.count_workers() == 0
    assert client.create_run("Pendulum-v1", run_id="many-0").state == "running"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda client: client.get_run("spelt-rigth"), "did you mean spelt-right"),
        (lambda client: client.policy("spelt-right"), "has no checkpoint yet"),
        (lambda client: client.create_run("pair", run_id="spelt-right"), "other settings"),
        (lambda client: client.create_run("sol"), "did you mean solo"),
        (lambda client: client.create_run("solo", run_id="../x"), "lower-case"),
        (lambda client: client.create_run("solo", {"seed": float("nan")}), "finite"),
        (lambda client: client.create_run("solo", {"agent": {"hidden": [2048] * 8}}), "parameters"),
        (
            lambda client: client.create_run("A-v0", {"env": {"kwargs": {"x": "x" * 2**20}}}),
            "65,536",
        ),
    ],
)
def test_invalid_request_error_message(client, call, message):
    client.create_run("solo", run_id="spelt-right")
    with pytest.raises(RingsparError, match=message):
        call(client)


def test_each_token_is_limited_to_its_scope(coordinator, client):
    run_id = client.create_run("Pendulum-v1").run_id
    FakeWorker(coordinator).join_attempt().put_checkpoint(make_checkpoint_bytes(1))

    def get_status_codes(token):
        channel = open_channel(coordinator.address, token=token)
        stub, health = (
            coordinator_pb2_grpc.CoordinatorStub(channel),
            health_pb2_grpc.HealthStub(channel),
        )
        calls = (
            lambda: stub.GetRun(coordinator_pb2.GetRunRequest(run_id=run_id)),
            lambda: list(stub.GetCheckpoint(coordinator_pb2.GetCheckpointRequest(run_id=run_id))),
            lambda: health.Check(health_pb2.HealthCheckRequest()),
            FakeWorker(coordinator, token=token).join,
            lambda: channel.unary_unary("/made.Up/Method")(b""),
        )
        return [get_status_code(call) for call in calls]

    denied, unknown = StatusCode.PERMISSION_DENIED, StatusCode.UNIMPLEMENTED
    assert get_status_codes(TOKEN) == [StatusCode.OK, StatusCode.OK, StatusCode.OK, denied, unknown]
    assert get_status_codes(WORKER_TOKEN) == [
        denied,
        StatusCode.OK,
        StatusCode.OK,
        StatusCode.OK,
        unknown,
    ]
    assert get_status_codes(TOKEN[:-1]) == [StatusCode.UNAUTHENTICATED] * 5
    with grpc.insecure_channel(
        coordinator.address, [("grpc.enable_http_proxy", 0)]
    ) as plain_channel:
        check = health_pb2_grpc.HealthStub(plain_channel).Check
        assert (
            get_status_code(lambda: check(health_pb2.HealthCheckRequest()))
            == StatusCode.UNAUTHENTICATED
        )
    with pytest.raises(RingsparError, match="refused the token"):
        coordinator.create_client("wrong").list_runs()
    metric_name = "ringspar_grpc_requests_total"
    assert coordinator.get_metric(metric_name, method="Join", code="UNAUTHENTICATED") == 1
    assert coordinator.get_metric(metric_name, method="unknown", code="UNIMPLEMENTED") >= 2
    assert "test-token" not in coordinator.scrape_metrics() + coordinator.read_log()


def test_invalid_worker_calls_are_rejected_and_the_run_continues(coordinator, client):
    run_id = client.create_run("Pendulum-v1").run_id
    worker = FakeWorker(coordinator).join_attempt()
    invalid_calls = (
        lambda: worker.report_results(1, make_episodes([float("inf")])),
        lambda: worker.report_results(1, env_steps=-1),
        lambda: worker.report_evaluation(1, make_episodes([])),
        lambda: worker.fetch_initial_conditions(4097),
        FakeWorker(coordinator, "two\nlines").join,
    )
    assert {get_status_code(call) for call in invalid_calls} == {StatusCode.INVALID_ARGUMENT}
    assert (
        get_status_code(lambda: worker.report_results(1, final_digest="x" * 2**23))
        == StatusCode.RESOURCE_EXHAUSTED
    )
    assert get_status_code(FakeWorker(coordinator).send_heartbeat) == StatusCode.NOT_FOUND
    heartbeat = worker_pb2.HeartbeatRequest(caller=worker.caller, scenario_spec="{}")
    assert get_status_code(lambda: worker.stub.Heartbeat(heartbeat)) == StatusCode.INVALID_ARGUMENT
    worker.report_results(1, env_steps=5)
    fault = worker_pb2.ReportFaultRequest(caller=worker.caller, message="a\x1b[2J\nb", fatal=True)
    worker.stub.ReportFault(fault)
    *_, run = client.watch_run(run_id)
    assert (run.env_steps, run.state, run.error) == (5, "failed", "worker w0: a [2J b")
    assert (
        get_status_code(lambda: worker.fetch_initial_conditions(1))
        == StatusCode.FAILED_PRECONDITION
    )


def test_256_workers_are_served_while_watchers_fill_every_stream_thread(coordinator, client):
    run_id = client.create_run("Pendulum-v1").run_id
    stub = coordinator_pb2_grpc.CoordinatorStub(open_channel(coordinator.address, token=TOKEN))
    watchers = [stub.WatchRun(coordinator_pb2.WatchRunRequest(run_id=run_id)) for _ in range(80)]
    next(watchers[0])
    workers = [FakeWorker(coordinator, f"light-{number}") for number in range(256)]

    def join_attempt(worker):
        worker.caller.attempt_id = worker.join().attempt_id
        return worker.join()

    with ThreadPoolExecutor(8) as executor:
        assert all(reply.run_id == run_id for reply in executor.map(join_attempt, workers))
        for watcher in watchers:
            watcher.cancel()

        def is_one_ring():
            return {reply.ring_size for reply in executor.map(join_attempt, workers)} == {256}

        wait_until(is_one_ring, "a ring of 256")
    for worker in workers:
        worker.stub.Leave(worker_pb2.LeaveRequest(caller=worker.caller))
    assert coordinator.get_metric("ringspar_ring_size", run=run_id) == 0


@pytest.mark.usefixtures("client")
def test_grpcurl_works_as_the_manual_shows(coordinator):
    manual = (Path(__file__).parents[2] / "docs/grpc.md").read_text()
    script = "\n".join(re.findall(r"```bash\n(.*?)```", manual, re.DOTALL))
    variables = os.environ | {"RINGSPAR_TOKEN": TOKEN}
    result = subprocess.run(
        ["bash", "-ec", script.replace("127.0.0.1:50051", coordinator.address)],
        env=variables,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert result.returncode == 0, result.stderr
    for text in ("ringspar.v1.Membership", "rpc WatchRun", "SERVING", '"RUNNING"', '"STOPPED"'):
        assert text in result.stdout


@pytest.mark.parametrize(
    ("module", "forbidden"),
    [("ringspar.client", "numpy pydantic"), ("ringspar_coordinator.main", "torch numba gymnasium")],
)
def test_heavy_libraries_are_not_imported(module, forbidden):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert module in loaded and not set(forbidden.split()) & set(loaded)
