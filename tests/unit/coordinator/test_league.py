"""The league's state machine, against agents whose win probability is a formula."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.core.initial_conditions import BUILT_IN_OPPONENT
from ringspar.errors import RingsparError
from ringspar.game.doctrine import MIN_DOCTRINE, NEAREST_FIRST, Doctrine
from ringspar.league.match import Match, MatchAssignment
from ringspar.league.messages import (
    decode_league_table,
    decode_match_assignment,
    encode_league_table,
    encode_match_assignment,
)
from ringspar.league.search import CrossEntropySearch
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config
from ringspar_coordinator.errors import ConflictError
from tests.support.simulated import SimulatedCluster, make_episodes

EVERY_UPDATES = 100


def get_win_probability(doctrine):
    """An agent that relies on ships that fire at any altitude, and at the lowest first."""
    return 1 - 0.4 * doctrine.hold_altitude / 600 - 0.4 * max(doctrine.by_altitude, 0)


def play_match(match, agent):
    """The agent beats every opponent that is not a parameter set."""
    cells, indices = np.divmod(np.arange(match.size), match.episodes)
    by_cell = [
        *(agent(Doctrine.from_row(row)) for row in match.opponents),
        *[1] * len(match.matchups),
    ]
    probabilities = np.array(by_cell)[cells]
    success = (indices + 0.5) / match.episodes < probabilities
    other_returns = {"return/defence": -probabilities}
    return make_episodes(probabilities, success=success, regions=cells, **other_returns)


def start_league(count=1, **league):
    cluster = SimulatedCluster()
    cluster.create_run(scenario="fleet", league={"every_updates": EVERY_UPDATES} | league)
    return cluster, *cluster.add_workers(count)


def play_round(worker, agent=get_win_probability):
    worker.updates += EVERY_UPDATES
    assignment = worker.play_league()
    while assignment.match:
        assignment = worker.play_league(assignment, play_match(assignment.match, agent))
    assert assignment.should_store
    return worker.put_checkpoint(league_round=assignment.round)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 2**32))
def test_search_converges_on_a_weakness(seed):
    space = load_scenario(resolve_config("fleet", {})).spec.opponents
    search = CrossEntropySearch(space, 32, [seed], known=[NEAREST_FIRST.to_row()])
    assert search.candidates[0] == NEAREST_FIRST.to_row()
    for _ in range(6):
        match = Match(search.candidates, 50, 0)
        search.update_candidates(match.summarize_episodes(play_match(match, get_win_probability)))
    assert get_win_probability(Doctrine.from_row(search.best)) < 0.23


def test_round_adds_an_exploiter_that_training_samples_most():
    cluster, worker = start_league()
    assert cluster.get_record().league.win_rates() == [None]
    checkpoint = play_round(worker)
    table = cluster.get_record().league
    (_, exploiter), (agent,) = table.opponents, table.agents
    assert table.win_rates() == pytest.approx(
        [1, get_win_probability(exploiter.doctrine)], abs=0.02
    )
    assert get_win_probability(exploiter.doctrine) < 0.5
    assert (agent.updates, agent.checkpoint_id) == (worker.updates, checkpoint.checkpoint_id)
    assert not checkpoint.is_live
    sampled = worker.fetch_initial_conditions(4000).parameters[:, -len(MIN_DOCTRINE) :]
    assert (sampled == [*exploiter.parameters.values()]).all(axis=1).mean() == pytest.approx(
        0.75, abs=0.03
    )
    assert len(np.unique(sampled, axis=0)) == pytest.approx(1000, abs=100)  # the rest are random


def test_default_run_rates_its_agents_and_always_plays_parameter_sets():
    cluster, worker = start_league()
    play_round(worker)
    play_round(worker)
    table = cluster.get_record().league
    assert [rating.member_id for rating in table.ratings] == [a.member_id for a in table.agents]
    assert worker.fetch_initial_conditions(50).matchups.tolist() == [[BUILT_IN_OPPONENT, 0]] * 50


def test_parameter_sets_share_the_pool_with_a_trained_defence():
    cluster, worker = start_league(trained_sides=["aircraft", "defence"], exploiter_share=0)
    play_round(worker)
    play_round(worker)
    table = cluster.get_record().league
    kinds = {table.get_member(cell.opponent_id).kind for cell in table.agents[-1].cells}
    assert kinds == {"parameters", "random", "snapshot"}
    assert table.get_returns_against_random() == {"aircraft": 1, "defence": -1}
    best = max(table.ratings, key=lambda rating: rating.value)
    assert best.side == "defence" and table.get_member(best.member_id).kind == "parameters"
    opponent_ids = worker.fetch_initial_conditions(4000).matchups[:, 0]
    assert (opponent_ids == BUILT_IN_OPPONENT).mean() == pytest.approx(0.5, abs=0.03)


def test_format_1_table_keeps_its_probabilities():
    cluster, worker = start_league()
    play_round(worker)
    table, (document,) = cluster.get_record().league, cluster.dump_records()
    record = json.loads(document)
    league = record["league"]
    del league["agents"][0]["cells"]
    record["league"] = {"format": 1} | {
        key: league[key] for key in ("rounds", "opponents", "agents")
    }
    cluster.restart([json.dumps(record)])
    assert cluster.get_record().league.shares == table.shares
    worker.join()
    play_round(worker)
    assert cluster.get_record().league.format == 2


def test_opponent_probability_is_proportional_to_squared_loss_rate():
    cluster, worker = start_league(episodes=500)
    play_round(worker, lambda doctrine: 0.8 if doctrine == NEAREST_FIRST else 0.4)
    assert cluster.get_record().league.compute_sampling_probabilities() == pytest.approx(
        [0.1, 0.9], abs=0.002
    )


def test_unexploitable_agent_adds_no_opponent():
    cluster, worker = start_league()
    play_round(worker, lambda _: 1)
    assert [opponent.name for opponent in cluster.get_record().league.opponents] == [
        "nearest first"
    ]


def test_pool_respects_its_limits_and_agent_checkpoints_survive_pruning():
    cluster, worker = start_league(doctrines=3, agents=4)
    for number in range(12):
        play_round(
            worker,
            lambda rule, sign=(-1) ** number: 0.5 + 0.2 * sign * (rule.by_time + rule.by_shots),
        )
        live = [worker.put_checkpoint(request_id=1) for _ in range(4)]
    record = cluster.get_record()
    table = record.league
    stored_ids = {entry.checkpoint_id for entry in record.checkpoints.entries}
    assert len(table.opponents) == 3 and table.opponents[0].parameters == dict(NEAREST_FIRST)
    first, *_, last = rounds = [agent.round for agent in table.agents]
    assert len(rounds) == 4 and first <= 4 and last == 12
    assert stored_ids == {entry.checkpoint_id for entry in (*table.agents, *live[1:])}
    opponent_rounds = {opponent.round for opponent in table.opponents}
    assert all(set(agent.wins) <= opponent_rounds for agent in table.agents)
    assert decode_league_table(encode_league_table(table)) == table


def test_round_has_one_worker_and_is_reassigned_after_timeout_or_leave():
    _, slow, other = start_league(2)
    slow.updates = other.updates = EVERY_UPDATES
    first = slow.play_league()
    other.updates = 4 * EVERY_UPDATES
    assert other.play_league() == MatchAssignment()
    other.updates = 5 * EVERY_UPDATES
    assert other.play_league().round == 2
    assert (
        slow.play_league(first, play_match(first.match, get_win_probability)) == MatchAssignment()
    )
    other.leave()
    slow.updates = 5 * EVERY_UPDATES
    assert slow.play_league() == MatchAssignment()
    slow.updates = 6 * EVERY_UPDATES
    assert slow.play_league().round == 3


def test_round_timeout_grows_until_a_round_completes():
    cluster, owner, other = start_league(2, generations=5)
    assignment = owner.play_league()
    for period in range(1, 60):  # a match lasts as long as the other takes to reach a new round
        other.updates = period * EVERY_UPDATES
        if (reassigned := other.play_league()).match:
            owner, other, assignment = other, owner, reassigned
        elif assignment.match:
            assignment = owner.play_league(
                assignment, play_match(assignment.match, get_win_probability)
            )
    assert cluster.get_record().league.agents


def test_retried_call_is_idempotent():
    cluster, worker = start_league()
    assignment = worker.play_league()
    assert worker.play_league() == assignment
    while assignment.match:
        assert decode_match_assignment(encode_match_assignment(assignment)) == assignment
        report = assignment, play_match(assignment.match, get_win_probability)
        assignment = worker.play_league(*report)
        assert worker.play_league(*report) == assignment
    assert (cluster.get_record().league.rounds, len(cluster.get_record().league.agents)) == (1, 1)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda batch: batch.select_rows(slice(1, None)),
        lambda batch: batch._replace(regions=batch.regions + 1),
        lambda batch: batch._replace(success=batch.success * np.nan),
    ],
)
def test_invalid_match_results_are_rejected(corrupt):
    _, worker = start_league()
    assignment = worker.play_league()
    with pytest.raises(RingsparError):
        worker.play_league(assignment, corrupt(play_match(assignment.match, get_win_probability)))


def test_restart_keeps_the_table_and_drops_the_current_round():
    cluster, worker = start_league()
    play_round(worker)
    worker.updates += EVERY_UPDATES
    unfinished = worker.play_league()
    before = cluster.get_record().league
    cluster.restart()
    worker.join()
    assert cluster.get_record().league == before
    assert (
        worker.play_league(unfinished, play_match(unfinished.match, get_win_probability))
        == MatchAssignment()
    )
    play_round(worker)
    assert [agent.round for agent in cluster.get_record().league.agents] == [1, 3]


def test_league_cannot_be_enabled_on_resume_or_without_opponents():
    cluster = SimulatedCluster()
    assert cluster.create_run(scenario="pair").league is None
    (worker,) = cluster.add_workers(1)
    assert worker.play_league() == MatchAssignment()
    with pytest.raises(ConflictError, match=r"league\.enabled was False, is True"):
        cluster.create_run(scenario="pair", league={"enabled": True})
    with pytest.raises(RingsparError, match="needs opponents"):
        cluster.create_run("other", league={"enabled": True})
