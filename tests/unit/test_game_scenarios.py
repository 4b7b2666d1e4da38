"""How a name resolves to a game or a class, what a worker may call, and `check` on games."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path

import gymnasium
import pytest

from ringspar.envs.allow import build_allow_list, check_scenario_allowed, check_scripts_allowed
from ringspar.errors import RingsparError
from ringspar.scenarios.check import check_scenario
from ringspar.scenarios.registry import load_scenario
from ringspar_worker.environments import open_environments
from tests.support import toy_games
from tests.support.game_episodes import TOYS, create_config, make_game_env

CART_POLE = "gymnasium.envs.classic_control:CartPoleEnv"


def make_allowed_env(name, allow_list):
    check_scenario_allowed(name, allow_list)
    scenario = load_scenario(create_config(name))
    scenario.allow_list = allow_list
    return closing(scenario.make_env(1))


def open_worker_environments(name, **settings):
    with ExitStack() as cleanup:
        config = create_config(name, agent__envs=2, evaluation__episodes=2, **settings)
        return open_environments(load_scenario(config), cleanup)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "sides"),
    [
        ("pettingzoo.classic.connect_four_v3:env", ["player_0", "player_1"]),
        ("mpe2.simple_tag_v4:parallel_env", ["adversary", "agent"]),
        ("mpe2.simple_tag_v4:env", ["adversary", "agent"]),
        (f"{TOYS}:make_payoffs", ["a", "b"]),
        (CART_POLE, ["agent"]),
    ],
)
def test_local_run_allows_its_class_or_function(name, sides):
    with make_allowed_env(name, build_allow_list(name)) as env:
        assert [side.name for side in env.sides] == sides


def test_function_may_return_a_wrapped_gymnasium_environment(monkeypatch):
    monkeypatch.setattr(toy_games, "make", lambda g: gymnasium.make("Pendulum-v1", g=g), False)
    with make_game_env(f"{TOYS}:make", env__kwargs={"g": 3.0}) as env:
        assert env.spaces.observation_size == 3


def test_registered_id_takes_precedence(monkeypatch):
    monkeypatch.setattr(toy_games, "Pendulum", toy_games.Payoffs, raising=False)
    with make_game_env(f"{TOYS}:Pendulum") as env:
        assert not env.other_sides


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        (f"{TOYS}:Payofs", {}, r"did you mean Payoffs\?"),
        ("classic/tictactoe_v1", {}, r"did you mean classic/tictactoe-v3\?"),
        (f"{TOYS}:AGENTS", {}, "must be a class or a function, got a tuple"),
        (f"{TOYS}:make_number", {}, "must make a gymnasium.Env, .* got int"),
        (CART_POLE, {"league__enabled": True}, "league.enabled needs opponents"),
        ("Pendulum-v1", {"league__opponents": ["random"]}, "league.opponents needs opponents"),
        ("Pendulum-v1", {"sides": {"a": ["b"]}}, r"\[sides\] applies to a PettingZoo game"),
        ("solo", {"sides": {"a": ["b"]}}, "sides must be empty"),
    ],
)
def test_unusable_name_or_setting_is_reported(name, settings, message):
    with pytest.raises(RingsparError, match=message):
        make_game_env(name, **settings)


def test_settings_resolve_without_an_import():
    config = create_config("no_such_module:Game", league__main_side="b", sides={"b": ["x"]})
    assert not config.league.enabled and config.sides == {"b": ("x",)}


def test_league_can_be_enabled_for_a_game():
    scenario = load_scenario(create_config(f"{TOYS}:Payoffs", league__enabled=True))
    with closing(scenario.make_env(1)) as env:
        assert env.other_sides and not scenario.spec.opponents


def test_allowed_module_covers_only_the_environment_classes_that_it_defines():
    for name, entry in (("Payoffs", TOYS), ("make_payoffs", f"{TOYS}:make_payoffs")):
        with make_allowed_env(f"{TOYS}:{name}", [entry]):
            pass
    for name, entry in [
        ("make_payoffs", TOYS),
        ("ParallelEnv", TOYS),  # which the module imports
        ("Payoffs", f"{TOYS}:make_payoffs"),
    ]:
        with pytest.raises(RingsparError, match="allow-list"):
            make_allowed_env(f"{TOYS}:{name}", [entry])
    with pytest.raises(RingsparError, match=r"must make a gymnasium\.Env"):
        make_allowed_env(f"{TOYS}:_RandomRules", [TOYS])


def test_scripted_opponent_needs_its_own_entry():
    opponents = ["random", "runs/old", "bots:play"]
    assert build_allow_list("classic/rps_v2", opponents) == ["bots:play"]
    check_scripts_allowed(opponents, ["bots:play"])
    with pytest.raises(RingsparError, match="'bots:play' is not on this worker's allow-list"):
        check_scripts_allowed(opponents, ["bots", "bots:other"])


def test_source_digest_covers_the_game_and_its_scripted_opponents(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    game, script = tmp_path / "digest_game.py", tmp_path / "digest_bot.py"
    game.write_text(f"from {TOYS} import Payoffs\n")
    script.write_text("def play(observation):\n    return 0\n")
    digests = []
    for edited in (game, script, tmp_path / "unused.py", game):
        opened = open_worker_environments(
            "digest_game:Payoffs", league__opponents=["digest_bot:play"]
        )
        digests.append(opened.source_digest)
        with edited.open("a") as file:
            file.write("# edited\n")
    del sys.modules["digest_game"], sys.modules["digest_bot"]
    assert len(set(digests)) == 3 and digests[2] == digests[3]


def test_sweep_space_has_the_games_arguments():
    space = load_scenario(create_config(f"{TOYS}:Brawl")).get_sweep_space()
    assert "env.kwargs.death_rate" in space.names


def test_worker_warns_of_inconsistent_rewards():
    assert not open_worker_environments(f"{TOYS}:TurnBrawl").warnings
    [warning] = open_worker_environments(f"{TOYS}:UnclearedRewards").warnings
    assert "set self._cumulative_rewards[agent] = 0" in warning


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("classic/tictactoe_v3", {"league__opponents": [f"{TOYS}:play_first_choice"]}),
        (f"{TOYS}:Brawl", {"env__action_repeat": 2}),
        (f"{TOYS}:TurnBrawl", {"env__kwargs": {"has_info_mask": True}}),
        (f"{TOYS}:Payoffs", {"env__options": {"level": [0, 1]}}),
        ("strait:Strait", {"league__opponents": ["strait:pick_richest_channel"]}),
    ],
)
def test_check_accepts_a_correct_game(monkeypatch, name, settings):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    findings = check_scenario(create_config(name, **settings))
    assert [finding for finding in findings if finding.level != "note"] == []


@pytest.mark.parametrize(
    ("name", "settings", "level", "message"),
    [
        ("UnclearedRewards", {}, "fault", "but its rewards since its move sum to"),
        ("KeepsFinishedAgents", {}, "fault", "expected step(None) to remove the finished agent"),
        ("Payoffs", {"env__kwargs": {"fault": "stale_agents"}}, "warning", "a stays in agents"),
        ("Payoffs", {"env__kwargs": {"fault": "missing_flag"}}, "warning", "a leaves agents"),
        ("Payoffs", {"env__kwargs": {"info": {"metrics": 3}}}, "warning", "to be a dict"),
        ("Payoffs", {"env__options": {"level": [2, 3]}}, "fault", "a's observation is outside"),
        ("Payoffs", {"env__options": {"wind": [0, 1]}}, "fault", "'wind' makes no difference"),
        ("Payoffs", {"league__opponents": [f"{TOYS}:raise_error"]}, "fault", "raise_error failed"),
        ("Payoffs", {}, "note", "success is a win for the main side"),
        ("Brawl", {}, "note", "the side blue has the agents blue_0, blue_1"),
    ],
)
def test_check_reports_a_finding(name, settings, level, message):
    findings = check_scenario(create_config(f"{TOYS}:{name}", **settings))
    assert [finding.level for finding in findings if message in finding.message] == [level]


def test_check_reports_a_game_that_ignores_the_seed(monkeypatch):
    start_episode = toy_games.Brawl.start_episode
    seeds = iter(range(10**6))
    monkeypatch.setattr(
        toy_games.Brawl, "start_episode", lambda self, _: start_episode(self, next(seeds))
    )
    [fault] = [f for f in check_scenario(create_config(f"{TOYS}:Brawl")) if f.level == "fault"]
    assert "create the game's random generator from seed" in fault.message
