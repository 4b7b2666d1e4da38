"""Sessions, views and controls, without a server."""

import json
from contextlib import ExitStack, closing, suppress

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from ringspar.config.play import PlayConfig
from ringspar.core.actions import ActionCodec
from ringspar.errors import RingsparError
from ringspar.game.play.picture import Snapshot, describe_picture, update_track_numbers
from ringspar.game.state import AIRCRAFT, NEVER, SHIP, TRACK
from ringspar.play.controls import ControlMap
from ringspar.play.levels import ADAPTIVE, AdaptiveLevel, LevelMenu, load_level_menu
from ringspar.play.messages import MessageError, parse_message
from ringspar.play.rendered_view import RenderedView
from ringspar.play.session import Session
from ringspar.recordings.directory import load_recordings
from ringspar.runs import open_policy_source
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config
from ringspar.scenarios.sides import describe_sides
from ringspar.status import LEVEL_NAMES
from tests.support.graded_runs import write_graded_run
from tests.support.play import RACE, VISIBLE_FLEET
from tests.support.playable_games import JUMP, RUN, STAY
from tests.support.policies import make_policy_for_spaces, make_random_policy

MIXED_SPACE = spaces.Dict(
    gas=spaces.Box(0, 1), gear=spaces.Discrete(3, start=-1), lights=spaces.MultiBinary(2)
)
MIXED_SPACES = make_policy_for_spaces(spaces.Box(0, 1), MIXED_SPACE).spaces


@pytest.fixture
def open_session(tmp_path):
    def open_session(name, settings=None, level=ADAPTIVE):
        scenario = load_scenario(config := resolve_config(name, settings or {}))
        view = scenario.create_play_view(None) or RenderedView(config, None)
        cleanup.enter_context(closing(view))
        policies = {side.name: make_random_policy(side.spaces) for side in view.env.sides}
        menu = LevelMenu(dict.fromkeys(LEVEL_NAMES, policies), LEVEL_NAMES, level)
        return Session(view, menu, scenario.spec.initial_conditions, 0, tmp_path / "recordings")

    with ExitStack() as cleanup:
        yield open_session


def send_message(session, message_type, **fields):
    session.handle_message(parse_message(json.dumps({"type": message_type} | fields)))


def finish_game(session, control=None):
    if control is not None:
        send_message(session, "press", control=control)
    send_message(session, "resume")
    while session.get_interval() is not None:
        session.advance_frame()
    return session.get_state()


def test_adaptive_level_follows_results_and_selection_waits_for_next_game(open_session):
    session, levels = open_session(RACE, {"env.kwargs.length": 5}), []
    for control in (RUN, STAY, STAY, RUN):
        levels.append(finish_game(session, control)["level"])
        send_message(session, "new_game")
    assert levels == ["medium", "hard", "medium", "easy"]
    send_message(session, "level", level="hard")
    assert session.get_state()["level"] == "hard"
    session.advance_frame()
    send_message(session, "level", level="easy")
    state = finish_game(session)
    assert (state["level"], state["score"]) == ("hard", {"win": 2, "loss": 3})


def test_truncated_zero_sum_game_is_decided_by_its_return(open_session):
    session, outcomes = open_session("classic/rps_v2", {"env.kwargs.max_cycles": 1}), {}
    for game_index in range(6):
        state = finish_game(session, game_index % 3)
        outcomes[state["return"]] = state["outcome"]
        send_message(session, "new_game")
    assert outcomes == {-1: "loss", 0: "draw", 1: "win"}


@pytest.mark.parametrize(
    "win_rates", [(0.9, 0.6, 0.1), (0.95, 0.9, 0.3), (0.7, 0.2, 0), (0.5, 0.2, 0), (1, 0.8, 0.5)]
)
def test_adaptive_win_rate_is_near_a_half(win_rates):
    adaptive, wins = AdaptiveLevel(LEVEL_NAMES), []
    for draw in np.random.default_rng(0).random(4000):
        wins.append(draw < win_rates[LEVEL_NAMES.index(adaptive.level)])
        adaptive.record_outcome("win" if wins[-1] else "loss")
    assert np.mean(wins) == pytest.approx(0.5, abs=0.07)


