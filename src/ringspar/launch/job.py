"""The part of `train` that precedes its slow imports, for the command and `ringspar.train`."""

import contextlib
import importlib.util
import os
import re
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ringspar.core.stop_signals import list_stop_signals
from ringspar.errors import RingsparError
from ringspar.launch.launcher import Launcher
from ringspar.launch.result import TrainResult
from ringspar.rpc.addresses import split_address, strip_credentials
from ringspar.runs.directory import StoreLocation
from ringspar.runs.state import State

if TYPE_CHECKING:
    from ringspar.recordings.training_input import TrainingInput

_SETTING_BY_FLAG = {
    "max_seconds": "budget.max_seconds",
    "max_steps": "budget.max_steps",
    "target_return": "target.mean_return",
    "exchange": "ring.exchange",
}


@dataclass(frozen=True, kw_only=True)
class Job:
    scenario: str | os.PathLike[str]
    assignments: Sequence[str] = ()  # KEY=VALUE
    settings: Sequence[Mapping[str, Any]]  # layers that override the assignments
    start_time: float  # monotonic; budget.max_seconds counts from here
    out: str | os.PathLike[str] | None
    location: StoreLocation
    store_url: str | None  # with its password
    should_write_tensorboard: bool
    should_stop: Callable[[State], bool] | None = None  # true acts as `ringspar stop` does
    source: str | os.PathLike[str] | None = None  # --from
    tags: Sequence[str] = ()
    recordings: str | os.PathLike[str] | TrainingInput | None = None

    @property
    def is_local(self) -> bool:
        return self.location.kind != "coordinator"

    def run(self, signals: Sequence[int], on_status: Callable[[State], None]) -> TrainResult:
        """Train until the run ends. One entry in `signals` stops it gracefully, and two at once."""
        if self.should_write_tensorboard and not importlib.util.find_spec("tensorboard"):
            raise RingsparError(
                "--tensorboard requires the tensorboard extra: pip install tensorboard"
            )
        launcher = Launcher(os.fspath(self.scenario)) if self.is_local else None
        with launcher or contextlib.nullcontext():
            # Imported late, so that it loads while the fork server imports PyTorch.
            from ringspar.launch.session import run_session

            return run_session(self, launcher, signals, on_status)


@contextlib.contextmanager
def catch_signals() -> Iterator[list[int]]:
    """Append each SIGINT, SIGTERM and SIGHUP to a list. Only the main thread can catch them."""
    signals: list[int] = []
    numbers = list_stop_signals()
    with contextlib.ExitStack() as cleanup:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            handler = signal.signal(number, lambda received, _: signals.append(received))
            cleanup.callback(signal.signal, number, handler or signal.SIG_DFL)
        yield signals


def convert_flags_to_settings(*, no_target: bool, **flags: Any) -> dict[str, Any]:
    """The settings that correspond to the flags of `train`. A flag that is None is unset."""
    settings = {
        _SETTING_BY_FLAG.get(flag, flag): value
        for flag, value in flags.items()
        if value is not None
    }
    if no_target:
        if "target.mean_return" in settings:
            raise RingsparError("--no-target and --target-return contradict each other")
        settings["target"] = None
    return settings


def parse_location(store: str | None, coordinator: str | None, run_id: str | None) -> StoreLocation:
    if not coordinator:
        if run_id:
            raise RingsparError("--run-id requires --coordinator; --out identifies a local run")
        return StoreLocation("store", _parse_store_url(store)) if store else StoreLocation("folder")
    if store:
        raise RingsparError("--store applies only to a local run; a coordinator has its own store")
    if run_id and not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,62}", run_id):
        raise RingsparError(
            f"--run-id must be at most 63 lower-case letters, digits and hyphens, got {run_id!r}"
        )
    split_address(coordinator)
    return StoreLocation("coordinator", coordinator, run_id or "")


def _parse_store_url(url: str) -> str:
    if address := strip_credentials(url):
        return address
    # The message omits the URL, since a malformed one still contains its password.
    raise RingsparError(
        "--store must be a URL such as redis://localhost:6379/0, with any /, ? or # in its password"
        " percent-encoded"
    )
