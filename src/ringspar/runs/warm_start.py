"""Reads the source of `train --from`, without modifying it."""

import hashlib
import logging
import os
from dataclasses import replace
from pathlib import Path

from ringspar.client import Client
from ringspar.config.coercion import Settings
from ringspar.core.lineage import MAX_ANCESTORS, MAX_NAME_LENGTH, Ancestor
from ringspar.errors import RingsparError
from ringspar.policy.checkpoint import Checkpoint, join_checkpoints
from ringspar.runs import RunDirectory, open_other_source
from ringspar.runs.policy_file import PolicyFile
from ringspar.runs.remote import RemoteRun
from ringspar.runs.selectors import BEST

log = logging.getLogger(__name__)

_ASSUMED_UPDATES = 10_000  # for a policy of format 1, which does not record its count


def load_source(
    reference: str | os.PathLike[str],
    coordinator: str | Client | None = None,
    store_url: str | None = None,
) -> Checkpoint:
    """Its provenance has the new run's lineage. The user chose `coordinator` and `store_url`."""
    run = open_other_source(reference, coordinator)
    if isinstance(run, RemoteRun):
        checkpoint, status = run.fetch_checkpoint()
        parent = Ancestor(
            run.run_id, run.run_id, status.updates, status.sha256, status.checkpoint_id
        )
    elif isinstance(run, PolicyFile):
        checkpoint, parent = _load_policies(run, _get_name(run.policy_path), "")
    else:
        address = coordinator.address if isinstance(coordinator, Client) else coordinator
        checkpoint, parent = _load_directory(run, address or store_url)
    if not checkpoint.updates + checkpoint.inherited_updates:
        raise RingsparError(f"cannot start from {os.fspath(reference)}: its policy is untrained")
    lineage = (parent, *(checkpoint.provenance.lineage or ()))[:MAX_ANCESTORS]
    provenance = checkpoint.provenance.model_copy(update={"lineage": lineage})
    return replace(checkpoint, provenance=provenance)


def inherit_settings(source: Checkpoint, settings: Settings) -> Settings:
    """The settings that shape the policy default to the source's."""
    spec, agent = source.architecture, settings.get("agent") or {}
    values = {
        "hidden": list(spec.hidden),
        "history_length": spec.history_length,
        "stochastic": spec.is_stochastic,
    }
    inherited = {key: value for key, value in values.items() if value and agent.get(key) is None}
    settings, league = settings | {"agent": agent | inherited}, settings.get("league") or {}
    spaces = [part.spaces for part in source.parts]
    can_share = any(spaces.count(item) > 1 for item in spaces)
    if can_share and league.get("symmetric") is None and not source.policy().can_play_any_side:
        return settings | {"league": league | {"symmetric": False}}  # weights cannot be merged
    return settings


def _load_directory(run: RunDirectory, named_address: str | None) -> tuple[Checkpoint, Ancestor]:
    location, name = run.read_location(), _get_name(run.path)
    run_id = location.run_id if location else ""
    try:
        checkpoint, status = run.fetch_checkpoint(named_address)
    except RingsparError as error:
        if run.selector != BEST:
            raise
        result = _load_policies(run, name, run_id)
        log.warning("starting from the policy of %s, with a new critic: %s", run.path, error)
        return result
    return checkpoint, Ancestor(
        name, run_id, checkpoint.updates, status.sha256, status.checkpoint_id
    )


def _load_policies(
    run: RunDirectory | PolicyFile, name: str, run_id: str
) -> tuple[Checkpoint, Ancestor]:
    main, *_ = policies = run.load_policies()
    updates = main.provenance.updates if main.provenance else 0
    assumed_updates = updates or (0 if main.is_untrained else _ASSUMED_UPDATES)
    parts = [Checkpoint.from_policy(policy, assumed_updates) for policy in policies]
    sha256 = hashlib.sha256(main.to_bytes()).hexdigest()
    return join_checkpoints(parts), Ancestor(name, run_id, updates, sha256)


def _get_name(path: Path) -> str:
    return path.resolve().name.encode(errors="replace").decode()[:MAX_NAME_LENGTH]
