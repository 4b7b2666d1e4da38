import stat
import subprocess

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client import CollectorRegistry

from k8s.tools.credentials import generate_credentials, save_client_credentials
from ringspar.errors import RingsparError
from ringspar.rpc.auth import TokenScope
from ringspar.rpc.channel import open_channel
from ringspar.rpc.server import HEALTH, Server


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_certificate_is_valid_for_forwarded_port(tmp_path, host):
    credentials = generate_credentials(["ringspar-coordinator"])
    token = credentials["ringspar-client"]["token"]
    for name, text in credentials["ringspar-tls"].items():
        (tmp_path / name).write_text(text)
    server = Server(
        "127.0.0.1:0",
        scopes=[TokenScope(token, (HEALTH,))],
        registry=CollectorRegistry(),
        tls_cert=tmp_path / "tls.crt",
        tls_key=tmp_path / "tls.key",
    )
    server.start([])
    address = server.address.replace("127.0.0.1", host)
    try:
        with open_channel(address, token=token, ca=tmp_path / "ca.crt") as channel:
            check = health_pb2_grpc.HealthStub(channel).Check
            assert check(health_pb2.HealthCheckRequest(), timeout=30).status == 1
    finally:
        server.stop()


def test_client_directory_is_private_and_has_no_server_secret(tmp_path):
    credentials = generate_credentials([])
    directory = tmp_path / "it's $a directory"
    save_client_credentials(credentials, directory)

    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert stat.S_IMODE((directory / "token").stat().st_mode) == 0o600
    contents = "".join(path.read_text() for path in directory.iterdir())
    assert credentials["ringspar-worker"]["token"] not in contents
    assert credentials["ringspar-redis"]["password"] not in contents
    assert "PRIVATE KEY" not in contents

    script = '. "$1/env"; printenv RINGSPAR_TOKEN RINGSPAR_CA'
    output = subprocess.check_output(["sh", "-c", script, "sh", directory], text=True)
    assert output.splitlines() == [
        credentials["ringspar-client"]["token"],
        str(directory / "ca.crt"),
    ]


def test_non_ascii_host_is_rejected():
    with pytest.raises(RingsparError, match="HOSTS"):
        generate_credentials(["bücher.example"])
