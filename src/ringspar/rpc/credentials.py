"""Tokens and certificate files, validated before they are passed to gRPC."""

import hmac
import re
from pathlib import Path

from ringspar.errors import RingsparError

AUTHORIZATION = "authorization"


def format_bearer_token(token: str) -> str:
    """The value of the authorization header. gRPC would quote a malformed one in its error."""
    if not re.fullmatch(r"[!-~]+", token):
        raise RingsparError("a token must be printable ASCII, with no space or line break")
    return f"Bearer {token}"


def derive_policy_token(client_token: str) -> str:
    """A token for inference only, from which `client_token` cannot be recovered."""
    return hmac.new(client_token.encode(), b"ringspar policy service", "sha256").hexdigest()


def read_pem(path: Path) -> bytes:
    try:
        pem = path.read_bytes()
    except OSError as error:
        raise RingsparError(f"cannot read {path}: {error.strerror}") from error
    if b"-----BEGIN " not in pem:
        raise RingsparError(f"{path} is not a PEM file")
    return pem
