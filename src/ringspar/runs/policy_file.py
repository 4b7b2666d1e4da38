"""A policy file, where a command accepts one instead of a run."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ringspar.errors import RingsparError
from ringspar.policy.files import read_policies, select_policy
from ringspar.policy.inference import Policy
from ringspar.runs.selectors import BEST

if TYPE_CHECKING:
    from ringspar.config.model import Config
    from ringspar.core.provenance import Provenance

# A policy file may be a stranger's, and these settings cannot name code or a file to load.
_SAFE_SETTINGS = {
    "env": ("options", "step_timeout_seconds", "max_episode_steps", "action_repeat"),
    "league": ("enabled", "main_side", "trained_sides", "symmetric"),
}


@dataclass(frozen=True)
class PolicyFile:
    policy_path: Path
    scenario: str | None = None  # replaces the settings that the file records

    selector = BEST

    @property
    def config(self) -> Config:
        from ringspar.scenarios.sources import load_config

        if self.scenario:
            return load_config(self.scenario)
        provenance = self.load_policy().provenance
        if not (config := provenance and _restore_config(provenance)):
            raise RingsparError(
                f"the policy file {self.policy_path} has no complete settings, or they load code;"
                " pass --scenario, or its run directory"
            )
        return config

    def load_policy(self, side: str | None = None) -> Policy:
        return select_policy(self.load_policies(), side)

    def load_policies(self) -> list[Policy]:
        return read_policies(self.policy_path)


def _restore_config(provenance: Provenance) -> Config | None:
    """None unless the safe settings reproduce the environment that trained the policy."""
    from ringspar.envs.factory import DEFAULT_TIME_LIMIT
    from ringspar.scenarios.registry import get_scenario_type
    from ringspar.scenarios.resolution import resolve_config

    if not provenance.scenario or ":" in provenance.scenario:
        return None
    sections = get_scenario_type(provenance.scenario).config_type.list_scenario_sections()
    recorded: dict[str, Any] = {
        name: dict(table) for name, table in provenance.settings.items() if isinstance(table, dict)
    }
    env = recorded.setdefault("env", {})
    if env.pop("kwarg_names", None) or recorded.get("league", {}).get("opponents"):
        return None
    if env.get("max_episode_steps") == DEFAULT_TIME_LIMIT:
        del env["max_episode_steps"]  # so that a score still counts the episodes that it cuts
    settings = {name: recorded.get(name, {}) for name in (*sections, "sides", "metrics")}
    for name, keys in _SAFE_SETTINGS.items():
        settings[name] = {key: item for key, item in recorded.get(name, {}).items() if key in keys}
    config = resolve_config(provenance.scenario, settings | {"seed": provenance.seed or 0})
    restored = config.model_dump(mode="json", exclude_none=True)
    is_equal = all(restored[name] == settings[name] for name in sections)
    return config if is_equal and env.items() <= restored["env"].items() else None
