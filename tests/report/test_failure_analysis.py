"""The failure analysis in the report, and the commands that it prints."""

import html
import re
import shlex
from contextlib import closing
from pathlib import Path

import plotly.graph_objects as go
import pytest

import ringspar
from ringspar.errors import RingsparError
from ringspar.evaluation.analysis import failures
from ringspar.evaluation.scoring import open_evaluator, score_policy
from ringspar.report.data import load_directory_data
from ringspar.runs.directory import RunDirectory
from ringspar.scenarios.gymnasium_scenario import GymnasiumScenario
from ringspar.scenarios.registry import make_env
from tests.support.bidding_game import write_bidding_run
from tests.support.local_run import run_ringspar_json
from tests.support.policies import make_random_policy
from tests.support.reports import create_run_directory, read_body, read_figures, write_report
from tests.support.weak_spot_env import OPTIONS, SCENARIO, STORM

NO_TIME_LIMIT = 1000


@pytest.fixture(autouse=True)
def _reduce_episode_counts(monkeypatch):
    monkeypatch.setattr(failures, "_SEARCH_EPISODES", 600)
    monkeypatch.setattr(failures, "_REGION_EPISODES", 100)


def create_run(path, options=OPTIONS, **kwargs):
    # A pool would construct another instance to measure, and step a slow one in parallel.
    settings = {"env": {"options": options, "kwargs": kwargs}, "simulators.execution": "in_process"}
    return create_run_directory(path, SCENARIO, settings)


def read_text(report):
    body = re.sub(r"<(script|style).*?</\1>", "", read_body(report), flags=re.DOTALL)
    return " ".join(html.unescape(re.sub("<.*?>", "", body)).split())


def read_commands(report):
    commands = re.findall('<code class="command">ringspar (.*?)</code>', read_body(report))
    return [shlex.split(html.unescape(command)) for command in commands]


def analyze_run(directory):
    data = load_directory_data(directory)
    with open_evaluator(data.policy, data.config, data.opponents, 256) as evaluator:
        analysis = failures.analyze_failures(
            evaluator, score_policy(evaluator, 20, 0), NO_TIME_LIMIT
        )
    failures.add_worst_episodes(analysis, data.policy, data.opponents)
    return analysis


def test_report_names_weak_region_and_its_commands_reproduce_it(tmp_path):
    directory = create_run(tmp_path / "my run's $DIR")
    report = write_report(directory, NO_TIME_LIMIT)
    text, (region_command, worst_command, *others) = read_text(report), read_commands(report)

    finding = rf"Weakest where x is 7 to 10 and weather is {re.escape(STORM)}: success rate (.*?)%"
    rate = float(re.search(finding, text)[1]) / 100
    assert run_ringspar_json(*region_command)["success_rate"] == pytest.approx(rate)
    assert rate == pytest.approx(0.2, abs=0.12)
    score = ringspar.evaluate(directory.path)
    assert f"mean return of {score.mean_return:.4g} over 100 fresh" in text

    replay = run_ringspar_json(*worst_command)
    assert len(others) == 4 and replay["episodes"] == 1
    assert f"replays it Return {replay['mean_return']:.4g} in 1 step, failure" in text
    assert (
        "Random policy" in text and "was cut to" not in text and "<b>storm" not in read_body(report)
    )

    for name in ("x", "weather", "level", "is_night"):
        assert all(
            f"{title} by {name}" in text for title in ("Success rate", "Mean return", "Fuel")
        )
    assert "by gravity" not in text
    traces = [go.Figure(figure).data[0] for figure in read_figures(report)]  # it validates them
    assert (2, 4, 6, 8) in [trace.y for trace in traces]
    assert [trace.type for trace in traces].count("heatmap") == 1


def test_region_without_effect_is_not_named(tmp_path):
    text = read_text(write_report(create_run(tmp_path, weak_from=10), NO_TIME_LIMIT))
    assert "No region of the initial conditions is weaker beyond noise" in text
    assert "Weakest where" not in text


def test_region_is_scored_on_seeds_that_the_search_did_not_use(tmp_path, monkeypatch):
    played_seeds, play_conditions = [], failures.play_conditions

    def record_seeds(create_job, conditions, deadline):
        played_seeds.append(set(conditions.seeds.tolist()))
        return play_conditions(create_job, conditions, deadline)

    monkeypatch.setattr(failures, "play_conditions", record_seeds)
    analyze_run(create_run(tmp_path))
    search, region, score = played_seeds  # the random policy plays the score's
    assert len(region) == 100 and not region & (search | score)


