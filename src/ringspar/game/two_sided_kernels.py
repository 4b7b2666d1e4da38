"""The compiled loops over a batch of two-sided games.

The arrays are those of kernels.py, and `turns` [size]. `fleets` always has an axis of ships.
"""

from ringspar.core.arrays import Bools, Doubles, Floats
from ringspar.game.compiler import jitable, kernel
from ringspar.game.defence_encoding import decode_target, write_ship_observation
from ringspar.game.encoding import decode_actions
from ringspar.game.interceptors import can_launch, launch_interceptor, launch_interceptors
from ringspar.game.spaces import WAIT_CHOICE
from ringspar.game.state import Outcome, Record, Records
from ringspar.game.tick import begin_tick, finish_tick


@kernel
def apply_actions(
    games: Records,
    teams: Records,
    fleets: Records,
    tracks: Records,
    timers: Doubles,
    rules: Records,
    turns: Records,
    actions: Floats,
    choices: Floats,
) -> None:
    """Read the choice of the ship that paused a game, or else the aircraft's actions."""
    for slot in range(len(games)):
        game, turn = games[slot], turns[slot]
        if game.outcome != Outcome.PLAYING.value:
            continue
        team = teams[slot][: game.aircraft_count]
        if not turn.is_paused:
            decode_actions(team, actions[slot])
            turn.ticks_left = rules[0].ticks_per_decision
            continue
        choice = choices[slot, turn.ship]
        turn.is_waiting[turn.ship] = choice == WAIT_CHOICE
        target = decode_target(choice, turn.ship, team, tracks[slot])
        if target >= 0:
            ship, track = fleets[slot, turn.ship], tracks[slot, target, turn.ship]
            track_timers = timers[slot, target, turn.ship]
            launch_interceptor(target, ship, track, track_timers, game, team, rules[0])
        turn.is_paused = False
        turn.ship += 1


@kernel
def advance_turns(
    games: Records,
    teams: Records,
    fleets: Records,
    tracks: Records,
    timers: Doubles,
    rules: Records,
    turns: Records,
    is_built_in: Bools,
    tick_count: int,
) -> None:
    """Finish up to `tick_count` ticks of each game, or fewer if either side needs an action."""
    for slot in range(len(games)):
        game, turn = games[slot], turns[slot]
        team, fleet = teams[slot][: game.aircraft_count], fleets[slot][: game.ship_count]
        for _ in range(min(tick_count, turn.ticks_left)):
            if game.outcome != Outcome.PLAYING.value:
                break
            if not turn.is_mid_tick:
                begin_tick(game, team, fleet, tracks[slot], timers[slot], rules[0])
                turn.is_mid_tick, turn.ship = True, 0
            if is_built_in[slot]:
                launch_interceptors(game, team, fleet, tracks[slot], timers[slot], rules[0])
            else:
                turn.ship = _find_deciding_ship(turn, game, team, fleet, tracks[slot])
                turn.is_paused = turn.ship < len(fleet)
            if turn.is_paused:
                break
            finish_tick(game, team, fleet, rules[0])
            turn.is_mid_tick = False
            turn.ticks_left -= 1


@jitable
def _find_deciding_ship(
    turn: Record, game: Record, team: Records, fleet: Records, tracks: Records
) -> int:
    """The first ship from `turn.ship` that can launch and has a target, or `len(fleet)`."""
    for ship_index in range(turn.ship, len(fleet)):
        if can_launch(fleet[ship_index], game):
            for index in range(len(team)):
                is_ignored = turn.is_waiting[ship_index] and team[index].incoming_count > 0
                if tracks[index, ship_index].detected and not is_ignored:
                    return ship_index
    return len(fleet)


@kernel
def write_ship_observations(
    games: Records,
    teams: Records,
    fleets: Records,
    tracks: Records,
    timers: Doubles,
    rules: Records,
    turns: Records,
    observations: Floats,
    masks: Bools,
    needs_action: Bools,
) -> None:
    """Write the rows of the ships that decide. The last three arrays have a row for each ship."""
    for row in range(len(needs_action)):
        slot, ship_index = divmod(row, fleets.shape[1])
        game, turn = games[slot], turns[slot]
        needs_action[row] = turn.is_paused and turn.ship == ship_index
        if needs_action[row]:
            team, fleet = teams[slot][: game.aircraft_count], fleets[slot][: game.ship_count]
            out, mask = observations[row], masks[row]
            write_ship_observation(
                ship_index, game, team, fleet, tracks[slot], timers[slot], rules[0], out, mask
            )
