"""The base class of Client and PolicyClient."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

import grpc

from ringspar.errors import RingsparError
from ringspar.rpc.channel import open_channel
from ringspar.rpc.errors import convert_rpc_error


class Connection:
    _TOKEN_VARIABLE: ClassVar[str]

    def __init__(
        self,
        address: str,
        *,
        token: str | None = None,
        ca: str | Path | None = None,
        timeout: float = 10,
    ) -> None:
        """Defaults come from environment variables. A `ca` of "" overrides RINGSPAR_CA."""
        token = token or self._get_default_token()
        if not token:
            raise RingsparError(f"no token for {address}: set {self._TOKEN_VARIABLE}")
        ca = os.environ.get("RINGSPAR_CA") if ca is None else ca
        self.address = address
        self._timeout = timeout
        self._channel = open_channel(address, token=token, ca=Path(ca) if ca else None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def _get_default_token(self) -> str | None:
        return os.environ.get(self._TOKEN_VARIABLE)

    def _call(self, method: Callable[..., Any], request: object) -> Any:
        with self._convert_errors():
            return method(request, timeout=self._timeout)

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            raise convert_rpc_error(error, self.address) from error
