"""The league and the score of a game with several sides, on the simulated cluster."""

from collections import Counter

import numpy as np
import pytest

from ringspar.core.episodes import compute_score, concatenate_episodes
from ringspar.core.initial_conditions import DEFAULT_OPPONENT, NO_REGION
from ringspar.core.spaces import Spaces
from ringspar.league.match import MatchAssignment
from ringspar.league.messages import (
    decode_league_table,
    decode_match_assignment,
    encode_league_table,
    encode_match_assignment,
)
from ringspar.league.score_opponents import describe_score_opponents
from ringspar.league.table import RANDOM_ID, compute_member_id
from ringspar.rpc import wire
from ringspar.scenarios.spec import Side
from tests.support.simulated import SimulatedCluster, make_episodes

EVERY_UPDATES = 90


def start_run(side_names=("red", "blue"), *, target=None, **league):
    spaces = Spaces.create_flat(3, 1)
    cluster = SimulatedCluster(tuple(Side(name=name, spaces=spaces) for name in side_names))
    cluster.create_run(
        league={"every_updates": EVERY_UPDATES, "episodes": 4} | league, target=target
    )
    (worker,) = cluster.add_workers(1)
    worker.updates = 0
    return cluster, worker


def request_round(worker, episode_count=10_000):
    worker.updates += EVERY_UPDATES
    worker.report_results(episodes=make_episodes(np.zeros(episode_count)))
    return worker.play_league()


def play_round(worker, get_gain=lambda member_id: 0):
    """A member's sides gain `get_gain(member_id)`, and the snapshot's side loses it."""
    assignment = request_round(worker)
    if assignment.exploiter_side:
        assert decode_match_assignment(encode_match_assignment(assignment)) == assignment
        worker.put_exploiter(assignment.round)
        assignment = worker.play_league(assignment)
    assert decode_match_assignment(encode_match_assignment(assignment)) == assignment
    match = assignment.match
    cells, indices = np.divmod(np.arange(match.size), match.episodes)
    gains = np.array([member_id and get_gain(member_id) for member_id, _ in match.matchups])[cells]
    own_sides = np.array(match.matchups)[cells, 1]
    main, *others = (
        np.where(own_sides == index, -gains, gains) + (-1.0) ** (indices + index)
        for index in range(len(worker.cluster.sides))
    )
    names = [f"return/{side.name}" for side in worker.cluster.sides[1:]]
    episodes = make_episodes(main, regions=cells, **dict(zip(names, others, strict=True)))
    assert worker.play_league(assignment, episodes).should_store
    worker.put_checkpoint(league_round=assignment.round)
    return match


def sample_matchups(worker):
    batch = worker.fetch_initial_conditions(4000)
    batch = wire.decode_initial_conditions(wire.encode_initial_conditions(batch))
    assert ((batch.regions == NO_REGION) == (batch.get_matchups()[:, 1] != 0)).all()
    counts = Counter(map(tuple, batch.get_matchups().tolist()))
    return {matchup: count / len(batch) for matchup, count in counts.items()}


def test_round_plays_itself_and_each_member_on_each_side():
    cluster, worker = start_run()
    play_round(worker)
    match = play_round(worker)
    table = cluster.get_record().league
    first, (blue, red) = table.agents[0].member_id, table.exploiters
    assert (blue.sides, red.sides) == (["blue"], ["red"])
    assert match.matchups == (
        *[(DEFAULT_OPPONENT, 0), (RANDOM_ID, 0), (RANDOM_ID, 1), (first, 0), (first, 1)],
        *[(blue.member_id, 0), (red.member_id, 1)],
    )
    assert decode_league_table(encode_league_table(table)) == table
    assert sample_matchups(worker) == {(DEFAULT_OPPONENT, 0): 1}  # no member gains


@pytest.mark.parametrize(("gain", "expected_share"), [(0.6, 0.21), (5, 0.4)])
def test_member_that_gains_is_played_up_to_the_pool_share(gain, expected_share):
    cluster, worker = start_run(pool_share=0.4)
    table = cluster.get_record().league
    play_round(worker)
    play_round(worker, lambda member_id: gain * (member_id == table.exploiters[-1].member_id))
    exploiter = table.exploiters[-1]
    expected = {(exploiter.member_id, 1): expected_share, (DEFAULT_OPPONENT, 0): 1 - expected_share}
    assert sample_matchups(worker) == pytest.approx(expected, abs=0.03)
    assert worker.send_heartbeat().league_members == (exploiter,)
    assert table.get_exploiter_gains()["red"].mean == pytest.approx(gain)

    cluster.restart()
    assert worker.join().league_members == (exploiter,)
    assert cluster.get_record().league == table


@pytest.mark.parametrize(("trained_sides", "fixed_share"), [(["red"], 1), (None, 0.5)])
def test_fixed_opponents_always_have_a_share(trained_sides, fixed_share):
    cluster, worker = start_run(opponents=["random", "bots:play"], trained_sides=trained_sides)
    assert sample_matchups(worker)[1, 0] == pytest.approx(fixed_share / 2, abs=0.03)
    play_round(worker, lambda member_id: 5 if member_id == 2 else -5)
    assert sample_matchups(worker)[2, 0] == pytest.approx(fixed_share, abs=0.03)
    record = cluster.get_record()
    assert record.scored_against == "random, bots:play"
    assert len(record.league.exploiters) == (trained_sides is None)


