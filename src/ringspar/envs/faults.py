"""Describes simulator faults, and distinguishes transient from persistent ones."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ringspar.envs.watchdog import EnvTimeout
from ringspar.errors import RingsparError

# What a simulator call may raise. Some simulators call sys.exit when they diverge.
ENV_EXCEPTIONS = (Exception, SystemExit, EnvTimeout)
HANG_CAUSE = "it hung for longer than env.step_timeout_seconds"

_MAX_TIMEOUTS = 3  # low, because each one costs env.step_timeout_seconds


class InstanceLimitError(RingsparError):
    """One instance of the environment was constructed, and a further one was not."""


def describe_error(error: BaseException) -> str:
    """One line: the error and, for a simulator's exception or timeout, its source location."""
    text = " ".join(str(error).split())[:400]
    if isinstance(error, RingsparError):
        return text
    if isinstance(error, EnvTimeout):
        text = HANG_CAUSE
    else:
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    return text + locate_error(error)


@contextmanager
def translate_errors(prefix: str, *plain_errors: type[Exception]) -> Iterator[None]:
    """Raise RingsparError for an exception in user code. `plain_errors` get no type or location."""
    try:
        yield
    except plain_errors as error:
        raise RingsparError(f"{prefix}: {' '.join(str(error).split())}") from error
    except (Exception, SystemExit) as error:
        raise RingsparError(f"{prefix}: {describe_error(error)}") from error


def locate_error(error: BaseException) -> str:
    """The innermost frame outside ringspar as " (FILE:LINE)", or "" if there is none."""
    package_directory = Path(__file__).parents[1]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if path.suffix == ".py" and not path.is_relative_to(package_directory):
            return f" ({path.name}:{frame.lineno})"
    return ""


class FailureCounter:
    """Raises once faulted episodes outnumber completed ones by more than chance would explain."""

    def __init__(self, env_id: str, slot_count: int, process_count: int = 1) -> None:
        self._env_id = env_id
        self._max_timeouts = _MAX_TIMEOUTS + process_count - 1  # concurrent ones cost no more
        # Every slot may hit the same transient fault before any has completed an episode.
        self._max_faults = 2 * slot_count + 8
        self._fault_count = self._timeout_count = 0

    def record_completion(self) -> None:
        self._fault_count = max(self._fault_count - 1, 0)
        self._timeout_count = max(self._timeout_count - 1, 0)

    def record_fault(self, cause: str, episode_count: int, *, is_timeout: bool) -> None:
        self._fault_count += episode_count
        self._timeout_count += is_timeout
        if self._fault_count >= self._max_faults or self._timeout_count >= self._max_timeouts:
            raise RingsparError(f"{self._env_id} keeps failing: {cause}")
