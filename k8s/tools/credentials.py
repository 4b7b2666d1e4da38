"""Generates a deployment's tokens, passwords and certificates, and saves those of the client."""

import datetime
import ipaddress
import os
import secrets
import shlex
from collections.abc import Iterable
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from ringspar.errors import RingsparError

# Each Kubernetes Secret's data, by the Secret's name.
Credentials = dict[str, dict[str, str]]

CA_NAME = "ringspar authority"
CERTIFICATE_LIFETIME = datetime.timedelta(days=3650)
MAX_CLOCK_SKEW = datetime.timedelta(days=1)


def generate_credentials(hosts: Iterable[str]) -> Credentials:
    """The certificate is valid for `hosts`, and for localhost to allow port forwarding."""
    redis_password = secrets.token_hex(32)
    return {
        "ringspar-tls": _generate_certificates([*hosts, "localhost", "127.0.0.1", "::1"]),
        "ringspar-client": {"token": secrets.token_hex(32)},
        "ringspar-worker": {"token": secrets.token_hex(32)},
        "ringspar-policy": {"token": secrets.token_hex(32)},
        "ringspar-redis": {
            "password": redis_password,
            "auth.conf": f"requirepass {redis_password}\n",
        },
        "ringspar-grafana": {"password": secrets.token_hex(16)},
    }


def save_client_credentials(credentials: Credentials, directory: Path) -> None:
    """Write them to an owner-only directory, with a file `env` that a shell can source."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    directory.chmod(0o700)

    def save_file(name: str, text: str, mode: int = 0o600) -> str:
        write_file(directory / name, text, mode=mode)
        return shlex.quote(str(directory / name))

    token_path = save_file("token", credentials["ringspar-client"]["token"])
    policy_token_path = save_file("policy-token", credentials["ringspar-policy"]["token"])
    ca_path = save_file("ca.crt", credentials["ringspar-tls"]["ca.crt"], 0o644)
    save_file("grafana-password", credentials["ringspar-grafana"]["password"])
    save_file(
        "env",
        f'export RINGSPAR_TOKEN="$(cat {token_path})"\n'
        f'export RINGSPAR_POLICY_TOKEN="$(cat {policy_token_path})"\n'
        f"export RINGSPAR_CA={ca_path}\n",
    )


def write_file(path: Path, text: str, *, mode: int = 0o600) -> None:
    with path.open("w") as file:
        os.fchmod(file.fileno(), mode)
        file.write(text)


def _generate_certificates(hosts: Iterable[str]) -> dict[str, str]:
    """PEM files by name. The CA's key is discarded, so it can sign no other certificate."""
    ca_key, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca = _create_builder(CA_NAME, ca_key).add_extension(
        x509.BasicConstraints(ca=True, path_length=0), critical=True
    )
    server = (
        _create_builder("ringspar", server_key)
        .add_extension(x509.SubjectAlternativeName(map(_parse_host, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([x509.OID_SERVER_AUTH]), critical=False)
    )
    files = {
        "ca.crt": ca.sign(ca_key, hashes.SHA256()).public_bytes(Encoding.PEM),
        "tls.crt": server.sign(ca_key, hashes.SHA256()).public_bytes(Encoding.PEM),
        "tls.key": server_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    }
    return {name: pem.decode() for name, pem in files.items()}


def _create_builder(subject: str, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    return x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string(f"CN={CA_NAME}"),
        subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - MAX_CLOCK_SKEW,
        not_valid_after=now + CERTIFICATE_LIFETIME,
    )


def _parse_host(host: str) -> x509.GeneralName:
    if not host.isascii():
        raise RingsparError(f"HOSTS must be ASCII (use the xn-- form), got {host!r}")
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
