"""What `import ringspar` and `ringspar --version` show."""

import inspect
import socket
from importlib import metadata

import pytest

import ringspar
from ringspar import api
from ringspar.policy_client import PolicyClient
from tests.support import local_run


def test_version_flag_prints_the_installed_version():
    completed = local_run.run_ringspar("--version")
    assert completed.stdout == f"ringspar {metadata.version('ringspar')}\n"
    assert completed.returncode == 0


@pytest.mark.parametrize(
    "member",
    [
        ringspar.train,
        ringspar.evaluate,
        ringspar.load_policy,
        ringspar.Client,
        ringspar.Policy,
        ringspar.TrainResult,
        PolicyClient,
    ],
)
def test_signatures_can_be_inspected(member):
    """An unquoted annotation of a lazily imported name raises NameError here."""
    functions = [member, *(value for _, value in inspect.getmembers(member, inspect.isfunction))]
    for function in functions:
        assert isinstance(inspect.signature(function), inspect.Signature)


def test_overloads_of_train_accept_every_keyword():
    keywords = inspect.signature(ringspar.train).parameters.keys() - {"scenario", "seeds"}
    assert api._TrainOptions.__optional_keys__ == keywords


def test_call_on_a_closed_client_raises():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        client = ringspar.Client(f"127.0.0.1:{unused.getsockname()[1]}", token="token")
        client.close()
        for call in (client.get_run, lambda run_id: next(client.watch_run(run_id))):
            with pytest.raises(ValueError, match="closed"):
                call("run")