@pytest.mark.parametrize("scenario", ["stochastic", "two-sided", "fleet"])
def test_worst_episodes_equal_single_evaluations(tmp_path, scenario):
    if scenario == "two-sided":
        directory = write_bidding_run(tmp_path, {"red": 1}, {"league.opponents": ["random"]})
    elif scenario == "fleet":
        directory = create_run_directory(tmp_path, "fleet", {"game.time_limit": 100})
    else:
        directory = create_run(tmp_path, {})
        with closing(make_env(directory.config, 1)) as env:
            directory.write_policy(make_random_policy(env.spaces, is_stochastic=True))
    analysis = analyze_run(directory)

    assert analysis.worst.is_repeatable and len(analysis.worst.episodes) == 5
    assert analysis.baseline.episodes == 20
    for episode in analysis.worst.episodes[::4]:
        replay = ringspar.evaluate(tmp_path, seed=episode.seed, episodes=1)
        assert replay.mean_return == episode.rank.episode_return < analysis.score.mean_return
    if scenario == "fleet":
        bins = {dimension.name: dimension.bins for dimension in analysis.dimensions}
        assert bins["ships"] == [(1, 1), (2, 2), (3, 3), (4, 4)] and "release_range" not in bins


def test_slow_simulator_is_cut_to_the_time_limit(tmp_path):
    directory = create_run(tmp_path, step_seconds=0.002)
    text = read_text(write_report(directory, 0.2))
    count = int(re.search(r"at most 0.2 s, this was cut to (\d+) of 700 episodes", text)[1])
    assert 100 <= count <= 140  # 0.08 s of search allows 40 steps


def test_time_limit_without_any_episode_names_no_region(tmp_path):
    text = read_text(write_report(create_run(tmp_path), 1e-9))
    assert "too few episodes to name a weakest region" in text
    assert "0 of 100 episodes for the random policy" in text and "Without" not in text


def test_unseeded_environment_has_warning(tmp_path):
    text = read_text(write_report(create_run(tmp_path, {}, is_seeded=False), NO_TIME_LIMIT))
    assert "does not follow its seed" in text and "randomizes no initial condition" in text


def test_scenario_without_seeded_episodes_is_opened_once(tmp_path, monkeypatch):
    directory, sizes, make_batch = create_run(tmp_path, {}), [], GymnasiumScenario.make_env
    monkeypatch.setattr(GymnasiumScenario, "has_seeded_episodes", False)
    monkeypatch.setattr(
        GymnasiumScenario,
        "make_env",
        lambda self, size: sizes.append(size) or make_batch(self, size),
    )
    monkeypatch.setattr("ringspar.report.page.record_video", lambda *_: None)
    report = write_report(directory, NO_TIME_LIMIT)
    assert len(sizes) == 1 and read_commands(report) == [] and "Random policy" in read_text(report)


def test_commands_keep_the_selector_and_escape_a_leading_dash(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory = create_run(Path("-run"))
    assert load_directory_data(directory).run_arguments == ["./-run"]
    assert load_directory_data(RunDirectory("-run", "latest")).run_arguments == ["./-run@latest"]


def test_simulator_that_random_actions_break_keeps_the_analysis(tmp_path):
    directory = create_run(tmp_path, {}, action_limit=0.01)
    policy = directory.load_policy()
    policy.weights[:] = 0
    directory.write_policy(policy)
    text = read_text(write_report(directory, NO_TIME_LIMIT))
    assert "The worst episodes" in text
    assert re.search(r"Without the random policy: |Random policy.*, \d+ faulted", text)


def test_where_samples_only_the_region(tmp_path):
    path = create_run(tmp_path).path
    assert ringspar.evaluate(path, where="level=3", episodes=20).metrics == {"fuel": 6}
    with pytest.raises(RingsparError, match=r"--where matches 0 of .* --set"):
        ringspar.evaluate(path, where=["x=11:12"])


def test_rare_choices_are_not_reported_as_equal_results(tmp_path):
    options = {"x": 8.0, "weather": STORM, "level": {"choice": list(range(256))}}
    text = read_text(write_report(create_run(tmp_path, options), NO_TIME_LIMIT))
    assert "no value or interval of a condition has enough" in text and "same result" not in text


def test_policy_file_has_a_report_whose_commands_run(tmp_path):
    directory = create_run(tmp_path / "run", {})
    arguments = directory.policy_path, "--scenario", directory.path / "config.json"
    result = run_ringspar_json("report", *arguments, "--episodes", "10")
    assert result == {"out": f"{directory.policy_path}.html", "warnings": []}
    text, [command, *_] = read_text(Path(result["out"])), read_commands(Path(result["out"]))
    assert f"Return {run_ringspar_json(*command)['mean_return']:.4g} in" in text
    assert "Policy file" in text and "Learning curves" not in text and "agent.n" not in text
