"""Startup of a coordinator, and the errors of a failed start or connection."""

import pytest
from prometheus_client import CollectorRegistry

from ringspar.client import Client
from ringspar.errors import RingsparError
from ringspar.rpc.auth import TokenScope
from ringspar.rpc.server import Server
from tests.support.certificates import make_certificate
from tests.support.coordinator import TOKEN
from tests.support.redis_server import find_free_port


def make_server(listen, **options):
    return Server(listen, scopes=[TokenScope(TOKEN, ())], registry=CollectorRegistry(), **options)


def test_tls_accepts_trusting_clients_and_reports_each_failure(make_coordinator, tmp_path):
    certificate, key = make_certificate(tmp_path)
    other, _ = make_certificate(tmp_path, "other")
    flags = ("--tls-cert", certificate, "--tls-key", key)
    coordinator = make_coordinator(tmp_path / "store", *flags).start()
    assert coordinator.create_client(ca=certificate).list_runs() == []
    with pytest.raises(RingsparError, match="not trusted"):
        coordinator.create_client(ca=other).list_runs()
    with pytest.raises(RingsparError, match="if it uses TLS, set RINGSPAR_CA"):
        coordinator.create_client(ca="").list_runs()
    hostname_address = coordinator.address.replace("127.0.0.1", "localhost")
    with pytest.raises(RingsparError, match="for another host name"):
        Client(hostname_address, token=TOKEN, ca=certificate).list_runs()


def test_client_without_a_ca_trusts_the_system_bundle(make_coordinator, tmp_path, monkeypatch):
    certificate, key = make_certificate(tmp_path)
    flags = ("--tls-cert", certificate, "--tls-key", key)
    coordinator = make_coordinator(tmp_path / "store", *flags).start()
    monkeypatch.setattr("ringspar.rpc.channel.is_loopback", lambda host: False)
    with pytest.raises(RingsparError, match="not trusted"):
        coordinator.create_client(ca="").list_runs()
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert coordinator.create_client(ca="").list_runs() == []


def test_client_errors_for_a_wrong_address(tmp_path):
    plaintext_server = make_server("127.0.0.1:0")
    plaintext_server.start([])
    try:
        with pytest.raises(RingsparError, match="does not speak TLS"):
            Client(
                plaintext_server.address, token=TOKEN, ca=make_certificate(tmp_path)[0]
            ).list_runs()
        with pytest.raises(RingsparError, match="check the port"):
            Client(plaintext_server.address, token=TOKEN).list_runs()
        with pytest.raises(RingsparError, match="the port is taken"):
            make_server(plaintext_server.address)
    finally:
        plaintext_server.stop()
    with pytest.raises(RingsparError, match="nothing is listening"):
        Client(f"127.0.0.1:{find_free_port()}", token=TOKEN).list_runs()
    with pytest.raises(RingsparError, match="expected an address"):
        Client("127.0.0.1", token=TOKEN)
    with pytest.raises(RingsparError, match="printable ASCII") as raised:
        Client("127.0.0.1:1", token="secret\n")
    assert "secret" not in str(raised.value)


def test_server_requires_a_valid_certificate_off_loopback(tmp_path):
    with pytest.raises(RingsparError, match="not loopback"):
        make_server("0.0.0.0:0")
    certificate, _ = make_certificate(tmp_path)
    _, other_key = make_certificate(tmp_path, "other")
    with pytest.raises(RingsparError, match="go together"):
        make_server("127.0.0.1:0", tls_cert=certificate)
    with pytest.raises(RingsparError, match="does not fit the certificate"):
        make_server("127.0.0.1:0", tls_cert=certificate, tls_key=other_key)


def test_client_and_worker_tokens_must_differ(make_coordinator):
    assert (
        "two different secrets" in make_coordinator(RINGSPAR_WORKER_TOKEN=TOKEN).get_startup_error()
    )


def test_redis_startup_error_is_one_line_without_the_password(make_coordinator, redis_server):
    wrong_url = redis_server.url.replace(redis_server.password, "wrong-secret")
    name = f"error: the store, Redis at 127.0.0.1:{redis_server.port},"
    assert make_coordinator(wrong_url).get_startup_error() == f"{name} rejected the password"
    assert (
        make_coordinator(wrong_url, RINGSPAR_REDIS_PASSWORD=redis_server.password).start().stop()
        == 0
    )
    redis_server.kill()
    assert make_coordinator(redis_server.url).get_startup_error() == f"{name} cannot be reached"
