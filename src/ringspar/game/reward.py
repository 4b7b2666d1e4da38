"""The reward, with potential-based shaping. It is symmetric in the aircraft."""

import math

from ringspar.game.compiler import jitable
from ringspar.game.detection import get_horizon_margin
from ringspar.game.geometry import clip, compute_aim_cosine
from ringspar.game.state import NEVER, Outcome, Record, Records

_APPROACH_UNIT = 50_000.0
# Altitude and angle begin to count this far outside the release range.
_AIMING_DISTANCE = 10_000.0


@jitable
def compute_reward(game: Record, team: Records, fleet: Records, rules: Record) -> float:
    """The team's reward for the ticks since the last call.

    Against fleets each aircraft has its own, with its own potential, and the team's is their mean.
    """
    agent_count, group_size = (len(team), 1) if rules.fleets else (1, len(team))
    total = 0.0
    for index in range(agent_count):
        craft, group = team[index], team[index : index + group_size]
        potential = _compute_potential(game, group, fleet[craft.ship], rules)
        craft.reward = potential - craft.potential - rules.reward_detected * game.detected_ticks
        craft.reward += _get_terminal_reward(game, rules)
        craft.potential = potential
        total += craft.reward
    game.detected_ticks = 0
    return total / agent_count


@jitable
def _get_terminal_reward(game: Record, rules: Record) -> float:
    if game.outcome == Outcome.PLAYING.value or game.outcome == Outcome.TIME_LIMIT.value:
        return 0.0
    return float(rules.reward_win if game.outcome == Outcome.SUCCESS.value else -rules.reward_loss)


@jitable
def _compute_potential(game: Record, team: Records, ship: Record, rules: Record) -> float:
    """Rises as `team` nears the release conditions and, after a release, the horizon."""
    distance = readiness = height = 0.0
    for index in range(len(team)):
        craft = team[index]
        excess_range = max(craft.range - game.release_range, 0.0)
        distance += excess_range / len(team)
        altitude_term = min(craft.y / game.release_altitude, 1.0)
        angle_term = clip((1 + compute_aim_cosine(craft)) / (1 + game.release_cosine), 0.0, 1.0)
        range_term = max(1 - excess_range / _AIMING_DISTANCE, 0.0)
        readiness = max(readiness, range_term * altitude_term * angle_term)
        if craft.detected:
            height = max(height, get_horizon_margin(craft, rules))
    if not ship.is_targeted:
        return float(
            rules.reward_aim * readiness - rules.reward_approach * distance / _APPROACH_UNIT
        )
    if ship.hit_at == NEVER:
        return 0.0
    concealment = math.exp(-height / game.release_altitude)
    return float(rules.reward_aim + rules.reward_release + rules.reward_escape * concealment)
