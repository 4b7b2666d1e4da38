"""`make test-cluster`. Without a test_ prefix, a default pytest run does not collect this file.

The tests share one deployment and run in order.
"""

import base64
import json
import os
import shutil
import uuid
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest

import ringspar
from k8s.tools.deploy import DEFAULT_WORKER_COUNT
from k8s.tools.kubectl import APP_SELECTOR, WORKER_DEPLOYMENT, Kubectl
from k8s.tools.settings import Settings
from ringspar.client import Client
from ringspar.errors import RingsparError
from ringspar.policy_client import PolicyClient
from ringspar.rpc.errors import UnreachableError
from tests.deploy.dashboards import ENDLESS_RUN_SETTINGS, Prometheus
from tests.deploy.deployment import TIMEOUT_SECONDS, Deployment
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def deployment():
    kubectl = Kubectl.from_settings(Settings.from_environment())
    is_new = kubectl.get_resource("namespace", kubectl.namespace) is None
    if not is_new and os.environ.get("REUSE") != "yes":
        pytest.exit(
            f"the namespace {kubectl.namespace} exists, and this test deletes pods: "
            "set another NAMESPACE, or REUSE=yes to test in that one and keep its data"
        )
    with ExitStack() as cleanup:
        deployment = Deployment(kubectl, cleanup, is_new=is_new)
        if is_new:
            cleanup.callback(shutil.rmtree, deployment.secrets_directory, ignore_errors=True)
            cleanup.callback(kubectl.run, "delete", "namespace", kubectl.namespace, "--timeout=5m")
        elif workers := kubectl.get_resource(*WORKER_DEPLOYMENT):
            cleanup.callback(kubectl.scale_workers, workers["spec"]["replicas"])
        deployment.deploy(WORKERS="" if is_new else str(DEFAULT_WORKER_COUNT))
        deployment.connect()
        yield deployment


@pytest.fixture(scope="class")
def run_id(deployment):
    """A run with no target and no budget."""
    run_id = deployment.client.create_run(
        "solo", ENDLESS_RUN_SETTINGS, run_id=f"test-{uuid.uuid4().hex[:8]}"
    ).run_id
    yield run_id
    deployment.client.stop_run(run_id)


def test_first_run_reaches_target(deployment):
    if not deployment.is_new:
        pytest.skip("the Job submits nothing to a deployment that has runs")
    assert len(deployment.get_pods("worker")) == DEFAULT_WORKER_COUNT
    run = deployment.wait_for_run(
        "first", lambda run: run.ended, "the run to end", timeout=3 * TIMEOUT_SECONDS
    )
    assert run.end_reason == "target"
    assert run.best.score.success_rate >= 0.99


def test_grpcurl_requires_tls_and_token(deployment):
    call_arguments = [deployment.address, "ringspar.v1.Coordinator/ListRuns"]
    token = ["-expand-headers", "-H", "authorization: Bearer ${RINGSPAR_TOKEN}"]
    completed = deployment.run_command("grpcurl", "-cacert", deployment.ca, *token, *call_arguments)
    assert completed.returncode == 0, completed.stderr
    run_ids = [run["run_id"] for run in json.loads(completed.stdout)["runs"]]
    assert run_ids[0] == deployment.client.list_runs()[0].run_id

    anonymous = deployment.run_command("grpcurl", "-cacert", deployment.ca, *call_arguments)
    assert "Unauthenticated" in anonymous.stderr
    plaintext = deployment.run_command(
        "grpcurl", "-plaintext", "-connect-timeout", "3", *token, *call_arguments
    )
    assert plaintext.returncode != 0
    with Client(deployment.address, token="wrong" * 8, ca=deployment.ca, timeout=60) as client:
        assert "token" in wait_until(
            lambda: get_rejection_message(client),
            "an authentication error",
            timeout=TIMEOUT_SECONDS,
        )


def get_rejection_message(client):
    """False while the coordinator is unreachable."""
    with pytest.raises(RingsparError) as caught:
        client.list_runs()
    return not isinstance(caught.value, UnreachableError) and str(caught.value)


def test_workers_use_precompiled_numba_cache(deployment):
    pod = next(iter(deployment.get_pods("worker")))
    # A compilation would modify the pod's copy of the image's Numba cache, and diff would fail.
    deployment.kubectl.run("exec", pod, "--", "diff", "-r", "/opt/numba-cache", "/tmp/numba-cache")
    command = ["env", "NUMBA_DEBUG_CACHE=1", "ringspar-worker", "--compile-only"]
    log = deployment.kubectl.run("exec", pod, "--", *command)
    assert "data loaded" in log and "saved" not in log