def test_pool_and_files_stay_bounded_and_no_exploiter_is_a_checkpoint():
    cluster, worker = start_run(("red", "blue", "green"), agents=2, exploiters=2)
    table, index = cluster.get_record().league, cluster.get_record().checkpoints
    for _ in range(6):
        play_round(worker, lambda member_id: 2 * (member_id == table.exploiters[0].member_id))
    assert [exploiter.round for exploiter in table.exploiters] == [1, 6]  # the first still gains
    exploiter_ids = {file_id for member in table.exploiters for file_id in member.file_ids}
    assert {file.checkpoint_id for file in index.policy_files} == exploiter_ids
    assert not exploiter_ids & {entry.checkpoint_id for entry in index.entries}
    member_ids = {member.member_id for member in table.list_members()}
    assert len(table.agents) == 2 and {rating.member_id for rating in table.ratings} <= member_ids
    assert {cell.opponent_id for agent in table.agents for cell in agent.cells} <= member_ids


def test_snapshot_that_gains_is_not_evicted():
    cluster, worker = start_run(agents=3, exploiter_share=0)
    table, gaining_id = cluster.get_record().league, compute_member_id("snapshot", 3)
    for _ in range(10):
        play_round(worker, lambda member_id: 2 * (member_id == gaining_id))
    assert len(table.agents) == 3 and {share.member_id for share in table.shares} == {gaining_id}


def test_game_that_proves_not_to_be_zero_sum_has_no_success_rate():
    cluster, worker = start_run()
    wins = make_episodes([1, 1], success=1, draw=0, loss=0, **{"return/blue": -1})
    others = make_episodes([1, -1], **{"return/blue": -1})
    truncated = make_episodes([1, -1], **{"return/blue": [-1, 1]})
    worker.report_results(episodes=wins)
    worker.report_evaluation(others)
    assert cluster.get_record().latest_score.success_rate is None
    # The shards of one evaluation come from several workers.
    score = compute_score(concatenate_episodes([wins, others]))
    assert (score.success_rate, [*score.metrics]) == (None, ["return/blue"])
    assert compute_score(concatenate_episodes([wins, truncated])).success_rate == 0.5


def test_exploiter_of_another_round_is_dropped():
    cluster, worker = start_run()
    assignment = request_round(worker)
    assert assignment.exploiter_updates == 10  # a tenth of all updates
    worker.put_exploiter(assignment.round + 1)
    record = cluster.get_record()
    assert not (record.league.exploiters or record.checkpoints.list_files())


def test_lost_member_is_left_out_of_the_match():
    cluster, worker = start_run(exploiter_share=0)
    play_round(worker)
    record = cluster.get_record()
    record.checkpoints.remove_entries([record.league.agents[0].checkpoint_id])
    assert len(play_round(worker).matchups) == 3


def test_rounds_are_rare_in_a_costly_game_and_large_in_a_cheap_one():
    _, worker = start_run(exploiter_share=0)
    assert [request_round(worker, 50).has_work for _ in range(4)] == [False, False, False, True]
    cluster, worker = start_run(exploiter_share=0)
    worker.episode_seconds = 1e-4
    cluster.advance_time(2, worker)
    assert request_round(worker, 50).match.episodes == pytest.approx(500, abs=1)


@pytest.mark.parametrize(
    "league", [{"pool_share": 0, "exploiter_share": 0}, {"trained_sides": ["red"]}]
)
def test_run_with_no_pool_has_no_rounds(league):
    cluster, worker = start_run(**league)
    assert request_round(worker) == MatchAssignment()
    assert worker.fetch_initial_conditions(4).matchups is None
    assert cluster.get_record().league.rounds == 0


def test_curriculum_ignores_episodes_that_the_main_side_did_not_play():
    cluster, worker = start_run()
    worker.report_results(
        episodes=make_episodes(success=[1, 0, 0], regions=[0, NO_REGION, NO_REGION])
    )
    record = cluster.get_record()
    assert (record.episodes, record.curriculum[0].episodes) == (3, 1)


def test_score_names_a_built_in_player():
    cluster, _ = start_run(trained_sides=["red"])
    record = cluster.get_record()
    spec = record.attempt.spec.model_copy(update={"built_in_sides": ("blue",)})
    assert describe_score_opponents(record.config, spec) == "built-in"


def test_score_names_the_player_of_an_untrained_third_side():
    record = start_run(("red", "blue", "green"), trained_sides=["red", "blue"])[0].get_record()
    assert record.scored_against == "self-play and random" and record.is_scored_in_self_play


@pytest.mark.parametrize(
    ("league", "scored_against"),
    [({}, "self-play"), ({"trained_sides": ["red"]}, "random"), ({"opponents": ["a:b"]}, "a:b")],
)
def test_self_play_result_is_the_latest_weights(league, scored_against):
    cluster, worker = start_run(**league)
    worker.updates = 90
    assert worker.report_evaluation(make_episodes(np.arange(20)))  # the first milestone
    worker.put_checkpoint()
    worker.updates, cluster.now = 100, cluster.now + 1
    is_ranked = scored_against != "self-play"
    assert worker.report_evaluation(make_episodes(np.arange(20) + 100)) == is_ranked
    snapshot_id = worker.put_checkpoint().checkpoint_id
    worker.updates = 150
    worker.report_results(1000)
    cluster.stop_run()
    worker.finish_attempt(
        lambda shard: make_episodes(
            np.arange(shard.episode_count) % 2 + 100 * (shard.checkpoint_id == snapshot_id)
        )
    )
    record = cluster.get_record()
    assert record.scored_against == scored_against and record.checkpoints.best_evaluation.is_final
    assert record.checkpoints.result.updates == (100 if is_ranked else 150)
    warnings = [warning for warning in record.warnings if "RUN@latest" in warning]
    expected_warning = (
        "the result is update 100 of 150 for every trained side, selected by the score of red"
        " alone; RUN@latest has the newest policy for blue"
    )
    assert warnings == ([expected_warning] if "opponents" in league else [])
