"""Reloads a servicer whenever a run's selected policy changes."""

import logging
from collections.abc import Hashable

from ringspar.errors import RingsparError
from ringspar.runs import PolicySource
from ringspar.runs.policy_file import PolicyFile
from ringspar.runs.remote import RemoteRun
from ringspar.runs.selectors import BEST
from ringspar_policy.servicer import PolicyServicer

log = logging.getLogger(__name__)


class PolicyReloader:
    def __init__(
        self, run: PolicySource, servicer: PolicyServicer, side: str | None = None
    ) -> None:
        self.last_error: str | None = None
        self._run, self._servicer, self._side = run, servicer, side
        self._loaded_fingerprint: Hashable = None

    def reload_policy(self) -> None:
        """Load the policy if it has changed. Raises if it cannot be read."""
        fingerprint = _get_fingerprint(self._run)
        if fingerprint is not None and fingerprint != self._loaded_fingerprint:
            self._servicer.load_policy(self._run.load_policy(self._side))
            self._loaded_fingerprint = fingerprint

    def try_reload_policy(self) -> None:
        """On a failure, log it once and keep the current policy."""
        try:
            self.reload_policy()
        except (RingsparError, OSError) as error:
            if str(error) != self.last_error:
                log.warning("cannot reload the policy; retrying: %s", error)
            self.last_error = str(error)
        else:
            self.last_error = None


def _get_fingerprint(run: PolicySource) -> Hashable:
    """A cheap value that changes with the run's policy, or None if there is no policy."""
    if not isinstance(run, PolicyFile) and run.selector != BEST:
        if isinstance(run.selector, int):
            return run.selector  # an id always refers to the same file
        return tuple(checkpoint.sha256 for checkpoint in run.list_checkpoints()) or None
    if not isinstance(run, RemoteRun):
        try:
            stat = run.policy_path.stat()
        except FileNotFoundError:
            return None
        return stat.st_ino, stat.st_mtime_ns, stat.st_size
    best = run.client.get_run(run.run_id).best
    return best.sha256 if best else None
