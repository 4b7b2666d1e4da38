"""A worker's HeartbeatClient and CoordinatorClient, against a real coordinator."""

import socket
import time
from contextlib import closing
from copy import copy
from types import SimpleNamespace

import pytest

from ringspar import __version__
from ringspar.core.spaces import Spaces
from ringspar.rpc.channel import open_channel
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config
from ringspar.scenarios.spec import Side
from ringspar.v1 import worker_pb2
from ringspar_worker.coordinator_client import heartbeat as heartbeat_module
from ringspar_worker.coordinator_client.client import CoordinatorClient
from ringspar_worker.coordinator_client.heartbeat import HeartbeatClient, HeartbeatState
from tests.support.coordinator import WORKER_TOKEN, CoordinatorProcess
from tests.support.simulated import make_episodes
from tests.support.waiting import wait_until
from tests.support.worker import make_fake_supervisor


@pytest.fixture
def connections(tmp_path, monkeypatch):
    """The heartbeat interval is so long that only a notification triggers a heartbeat."""
    monkeypatch.setattr(heartbeat_module, "_INTERVAL_SECONDS", 3600)
    coordinator = CoordinatorProcess(tmp_path / "s", tmp_path / "log").start()
    supervisor = make_fake_supervisor()
    join_request = worker_pb2.JoinRequest(
        worker_id="w", ring_address="h:1", public_key="k" * 40, version=__version__
    )
    with (
        open_channel(coordinator.address, token=WORKER_TOKEN) as channel,
        coordinator.create_client() as client,
    ):
        heartbeat = HeartbeatClient(channel, join_request, supervisor)
        heartbeat.start()
        wait_until(lambda: heartbeat.is_connected, "the first response")
        client.create_run("Pendulum-v1", run_id="run")
        wait_until(lambda: heartbeat.assignment.run_id == "run", "the run's assignment")
        spec = load_scenario(resolve_config("Pendulum-v1", {})).spec
        spec = spec.model_copy(update={"sides": (Side(spaces=Spaces.create_flat(3, 1)),)})
        heartbeat.state = HeartbeatState(
            heartbeat.assignment.attempt_id,
            heartbeat.assignment.slot,
            scenario_spec=spec.model_dump_json(),
        )
        heartbeat.send_heartbeat()
        yield client, heartbeat
        supervisor.stop.set()
        heartbeat.leave_if_stopped()
    assert coordinator.stop() == 0


def test_run_end_notification_precedes_next_heartbeat(connections):
    client, heartbeat = connections
    client.stop_run("run")
    wait_until(
        lambda: heartbeat.assignment.is_finishing or not heartbeat.assignment.run_id,
        "the run's end",
    )


def make_rate_limited(heartbeat):
    assignment = copy(heartbeat.assignment)
    assignment.pause_seconds = 3600
    return SimpleNamespace(
        **vars(heartbeat) | {"assignment": assignment, "get_caller": heartbeat.get_caller}
    )


def test_rate_limited_report_is_immediate_and_delays_the_next_evaluation(connections):
    _, heartbeat = connections
    with closing(
        CoordinatorClient(make_rate_limited(heartbeat), heartbeat.state, blocking=False)
    ) as client:
        assert client.may_evaluate
        assert client.report_evaluation(1, 1, make_episodes([1, 2])).result(60)
        assert not client.may_evaluate


def test_initial_condition_requests_are_delayed_unless_blocking(connections):
    _, real_heartbeat = connections
    heartbeat = make_rate_limited(real_heartbeat)
    with closing(CoordinatorClient(heartbeat, heartbeat.state, blocking=False)) as client:
        client.request_initial_conditions(4).result()
        second = client.request_initial_conditions(4)
        time.sleep(0.2)
        assert not second.done()
    second.result(60)
    with closing(CoordinatorClient(heartbeat, heartbeat.state, blocking=True)) as client:
        assert all(client.request_initial_conditions(4).done() for _ in range(2))


@pytest.mark.parametrize(("grace_seconds", "warning_count"), [(3600, 0), (0, 1)])
def test_absent_coordinator_causes_one_warning_after_the_grace_period(
    monkeypatch, caplog, grace_seconds, warning_count
):
    monkeypatch.setattr(heartbeat_module, "_START_GRACE_SECONDS", grace_seconds)
    monkeypatch.setattr(heartbeat_module, "_TIMEOUT_SECONDS", 0.05)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with open_channel(f"127.0.0.1:{reserved.getsockname()[1]}", token=WORKER_TOKEN) as channel:
            heartbeat = HeartbeatClient(channel, worker_pb2.JoinRequest(), make_fake_supervisor())
            for _ in range(2):
                heartbeat.send_heartbeat()
    assert caplog.text.count("waiting for the coordinator") == warning_count
