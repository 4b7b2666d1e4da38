"""Migrates the settings that an earlier release stored."""

from ringspar.config.coercion import Settings
from ringspar.config.model import TargetConfig

# For agent settings that a stored run lacks, the values that reproduce its behaviour.
_MISSING_AGENT_SETTINGS = {
    "actor_every": 1,
    "horizon_updates": 0,
    "restart_after": 0,
    "recency": 1,
    "momentum": 0.88,
    "critics": 1,
}


def migrate_settings(stored: Settings) -> Settings:
    """A run directory and a store must migrate identically, or a resume would find conflicts."""
    stored = drop_unused_game_settings(stored)
    agent = stored.get("agent")
    if not isinstance(agent, dict) or "target_rate" not in agent:
        return stored
    defaults = _MISSING_AGENT_SETTINGS | {"policy_rate": agent["target_rate"]}
    return stored | {"agent": defaults | agent}


def drop_unused_game_settings(stored: Settings) -> Settings:
    """Earlier releases wrote the game's section and target as null for every other scenario."""
    if stored.get("game", ...) is not None or not isinstance(target := stored.get("target"), dict):
        return stored
    kept_target = {name: target[name] for name in target if name in TargetConfig.model_fields}
    return {name: stored[name] for name in stored if name != "game"} | {"target": kept_target}
