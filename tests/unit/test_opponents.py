"""Who plays each side of an episode, and scripted opponents."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.config.model import AgentConfig
from ringspar.core.actions import ActionCodec
from ringspar.core.initial_conditions import BUILT_IN_OPPONENT, DEFAULT_OPPONENT
from ringspar.core.spaces import Spaces
from ringspar.envs.contract import AgentGroup, Step
from ringspar.envs.episode_runner import EpisodeRunner
from ringspar.envs.lineup import Lineup
from ringspar.envs.players import Player
from ringspar.envs.read_spaces import read_spaces
from ringspar.envs.scripted import load_script
from ringspar.errors import RingsparError
from ringspar.evaluation.job import EvaluationJob
from ringspar.policy.checkpoint import Checkpoint
from tests.support import toy_games
from tests.support.game_episodes import TOYS, create_conditions, make_game_env, play_episodes

TIC_TAC_TOE, CALLER, UNWRITTEN = "classic/tictactoe_v3", "caller", 9
ACTION_SPACES = [
    spaces.Box(-0.1, 0.3, (2, 2)),
    spaces.Box(1, 1, ()),
    spaces.Discrete(3, start=-1),
    spaces.MultiBinary(2),
    spaces.Dict(
        aim=spaces.Box(-3, 5, (2,), np.float64),
        keys=spaces.Tuple([spaces.MultiDiscrete([2, 4]), spaces.Box(0, 1, (1,))]),
    ),
]


class ConstantPlayer(Player):
    def __init__(self, value, agents):
        super().__init__(agents)
        self.value = value

    def write_actions(self, is_acting, actions, rng):
        actions[is_acting] = self.value


def create_codec(space):
    env = SimpleNamespace(observation_space=spaces.Discrete(1), action_space=space)
    return ActionCodec(read_spaces(env))


def identify_player(lineup, agents, slot):
    """The constant that a player writes to the slot, or else "built-in", "random" or CALLER."""
    count = len(agents.observations)
    actions = np.full((count, 1), UNWRITTEN, np.float32)
    lineup.write_actions(actions, np.ones(agents.size, bool), np.random.default_rng(0))
    step = Step(np.zeros(count), *np.ones((3, count), bool), {})
    is_callers = lineup.filter_step(step).acted.reshape(agents.size, -1)[slot]
    values = actions.reshape(agents.size, -1)[slot]
    is_built_in = agents.is_built_in is not None and agents.is_built_in[slot]
    assert is_callers.all() == is_callers.any() == (values[0] == UNWRITTEN and not is_built_in)
    if is_built_in or is_callers.all():
        return "built-in" if is_built_in else CALLER
    return "random" if abs(values[0]) <= 1 else values[0]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    flags=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    assignments=st.lists(st.tuples(st.integers(0, 2), st.integers(-1, 4), st.integers(0, 1))),
)
def test_lineup_selects_the_first_player_that_exists(flags, assignments):
    has_caller, has_built_in, has_default = flags
    agents = AgentGroup(Spaces.create_flat(1, 1), 3, agent_count=2, name="blue")
    agents.is_built_in = np.zeros(3, bool) if has_built_in else None
    # Opponent 3 plays only another side, and opponent 4 is not in the pool.
    pool = {key: {"blue": partial(ConstantPlayer, 10 + key)} for key in range(not has_default, 3)}
    pool[3] = {"red": partial(ConstantPlayer, 13)}
    fallback = CALLER if has_caller else 10 if has_default else "built-in"
    fallback = "random" if fallback == "built-in" and not has_built_in else fallback
    lineup, expected = Lineup(agents, 1, has_caller=has_caller), {}
    for slot, opponent_id, own_side in assignments:
        lineup.assign_players(np.array([slot]), np.array([[opponent_id, own_side]]), pool)
        players = {1: 11, 2: 12} | ({BUILT_IN_OPPONENT: "built-in"} if has_built_in else {})
        expected[slot] = players.get(opponent_id, fallback) if own_side == 0 else fallback
        assert {slot: identify_player(lineup, agents, slot) for slot in expected} == expected


def test_runner_reports_transitions_only_for_the_callers_agents():
    with make_game_env(TIC_TAC_TOE, 3) as env:
        script = load_script(f"{TOYS}:play_first_choice")
        pool = {5: dict.fromkeys(["player_1", "player_2"], script)}
        runner = EpisodeRunner(env, {0: None, 1: None}, pool)
        matchups = np.array([[DEFAULT_OPPONENT, 0], [5, 0], [5, 1]])
        runner.enqueue_conditions(replace(create_conditions(range(3)), matchups=matchups))
        runner.start_episodes()
        counts = np.zeros((2, 3), int)
        while not runner.is_done:  # the caller plays the last free square
            last_squares = [8 - side.action_masks[:, ::-1].argmax(1) for side in env.sides]
            step = runner.step(*np.float32(last_squares)[..., None])
            counts += [step.acted, step.other_sides[0].acted]
        episodes = runner.take_episodes()
    assert counts.tolist() == [[4, 3, 0], [3, 0, 2]]
    assert episodes.lengths.tolist() == [7, 5, 5]
    assert episodes.returns.tolist() == (-episodes.metrics["return/player_2"]).tolist() == [1] * 3


def test_policy_plays_the_same_as_the_caller_and_as_an_opponent():
    returns = []
    for main_side in ("player_1", "player_2"):
        with make_game_env(TIC_TAC_TOE, league__main_side=main_side) as env:
            spec = AgentConfig(history_length=2, hidden=(8,)).build_network_spec(env.spaces)
            policy = Checkpoint.create_untrained(spec, 0).policy()
            pool = {DEFAULT_OPPONENT: {env.other_sides[0].name: policy}}
            episodes = EvaluationJob(policy, env, create_conditions(range(5)), pool).run()
            assert len(set(episodes.lengths)) == 1  # no history outlives its episode
            returns.append(episodes.returns)
    assert (returns[0] == -returns[1]).all()


@pytest.mark.parametrize("name", ["Brawl", "TurnBrawl"])
def test_script_receives_the_raw_observation_and_its_keywords(monkeypatch, name):
    agents = set()

    def record_call(observation, agent, rng, action_mask):
        assert observation["action_mask"].tolist() == action_mask.tolist()
        agents.add(agent)
        return spaces.Discrete(3, seed=int(rng.integers(9))).sample(action_mask)

    monkeypatch.setattr(toy_games, "record_call", record_call, raising=False)
    pool = {DEFAULT_OPPONENT: {"blue": load_script(f"{TOYS}:record_call")}}
    with make_game_env(f"{TOYS}:{name}") as env:
        assert not play_episodes(env, range(8), pool)[1]
        pool[DEFAULT_OPPONENT]["blue"] = load_script(f"{TOYS}:play_last_choice")
        assert not play_episodes(env, range(2), pool)[1]
    assert agents == {"blue_0", "blue_1"}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("play_masked_choice", "failed as b: it returned 1, which action_mask forbids"),
        ("play_unknown_choice", "expected action to be an integer from 0 to 1, got 2"),
        ("play_nothing", "expected action to be a number, got None"),
        ("raise_error", r"KeyError: 'plan' \(toy_games.py:\d+\)"),
        ("hang", "it hung for longer than env.step_timeout_seconds"),
        ("require_board", "missing a required argument: 'board'"),
        ("missing", "has no function"),
        ("AGENTS", "has no function"),
        ("a.b", "expected an opponent as MODULE:FUNCTION"),
    ],
)
def test_script_error_names_the_function(function, message):
    timeout = 0.2 if function == "hang" else 30
    with (
        make_game_env(f"{TOYS}:Payoffs", env__step_timeout_seconds=timeout) as env,
        pytest.raises(RingsparError, match=message) as raised,
    ):
        play_episodes(env, [0], {DEFAULT_OPPONENT: {"b": load_script(f"{TOYS}:{function}")}})
    assert function in str(raised.value) and "\n" not in str(raised.value)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(space=st.sampled_from(ACTION_SPACES), seed=st.integers(0, 2**31))
def test_encode_action_inverts_decode_actions(space, seed):
    codec, rng = create_codec(space), np.random.default_rng(seed)
    unit_actions = codec.sample_actions(rng, np.ones((1, codec.choice_count), bool), bound=1.5)
    [action] = codec.decode_rows(unit_actions)
    [decoded] = codec.decode_rows(codec.encode_action(action)[None])
    assert space.contains(decoded)
    assert spaces.flatten(space, decoded) == pytest.approx(spaces.flatten(space, action), abs=1e-6)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    space=st.sampled_from(ACTION_SPACES),
    action=st.recursive(
        st.none() | st.floats() | st.integers() | st.just("1"),
        lambda inner: (
            st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["aim", "keys"]), inner)
        ),
        max_leaves=5,
    ),
)
def test_encode_action_returns_a_valid_action_or_a_clear_error(space, action):
    codec = create_codec(space)
    try:
        unit_action = codec.encode_action(action)
    except RingsparError as error:
        assert str(error).startswith("expected")
    else:
        assert space.contains(codec.decode_rows(unit_action[None])[0])