def test_menu_has_the_runs_levels(tmp_path):
    directory = write_graded_run(run := tmp_path / "run", [(p, p) for p in (0.2, 0.5, 0.9)])
    with closing(load_scenario(directory.config).make_env(1)) as env:
        sides = describe_sides(env)[::-1]  # the player is blue
    menu = load_level_menu(open_policy_source(run), sides, is_adaptive=True)
    assert (menu.initial, menu.names) == (ADAPTIVE, [ADAPTIVE, *LEVEL_NAMES, "best"])
    for level, policies in menu.policies.items():
        source = open_policy_source(f"{run}@{level}")
        assert policies["red"].to_bytes() == source.load_policy().to_bytes()
        assert load_level_menu(source, sides, is_adaptive=False).initial == level


def test_initial_level_does_not_weaken_the_players_allies(tmp_path, caplog):
    directory = write_graded_run(run := tmp_path / "run", [(p, p) for p in (0.2, 0.5, 0.9)])
    with closing(load_scenario(directory.config).make_env(1)) as env:
        sides = describe_sides(env)[::-1]  # the player is blue
    menu = load_level_menu(open_policy_source(f"{run}@easy"), sides, is_adaptive=False)
    assert menu.names == [ADAPTIVE, *LEVEL_NAMES, "best"] and "side blue" not in caplog.text
    assert {policies["blue"].provenance.updates for policies in menu.policies.values()} == {300}
    assert menu.policies[menu.initial]["red"].provenance.updates < 300


def test_recording_has_only_the_players_allowed_actions(open_session, tmp_path):
    session = open_session(RACE, {"env.kwargs.runner_count": 2})
    for control in (JUMP, RUN, JUMP):  # each is released before its step
        send_message(session, "press", control=control)
        send_message(session, "release", control=control)
        session.advance_frame()
    send_message(session, "press", control=RUN)
    session.advance_frame()
    (recording,) = load_recordings(tmp_path / "recordings")
    (trajectory,) = recording.trajectories
    assert trajectory.actions.ravel().tolist() == [STAY, RUN, JUMP, RUN]


def test_pause_releases_controls(open_session):
    session = open_session(RACE, {"env.kwargs.length": 6})
    send_message(session, "press", control=RUN)
    session.advance_frame()
    send_message(session, "pause")
    assert session.get_interval() is None
    assert finish_game(session)["outcome"] == "loss"


def test_fault_and_failed_recording_end_only_one_game(open_session, tmp_path, caplog):
    session = open_session(RACE, {"env.kwargs": {"faulty_position": 2, "length": 3}})
    state = finish_game(session, RUN)
    assert "tripped" in state["error"] and not state["score"]
    (tmp_path / "recordings").write_text("")
    send_message(session, "new_game")
    assert session.get_state()["error"].startswith("game 1 was not saved: cannot create")
    assert "game 1 was not saved" in caplog.text
    send_message(session, "new_game")
    state = finish_game(session)
    assert "cannot create" in state["error"] and state["outcome"] == "loss"


def test_one_sided_game_waits_for_each_composed_move(open_session, tmp_path):
    settings = {"env.kwargs": {"modes": ["ansi"], "fps": 2, "length": 3}}
    session = open_session("tests.support.rendered_envs:Slider", settings)
    low, high, submit = range(3)
    for controls in ([low, high], [low, low], [low]):
        for control in controls:
            assert finish_game(session, control)["phase"] == "waiting"
        state = finish_game(session, submit)
    assert state["outcome"] == "win"
    (recording,) = load_recordings(tmp_path / "recordings")
    assert recording.trajectories[0].actions.ravel().tolist() == [1, 0, -1]


