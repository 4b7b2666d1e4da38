import pytest

from ringspar.config.migration import migrate_settings
from ringspar.config.model import AgentConfig
from ringspar.core.spaces import Spaces

FEW_ACTIONS, MANY_ACTIONS = Spaces.create_flat(20, 6), Spaces.create_flat(20, 7)


def test_many_actions_get_twin_normalized_critics():
    small, large = map(AgentConfig().build_network_spec, (FEW_ACTIONS, MANY_ACTIONS))
    assert (small.hidden, small.critic_count) == ((64, 64), 1)
    assert "rms_norm" in large.hidden
    assert large.size == large.actor.size + 2 * large.critic.size


@pytest.mark.parametrize("spaces", [FEW_ACTIONS, MANY_ACTIONS])
def test_settings_override_the_sizing(spaces):
    default = AgentConfig().resolve_sizing(spaces)
    actual = AgentConfig(hidden=[8], actor_rate=0.5).resolve_sizing(spaces)
    assert actual == default._replace(hidden=(8,), actor_rate=0.5)


def test_released_run_keeps_its_single_critic():
    released = {"agent": {"hidden": [64, 64], "target_rate": None, "policy_rate": 0.15}}
    config = AgentConfig(**migrate_settings(released)["agent"])
    assert config.build_network_spec(MANY_ACTIONS).critic_count == 1


def test_current_run_is_not_migrated():
    stored = {"agent": AgentConfig().model_dump(mode="json")}
    assert migrate_settings(stored) == stored
