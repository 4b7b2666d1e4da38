"""The compiled loops over a batch of games.

Each takes the batch's state first: `games` [size], `teams` [size, aircraft], `fleets` [size,
ships], `tracks` [size, aircraft, ships], `timers` [size, aircraft, ships, interceptors] and
`rules` [1]. A game uses only its first `aircraft_count` aircraft and `ship_count` ships.

`observations` is [size, aircraft, features]. A game without fleets has no axis of ships in
`fleets` and none of aircraft in `observations`. Numba evaluates `ndim` at compile time for an
argument (not for a tuple's element), so such a game gets a faster specialization for one ship.
"""

from typing import Any

from ringspar.core.arrays import Bools, Doubles, Floats, Ints
from ringspar.game.compiler import kernel
from ringspar.game.detection import update_detection
from ringspar.game.encoding import decode_actions, write_observations
from ringspar.game.initialization import initialize_fleet, initialize_game
from ringspar.game.reward import compute_reward
from ringspar.game.state import NEVER, Outcome, Records
from ringspar.game.tick import advance_tick
from ringspar.game.weapon import simulate_weapon


@kernel
def reset_games(
    games: Records,
    teams: Records,
    fleets: Records,
    tracks: Records,
    timers: Doubles,
    rules: Records,
    slots: Ints,
    parameters: Doubles,
    doctrines: Doubles,
    observations: Floats,
) -> None:
    """Start an episode in each of `slots`, whose records must have been zeroed.

    `doctrines` has a row for each slot, or one for all.
    """
    for row in range(len(slots)):
        slot = slots[row]
        game, doctrine = games[slot], doctrines[row % len(doctrines)]
        initialize_game(game, teams[slot], rules[0], parameters[row], doctrine)
        if fleets.ndim == 2:
            initialize_fleet(game, teams[slot], fleets[slot], parameters[row])
        team = teams[slot][: game.aircraft_count]
        fleet: Any = (fleets[slot],) if fleets.ndim == 1 else fleets[slot][: game.ship_count]
        for ship_index in range(len(fleet)):
            fleet[ship_index].hit_at = NEVER
        for index in range(len(team)):
            update_detection(team[index], tracks[slot, index], game, fleet, rules[0])
        compute_reward(game, team, fleet, rules[0])  # stores the initial potential
        write_observations(
            game, team, fleet, tracks[slot], timers[slot], rules[0], observations[slot]
        )


@kernel
def advance_games(
    games: Records,
    teams: Records,
    fleets: Records,
    tracks: Records,
    timers: Doubles,
    rules: Records,
    actions: Floats,
    tick_count: int,
) -> None:
    """Hold `actions` for `tick_count` ticks in each game that is playing, or until it ends."""
    for slot in range(len(games)):
        game = games[slot]
        team = teams[slot][: game.aircraft_count]
        fleet: Any = (fleets[slot],) if fleets.ndim == 1 else fleets[slot][: game.ship_count]
        decode_actions(team, actions[slot])
        for _ in range(tick_count):
            if game.outcome == Outcome.PLAYING.value:
                advance_tick(game, team, fleet, tracks[slot], timers[slot], rules[0])


@kernel
def write_transitions(
    games: Records,
    teams: Records,
    fleets: Records,
    tracks: Records,
    timers: Doubles,
    rules: Records,
    observations: Floats,
    rewards: Floats,
    terminated: Bools,
    truncated: Bools,
    acted: Bools,
) -> None:
    """Write the step's reward, flags and observations for each slot that has `acted`."""
    for slot in range(len(games)):
        game = games[slot]
        ended = acted[slot] and game.outcome != Outcome.PLAYING.value
        truncated[slot] = ended and game.outcome == Outcome.TIME_LIMIT.value
        terminated[slot] = ended and game.outcome != Outcome.TIME_LIMIT.value
        rewards[slot] = 0
        if acted[slot]:
            team = teams[slot][: game.aircraft_count]
            fleet: Any = (fleets[slot],) if fleets.ndim == 1 else fleets[slot][: game.ship_count]
            rewards[slot] = compute_reward(game, team, fleet, rules[0])
            write_observations(
                game, team, fleet, tracks[slot], timers[slot], rules[0], observations[slot]
            )


@kernel
def trace_weapon(craft: Records, ship: Records, rules: Records, path: Doubles) -> None:
    """Fill `path` with the flight of the weapon that `craft[0]` has just released at `ship[0]`."""
    simulate_weapon(craft[0], ship[0], rules[0], path)
