"""One tick of one game: the rules in their order, and termination (rule 6)."""

from ringspar.core.arrays import Doubles
from ringspar.game.compiler import jitable
from ringspar.game.detection import update_detection
from ringspar.game.flight import move_aircraft
from ringspar.game.interceptors import advance_interceptors, launch_interceptors
from ringspar.game.state import NEVER, Outcome, Record, Records
from ringspar.game.weapon import advance_hold, simulate_weapon


@jitable
def advance_tick(
    game: Record, team: Records, fleet: Records, tracks: Records, timers: Doubles, rules: Record
) -> None:
    begin_tick(game, team, fleet, tracks, timers, rules)
    launch_interceptors(game, team, fleet, tracks, timers, rules)
    finish_tick(game, team, fleet, rules)


@jitable
def begin_tick(
    game: Record, team: Records, fleet: Records, tracks: Records, timers: Doubles, rules: Record
) -> None:
    """The rules that precede the launches."""
    game.tick += 1
    for ship_index in range(len(fleet)):
        ship = fleet[ship_index]
        ship.x += ship.vx
        ship.z += ship.vz
    # Within a tick, rules 1 to 4 do not let one aircraft affect another.
    for index in range(len(team)):
        craft = team[index]
        move_aircraft(craft, rules)
        update_detection(craft, tracks[index], game, fleet, rules)
        if advance_hold(craft, game, rules):
            _release_weapon(craft, fleet[craft.ship], game, rules)
            if game.first_to_release < 0:
                game.first_to_release, game.is_escaping = index, True
        if craft.incoming_count:
            advance_interceptors(craft, tracks[index], timers[index], rules)


@jitable
def finish_tick(game: Record, team: Records, fleet: Records, rules: Record) -> None:
    if game.is_escaping:
        _measure_escape(game, team[game.first_to_release], len(team))
    _update_outcome(game, team, fleet, rules)


@jitable
def _release_weapon(craft: Record, ship: Record, game: Record, rules: Record) -> None:
    craft.release += 1
    ship.is_targeted = True
    flight_ticks, craft.weapon_hits = simulate_weapon(craft, ship, rules, None)
    craft.weapon_ends_at = game.tick + flight_ticks
    if craft.weapon_hits and craft.weapon_ends_at < ship.hit_at:
        ship.hit_at = craft.weapon_ends_at


@jitable
def _measure_escape(game: Record, craft: Record, team_size: int) -> None:
    """Update the metrics until the detection period of the first release ends."""
    game.is_escaping = craft.detected
    if craft.detected:
        game.exposure_ratio = craft.period_ticks / craft.life_cycle
        for index in range(team_size):
            game.escape_launches[index] = craft.period_launches[index]


@jitable
def _update_outcome(game: Record, team: Records, fleet: Records, rules: Record) -> None:
    are_all_targeted = are_all_hit = True
    for ship_index in range(len(fleet)):
        are_all_targeted &= fleet[ship_index].is_targeted
        are_all_hit &= fleet[ship_index].hit_at < NEVER
    is_shot_down = has_left_band = is_out_of_range = is_detected = has_incoming = False
    for index in range(len(team)):
        craft = team[index]
        is_shot_down |= craft.is_shot_down
        has_left_band |= craft.y < rules.min_altitude or craft.y > rules.max_altitude
        is_out_of_range |= craft.range > rules.max_range
        is_detected |= craft.detected
        has_incoming |= craft.incoming_count > 0
    game.detected_ticks += is_detected
    if is_shot_down:
        game.outcome = Outcome.SHOT_DOWN.value
    elif has_left_band:
        game.outcome = Outcome.LEFT_ALTITUDE_BAND.value
    elif is_out_of_range:
        game.outcome = Outcome.OUT_OF_RANGE.value
    elif are_all_targeted and not is_detected and not has_incoming:
        game.outcome = Outcome.SUCCESS.value if are_all_hit else Outcome.WEAPON_MISSED.value
    elif game.tick >= rules.time_limit:
        game.outcome = Outcome.TIME_LIMIT.value
