"""The coordinator runs no scenario code: it gets the spec from workers' heartbeats."""

import json

import pytest

from ringspar.errors import RingsparError
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config
from ringspar_coordinator.errors import ConflictError
from ringspar_coordinator.grpc.worker_service import parse_spec
from ringspar_coordinator.state.requests import Heartbeat, Results
from tests.support.simulated import SimulatedCluster, SimulatedWorker, make_episodes

REGION = {"name": "all", "low": [0], "high": [1]}
OPPONENTS = {"setting": "enemy", "names": ["x"], "low": [0], "high": [1], "default": [0]}


def make_document(regions=(REGION,), **fields):
    return json.dumps({"initial_conditions": {"names": ["x"], "regions": regions}, **fields})


def test_valid_spec_is_parsed():
    assert parse_spec(make_document(opponents=OPPONENTS)).opponents.names == ("x",)


@pytest.mark.parametrize(
    "document",
    [
        "{",
        "[]",
        "{}",
        make_document(unknown=1),
        make_document([]),
        make_document([REGION | {"low": [0, 0]}]),
        make_document([REGION | {"high": [float("inf")]}]),
        make_document(opponents=OPPONENTS | {"low": []}),
        make_document(metrics={"goals": {"aggregate": "mode"}}),
    ],
)
def test_malformed_spec_is_rejected(document):
    with pytest.raises(RingsparError, match=r"^scenario_spec: "):
        parse_spec(document)


@pytest.mark.parametrize("fields", [{}, {"opponents": OPPONENTS | {"names": ["y"]}}])
def test_league_rejects_a_spec_without_opponent_columns(fields):
    cluster = SimulatedCluster()
    cluster.create_run(scenario="fleet")
    worker = SimulatedWorker(cluster).join_attempt(with_spec=False)
    documents = cluster.dump_records()
    heartbeat = Heartbeat(worker.caller, spec=parse_spec(make_document(**fields)))
    with pytest.raises(RingsparError, match="must end with opponents"):
        cluster.scheduler.record_heartbeat(heartbeat)
    assert cluster.dump_records() == documents
    assert not worker.send_heartbeat().needs_scenario_spec


@pytest.mark.parametrize("scenario", ["Pendulum-v1", "fleet"])
def test_restart_that_lost_the_spec_requests_it_and_recovers(scenario):
    cluster = SimulatedCluster()
    cluster.create_run(scenario=scenario)
    worker = SimulatedWorker(cluster).join_attempt(with_spec=False)
    documents = cluster.dump_records()
    worker.send_heartbeat()
    first_batch = worker.fetch_initial_conditions(8)
    cluster.restart(documents)

    assert worker.send_heartbeat(with_spec=False).needs_scenario_spec
    results = Results(1, env_steps=10, episodes=make_episodes([1]))
    with pytest.raises(ConflictError, match="scenario_spec"):
        worker.fetch_initial_conditions(8)
    with pytest.raises(ConflictError, match="scenario_spec"):
        worker.send_heartbeat(results, with_spec=False)

    assert not worker.send_heartbeat(results).needs_scenario_spec
    assert (cluster.get_record().env_steps, cluster.get_record().episodes) == (10, 1)
    assert not set(first_batch.seeds) & set(worker.fetch_initial_conditions(8).seeds)
    assert bool(worker.play_league().match) == (scenario == "fleet")


def test_stored_spec_survives_a_restart():
    cluster = SimulatedCluster()
    cluster.create_run(scenario="fleet")
    [worker] = cluster.add_workers(1)
    cluster.restart()
    assert not worker.send_heartbeat(with_spec=False).needs_scenario_spec
    assert cluster.get_record().attempt.spec == load_scenario(resolve_config("fleet", {})).spec