def test_policy_service_serves_first_run(deployment):
    policy = deployment.client.policy("first")
    observation = np.full(policy.spaces.observation_size, 0.25, np.float32)
    token = (deployment.secrets_directory / "policy-token").read_text()
    address = deployment.forward_port("ringspar-policy", 50052)
    with PolicyClient(address, token=token, ca=deployment.ca) as client:
        wait_until(
            lambda: np.allclose(client.act(observation), policy.act(observation), atol=1e-5),
            "the best policy",
            timeout=TIMEOUT_SECONDS,
        )


class TestDuringRun:
    def test_scrape_targets_are_up_and_panels_have_data(self, deployment, run_id):
        deployment.wait_for_ring(run_id, 2)
        prometheus = Prometheus(deployment.forward_port("ringspar-prometheus", 9090))
        pods = {
            name
            for component in ("coordinator", "worker", "policy")
            for name in deployment.get_pods(component)
        }

        def are_all_targets_up():
            targets = prometheus.get("targets")["activeTargets"]
            health = {target["labels"]["instance"]: target["health"] for target in targets}
            return health == dict.fromkeys(pods, "up")

        wait_until(
            are_all_targets_up, "every scrape target to be up", timeout=TIMEOUT_SECONDS, interval=1
        )
        prometheus.wait_for_panels(run=run_id)
        (group,) = prometheus.get("rules")["groups"]
        assert {rule["health"] for rule in group["rules"]} == {"ok"}

    @pytest.mark.parametrize("size", [4, 1])
    def test_ring_follows_replica_count(self, deployment, run_id, size):
        deployment.kubectl.scale_workers(size)
        deployment.wait_for_ring(run_id, size)

    def test_deploy_is_idempotent(self, deployment, run_id):
        def get_state():
            secrets = {
                secret["metadata"]["name"]: secret["data"]
                for secret in deployment.kubectl.list_resources("secrets")
            }
            containers = [
                deployment.get_container_ids(component)
                for component in ("coordinator", "worker", "redis")
            ]
            return secrets, containers, [run.run_id for run in deployment.client.list_runs()]

        before = get_state()
        output = deployment.deploy(WORKERS="")
        # Computed outside the assertions, so that a failure prints no secret.
        is_unchanged = get_state() == before
        values = [
            base64.b64decode(value).decode()
            for data in before[0].values()
            for value in data.values()
        ]
        has_leaked = any(value in output for value in values)
        assert is_unchanged
        assert not has_leaked

    def test_deleted_worker_pod_is_replaced(self, deployment, run_id):
        deployment.kubectl.scale_workers(2)
        deleted_id = deployment.wait_for_ring(run_id, 2).workers[0].id
        deployment.kubectl.run("delete", "pod", deleted_id)
        assert deleted_id not in [
            worker.id for worker in deployment.wait_for_ring(run_id, 2).workers
        ]

    @pytest.mark.parametrize(
        "components", [["coordinator"], ["redis"], ["redis", "coordinator"]], ids="+".join
    )
    def test_run_survives_pod_deletion(self, deployment, run_id, components):
        workers = deployment.get_container_ids("worker")
        runs = [run.run_id for run in deployment.client.list_runs()]
        checkpoint = deployment.client.list_checkpoints(run_id)[0]
        names = [name for component in components for name in deployment.get_pods(component)]
        assert len(names) == len(components)
        deployment.kubectl.run("delete", "pod", *names)

        assert deployment.wait_for_ring(run_id, 2).env_steps > checkpoint.env_steps
        updates = deployment.client.get_run(run_id).updates
        deployment.wait_for_run(
            run_id,
            lambda _: deployment.client.list_checkpoints(run_id)[0].updates > updates,
            "a new checkpoint",
        )
        assert updates > checkpoint.updates
        assert [run.run_id for run in deployment.client.list_runs()] == runs
        assert deployment.get_container_ids("worker") == workers

    def test_remote_status_stop_and_evaluate(self, deployment, run_id):
        status = deployment.run_ringspar_json("status", run_id)
        assert (status["state"], len(status["workers"])) == ("running", 2)
        assert deployment.run_ringspar("stop", run_id).returncode == 0
        run = deployment.wait_for_run(run_id, lambda run: run.ended, "the run to end")
        assert run.end_reason == "stopped"
        evaluation = deployment.run_ringspar_json("evaluate", run_id, "--episodes", "100")
        assert evaluation["episodes"] == 100