def test_selected_track_is_the_only_target(open_session):
    session = open_session("fleet", VISIBLE_FLEET)
    while len(session.get_state()["frame"]["tracks"]) < 3:
        send_message(session, "new_game")
    tracks = finish_game(session, 3)["frame"]["tracks"]
    assert [track["number"] for track in tracks if track["interceptors"]] == [3]


def test_hidden_aircraft_give_identical_states(open_session):
    hidden = {"game.start_altitude": [150, 150], "game.start_range": [110_000, 110_000]}
    states = []
    for aircraft in (1, 4):
        session = open_session("pair", hidden | {"game.aircraft": aircraft})
        send_message(session, "press", control=1)
        session.advance_frame()
        states.append(session.get_state() | {"enabled": None})
    assert states[0] == states[1] and states[0]["frame"]["tracks"] == []


@given(st.lists(st.booleans(), min_size=4, max_size=4), st.permutations(range(4)))
def test_picture_depends_only_on_detected_aircraft(is_detected, order):
    def describe_state(indices, hit_at):
        team, fleet = np.zeros(4, AIRCRAFT), np.zeros(1, SHIP)
        team["detected"], team["x"], team["nearest_range"] = is_detected, range(4), range(4)
        team["release"], fleet["hit_at"] = hit_at < NEVER, hit_at
        snapshot = Snapshot(5, team[indices], fleet, np.zeros((4, 1), TRACK), np.zeros((4, 1, 1)))
        return describe_picture(snapshot, update_track_numbers({}, snapshot))

    assert describe_state(list(order), 6) == describe_state(np.flatnonzero(is_detected), NEVER)


def test_default_controls_cover_a_nested_space():
    controls = [binding.control for binding in ControlMap(MIXED_SPACES, PlayConfig()).bindings]
    assert controls == [
        ("gas = 1", ("ArrowRight",)),
        ("gear = 0", ("1",)),
        ("gear = 1", ("2",)),
        ("lights[0] = 1", ("3",)),
        ("lights[1] = 1", ("4",)),
    ]


def test_configured_controls_combine():
    idle = {"gas": 0, "gear": 0, "lights": [0, 0]}
    changes = {"Gas": {"gas": 0.5}, "Reverse": {"gear": -1}}
    controls = [{"label": label, "action": idle | change} for label, change in changes.items()]
    control_map = ControlMap(MIXED_SPACES, PlayConfig(controls=controls, idle_action=idle))
    action = control_map.compose_action([0, 1], np.ones(7, np.bool_))
    decoded = ActionCodec(MIXED_SPACES).decode_actions(action)
    assert (decoded["gas"], decoded["gear"]) == (0.5, -1)
    duplicates = [control | {"keys": [key]} for control, key in zip(controls, "aA", strict=True)]
    with pytest.raises(RingsparError, match="each key once"):
        ControlMap(MIXED_SPACES, PlayConfig(controls=duplicates))


@given(st.lists(st.integers(0, 4)), st.lists(st.booleans(), min_size=7, max_size=7))
def test_composed_action_is_never_masked(indices, mask):
    codec = ActionCodec(MIXED_SPACES)
    mask = codec.fill_empty_branches(np.array(mask))
    action = ControlMap(MIXED_SPACES, PlayConfig()).compose_action(indices, mask)
    assert codec.is_allowed(action, mask) and MIXED_SPACE.contains(codec.decode_actions(action))


_VALUES = st.none() | st.integers() | st.floats() | st.sampled_from(["press", "speed", "level"])
_FIELDS = st.dictionaries(st.sampled_from(["type", "control", "speed", "level"]), _VALUES)


@given(st.binary() | _FIELDS.map(json.dumps))
def test_parser_raises_only_its_own_error(data):
    with suppress(MessageError):
        parse_message(data)
