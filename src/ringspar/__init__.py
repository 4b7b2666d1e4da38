"""Trains adversary agents for serious games with D4PG on a ring of workers."""

import importlib
from typing import TYPE_CHECKING

import wrapt

from ringspar.errors import RingsparError
from ringspar.scenarios.gymnasium_ids import register_gymnasium_ids

if TYPE_CHECKING:
    from ringspar.api import (
        delete_run,
        evaluate,
        list_levels,
        list_runs,
        load_policy,
        tag_run,
        train,
    )
    from ringspar.client import Client
    from ringspar.launch.result import TrainResult
    from ringspar.launch.seeds import SeedsResult
    from ringspar.policy.inference import Policy
    from ringspar.recordings.recorder import Recorder

__version__ = "0.1.0"
__all__ = [
    "Client",
    "Policy",
    "Recorder",
    "RingsparError",
    "SeedsResult",
    "TrainResult",
    "delete_run",
    "evaluate",
    "list_levels",
    "list_runs",
    "load_policy",
    "tag_run",
    "train",
]

# Loaded on first use, so that every command and service starts quickly.
_MODULES = {
    "Client": "ringspar.client",
    "Policy": "ringspar.policy.inference",
    "Recorder": "ringspar.recordings.recorder",
    "SeedsResult": "ringspar.launch.seeds",
    "TrainResult": "ringspar.launch.result",
    "delete_run": "ringspar.api",
    "evaluate": "ringspar.api",
    "list_levels": "ringspar.api",
    "list_runs": "ringspar.api",
    "load_policy": "ringspar.api",
    "tag_run": "ringspar.api",
    "train": "ringspar.api",
}

if not TYPE_CHECKING:  # a type checker should still catch a misspelt name

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'ringspar' has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name]), name)

    def __dir__():
        return __all__


# Importing Gymnasium here would slow every command.
wrapt.register_post_import_hook(register_gymnasium_ids, "gymnasium")
