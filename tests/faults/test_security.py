"""A live run rejects wrong tokens, wrong keys and invalid ring messages, and leaks no secret."""

import signal
from contextlib import closing

import numpy as np
import psutil
import pytest

from ringspar.client import Client
from ringspar.errors import RingsparError
from ringspar.exchange.messages import MessageCodec, RingMessage
from ringspar.exchange.sockets import RingSockets
from ringspar.runs.directory import TOKEN, WORKER_TOKEN
from tests.support.coordinator import TIMEOUT_SECONDS, FakeWorker, fetch_metrics_text
from tests.support.local_cluster import RUN_ID
from tests.support.local_run import LocalRun, run_ringspar
from tests.support.paced_env import PACED_ENV_ID, SMALL_SETTINGS, convert_to_flags
from tests.support.waiting import wait_until
from tests.support.worker import ROOT


def test_invalid_credentials_and_messages_are_rejected_during_training(cluster):
    rejected_worker = cluster.add_worker(token="not-the-worker-token")
    worker = cluster.add_worker()
    cluster.submit_run()
    cluster.wait_for_members(worker)
    assert rejected_worker.wait(TIMEOUT_SECONDS) == 1
    (line,) = rejected_worker.log.read_text().splitlines()
    assert "refused this worker" in line and "not-the-worker-token" not in line
    with (
        pytest.raises(RingsparError, match="token"),
        Client(cluster.client.address, token="x") as unauthorized_client,
    ):
        unauthorized_client.stop_run(RUN_ID)
    assert 'code="UNAUTHENTICATED"' in cluster.coordinator.scrape_metrics()

    wait_until(lambda: cluster.client.list_checkpoints(RUN_ID), "a checkpoint")
    size = cluster.client.checkpoint(RUN_ID).architecture.size
    with (
        closing(RingSockets("127.0.0.1:0")) as neighbour,
        closing(RingSockets("127.0.0.1:0")) as non_member,
    ):
        member = FakeWorker(cluster.coordinator, "neighbour", public_key=neighbour.public_key)
        member.ring_address = f"127.0.0.1:{neighbour.port}"
        member.caller.source_digest = cluster.client.checkpoint(RUN_ID).provenance.source_sha256
        attempt_id = member.join_attempt().caller.attempt_id
        ones = np.ones(size, np.float32)
        message = RingMessage(
            normalization_version=2**40, updates=2**40, sequence=0, gradient=ones, weights=ones
        )
        encode = MessageCodec(attempt_id, size).encode
        for reason, sender, data in (
            ("wrong_key", non_member, encode(message)),
            ("malformed", neighbour, encode(message)[:-5]),
            ("oversized", neighbour, encode(message) + bytes(4)),
            ("non_finite", neighbour, encode(message._replace(weights=np.nan * ones))),
            ("other_run", neighbour, MessageCodec("another", size).encode(message)),
            ("other_epoch", neighbour, encode(message)),
        ):
            initial_count = cluster.scrape_worker_metrics(worker)[reason]

            def send_and_check_counter(
                reason=reason, sender=sender, data=data, initial_count=initial_count
            ):
                assignment = member.join()
                sender.set_neighbours(assignment.upstream, assignment.downstream)
                sender.send(data)
                return cluster.scrape_worker_metrics(worker)[reason] > initial_count

            wait_until(send_and_check_counter, f"a message dropped as {reason}", interval=0.1)
        cluster.wait_for_increase("updates_total", 50, worker)
    metrics = cluster.scrape_worker_metrics(worker)
    assert metrics["frames_received_total"] == metrics["replica_repairs_total"] == 0
    assert cluster.client.get_run(RUN_ID).state == "running"


def test_local_run_binds_loopback_leaks_no_secret_and_exits_with_launcher(tmp_path, redis_server):
    arguments = (
        PACED_ENV_ID,
        *convert_to_flags(SMALL_SETTINGS),
        "--workers=2",
        "--exchange=allreduce",
    )
    variables = {"RINGSPAR_REDIS_PASSWORD": redis_server.password}
    store = f"--store=redis://127.0.0.1:{redis_server.port}"
    with LocalRun(tmp_path / "run", *arguments, store, env=variables, cwd=ROOT) as run:
        run.wait_for_training(2)
        status = run.wait_for(lambda status: status["best"], "a best checkpoint")
        processes = [run.process, *run.list_children()]
        listeners = [
            connection.laddr.ip.removeprefix("::ffff:")
            for process in processes
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        # The coordinator's API and metrics; each worker's ring, metrics, rendezvous and Gloo.
        assert listeners == ["127.0.0.1"] * (2 + 2 * 4)

        redis_server.kill()
        run.wait_for(lambda status: status["warnings"], "a warning that names the store")
        exposed_texts = [" ".join(process.cmdline()) for process in processes]
        exposed_texts += [
            fetch_metrics_text(service["metrics_url"])
            for service in (status["coordinator"], *status["workers"])
        ]
        exposed_texts.append(run_ringspar("status", run.out, "--json").stdout)

        # worker-0 is now waiting for a member that will never respond.
        suspended_worker = psutil.Process(run.send_signal("worker-1", signal.SIGSTOP))
        wait_until(lambda: suspended_worker.status() == psutil.STATUS_STOPPED, "worker-1 to stop")
        run.process.kill()
        wait_until(lambda: not run.list_children(), "every child to exit")
        exposed_texts += [run.stdout, run.stderr]

    report = run_ringspar("report", run.out, env={"PYTHONPATH": str(ROOT)})
    assert report.returncode == 0, report.stderr
    token_files = [run.out / TOKEN, run.out / WORKER_TOKEN]
    assert {file.stat().st_mode & 0o777 for file in token_files} == {0o600}
    other_files = [
        file for file in run.out.rglob("*") if file.is_file() and file not in token_files
    ]
    assert {"report.html", "coordinator.log", "worker-0.log"} <= {file.name for file in other_files}
    exposed_texts += [file.read_text("latin-1") for file in other_files]
    for secret in (redis_server.password, *(file.read_text().strip() for file in token_files)):
        assert not any(secret in text for text in exposed_texts)