def test_two_runs_share_the_workers_and_survive_the_coordinator(deployment):
    client, suffix = deployment.client, uuid.uuid4().hex[:8]
    first_id, second_id = run_ids = [f"{name}-{suffix}" for name in ("first", "second")]

    def wait_for_updates(run_id):
        updates = deployment.wait_for_run(run_id, bool, "the coordinator").updates
        run = deployment.wait_for_run(
            run_id,
            lambda run: len(run.workers) == 1 and run.updates > updates + 50,
            f"one worker to train {run_id}",
        )
        return run.workers[0].id

    client.create_run("Pendulum-v1", run_id=first_id)
    deployment.wait_for_ring(first_id, 2)
    client.create_run("Pendulum-v1", {"workers": 1}, run_id=second_id)
    worker_ids = list(map(wait_for_updates, run_ids))
    assert set(worker_ids) == deployment.get_pods("worker").keys()

    prometheus = Prometheus(deployment.forward_port("ringspar-prometheus", 9090))
    for run_id, worker_id in zip(run_ids, worker_ids, strict=True):
        query = (
            f'ringspar_updates_total{{run="{run_id}", worker="{worker_id}"}}'
            " and on (run) ringspar_run_active == 1"
        )
        wait_until(partial(prometheus.query_series, query), query, timeout=TIMEOUT_SECONDS)

    deployment.kubectl.run("delete", "pod", *deployment.get_pods("coordinator"))
    assert list(map(wait_for_updates, run_ids)) == worker_ids
    client.stop_run(second_id)
    deployment.wait_for_ring(first_id, 2)
    client.stop_run(first_id)
    for run_id in run_ids:
        run = deployment.wait_for_run(run_id, lambda run: run.ended, f"{run_id} to end")
        assert run.end_reason == "stopped" and run.best.score_is_final


def test_league_and_simulator_pool_train_concurrently(deployment):
    """Both have discrete actions. The pool's processes and the league run on a read-only root."""
    client = deployment.client
    pool_settings = {"simulators": {"execution": "subprocess", "max_instances": 4}}
    league_settings = {"league": {"every_updates": 100, "episodes": 4}}
    run_ids = pool_id, league_id = [
        client.create_run(scenario, settings | {"workers": 1}).run_id
        for scenario, settings in (
            ("MountainCar-v0", pool_settings),
            ("classic/tictactoe_v3", league_settings),
        )
    ]
    deployment.wait_for_run(
        league_id, lambda run: run.updates and client.league(league_id).agents, "a league round"
    )
    pool_run = deployment.wait_for_run(pool_id, lambda run: run.updates > 50, "updates")
    assert pool_run.state == client.get_run(league_id).state == "running"
    log = deployment.kubectl.run("logs", pool_run.workers[0].id)
    assert "instances in subprocesses" in log
    for run_id in run_ids:
        client.stop_run(run_id)
        run = deployment.wait_for_run(run_id, lambda run: run.ended, f"{run_id} to end")
        assert run.end_reason == "stopped" and run.best.score_is_final


def test_stopped_run_gets_a_final_score_while_preempted(deployment):
    client = deployment.client
    preempted_id = client.create_run("Pendulum-v1").run_id
    deployment.wait_for_ring(preempted_id, 2)
    urgent_id = client.create_run("Pendulum-v1", {"priority": 1}).run_id
    deployment.wait_for_ring(urgent_id, 2)
    assert client.get_run(preempted_id).state == "queued"
    client.stop_run(preempted_id)
    run = deployment.wait_for_run(preempted_id, lambda run: run.ended, "the run to end")
    assert run.best.score_is_final, run.warnings
    deployment.wait_for_ring(urgent_id, 2)
    client.stop_run(urgent_id)
    deployment.wait_for_run(urgent_id, lambda run: run.ended, "the run to end")


def test_allreduce_leaves_identical_replicas(deployment):
    if "allreduce" not in Settings.from_environment().components:
        pytest.skip("needs COMPONENTS=allreduce")
    result = deployment.run_ringspar_json(
        "train", "solo", "--exchange=allreduce", "--max-steps=100000"
    )
    first, second = result["replica_digests"]
    assert first == second and result["updates"] > 0


def test_workers_survive_failed_run_and_train_next(deployment):
    workers = deployment.get_container_ids("worker")
    failed = deployment.run_ringspar("train", "not_allowed:Absent-v0")
    assert failed.returncode != 0
    assert deployment.client.list_runs()[0].state == "failed"

    assert deployment.run_ringspar_json("train", "pair", "--out", "pair")["end_reason"] == "target"
    assert deployment.get_container_ids("worker") == workers
    assert ringspar.load_policy(deployment.working_directory / "pair").spaces == (
        deployment.client.policy(deployment.client.list_runs()[0].run_id).spaces
    )
    evaluation = deployment.run_command(
        "ringspar", "evaluate", "pair", "--episodes", "1000", "--json"
    )
    assert json.loads(evaluation.stdout)["success_rate"] >= 0.98


def test_deleted_secrets_are_regenerated_and_runs_persist(deployment):
    if not deployment.is_new:
        pytest.skip("would lock out the deployment's other users")
    runs, old_token = [run.run_id for run in deployment.client.list_runs()], deployment.token
    deployment.kubectl.run("delete", "secrets", f"--selector={APP_SELECTOR}")
    deployment.deploy()
    deployment.connect()
    assert deployment.token != old_token
    assert [run.run_id for run in deployment.client.list_runs()] == runs
    assert deployment.run_ringspar_json("train", "solo", "--max-steps=20000")["env_steps"] >= 20000
