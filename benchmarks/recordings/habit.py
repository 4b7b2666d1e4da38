"""Adapts a self-play run to a scripted player with one habit, from 20 recorded games.

The control continues the run for as many steps without the recordings. Every win rate is measured
on fresh games: against the script itself, and against the snapshots in the source run's league.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pettingzoo
from pettingzoo import AECEnv
from pettingzoo.utils import parallel_to_aec

import ringspar
from benchmarks.self_play.games import Goofspiel
from benchmarks.self_play.matches import play_turn_episode
from benchmarks.timed_runs import build_parser, build_train_command, print_table, run_timed
from ringspar.league.table import LeagueTable

GAME_COUNT, EVALUATION_GAMES = 20, 1000
_GRID = np.arange(9).reshape(3, 3)
_LINES = np.array([*_GRID, *_GRID.T, _GRID.diagonal(), np.fliplr(_GRID).diagonal()])

type ActorFactory = Callable[[int], Callable[[Any], Any]]  # from a seed


def bid_the_prize(observation: dict) -> int:
    """Its habit: it bids the card that equals the prize."""
    count = Goofspiel.card_count
    return int(observation["observation"][2 * count : 3 * count].argmax())


def take_first_square(observation: dict) -> int:
    """It completes its line, or blocks one. Its habit: otherwise it takes the first free square."""
    is_free = observation["action_mask"] != 0
    for marks in observation["observation"].reshape(9, 2).T:
        for line in _LINES[(marks[_LINES].sum(1) == 2) & is_free[_LINES].any(1)]:
            return int(line[is_free[line]][0])
    return int(is_free.argmax())


class Game(NamedTuple):
    scenario: str
    create_env: Callable[[], AECEnv]
    script: Callable[[dict], int]  # it plays the second agent


GAMES = {
    "goofspiel": Game(
        "benchmarks.self_play.games:Goofspiel", lambda: parallel_to_aec(Goofspiel()), bid_the_prize
    ),
    "tictactoe": Game(
        "classic/tictactoe_v3",
        lambda: pettingzoo.make("aec", "classic/tictactoe-v3"),
        take_first_square,
    ),
}


def record_games(game: Game, source: Path, directory: Path) -> None:
    env, policy = game.create_env(), ringspar.load_policy(source)
    recorder = ringspar.Recorder(directory, env, side := env.possible_agents[1])
    for seed in range(EVALUATION_GAMES, EVALUATION_GAMES + GAME_COUNT):
        env.reset(seed=seed)
        episode = policy.start_episode(seed)
        for agent in env.agent_iter():
            observation, _, terminated, truncated, _ = result = env.last()
            if agent == side:
                recorder.record_observation(*result)
            if terminated or truncated:
                env.step(None)
            elif agent == side:
                recorder.record_action(action := game.script(observation))
                env.step(action)
            else:
                env.step(episode.act(observation))
        recorder.save_game()


def load_actor_factory(run: str | Path, side: str) -> ActorFactory:
    policy = ringspar.load_policy(run, side=side)
    return lambda seed: policy.start_episode(seed).act


def format_rates(game: Game, run: Path, opponents: Sequence[ActorFactory]) -> str:
    """The percentages of games that the run's main side wins and loses."""
    env, returns = game.create_env(), []
    first, second = env.possible_agents
    create_actor = load_actor_factory(run, first)
    for seed in range(EVALUATION_GAMES):
        opponent = opponents[seed % len(opponents)](2 * seed + 1)
        actors = {first: create_actor(2 * seed), second: opponent}
        returns.append(play_turn_episode(env, actors, seed)[first])
    return " / ".join(f"{100 * np.mean(np.sign(returns) == sign):.0f}" for sign in (1, -1))


def generate_rows(name: str, seed: int, args: Any) -> Iterator[list[str]]:
    game, out = GAMES[name], args.out

    def train_run(label: str, steps: int, *flags: str) -> tuple[Path, list[str]]:
        arguments = [game.scenario, f"--max-steps={steps}", f"--workers={args.workers}", *flags]
        arguments.append(f"--set=agent.steps_per_update={args.steps_per_update}")
        command = build_train_command(arguments)
        run = run_timed(out, f"{name}-{label}", seed, command, lambda *_: {})
        cost = f"{run.summary['updates']:,}; {run.summary['env_steps']:,}; {run.seconds:.0f}"
        return Path(run.summary["out"]), [name, str(seed), label, cost]

    source, _ = source_run = train_run("source", args.source_steps)
    if not (directory := out / f"{name}-games-{seed}").exists():
        record_games(game, source, directory)
    runs = [
        source_run,
        train_run("recordings", args.steps, f"--from={source}", f"--recordings={directory}"),
    ]
    if not args.no_control:
        runs.append(train_run("control", args.steps, f"--from={source}"))
    table = LeagueTable.model_validate_json((source / "league.json").read_bytes())
    ids = ["best", *(agent.checkpoint_id for agent in table.agents if agent.checkpoint_id)]
    league = [load_actor_factory(f"{source}@{item}", table.sides[1]) for item in ids]
    for run, cells in runs:
        script_rates = format_rates(game, run, [lambda _: game.script])
        yield [*cells, script_rates, f"{format_rates(game, run, league)} ({len(league)})"]


def main() -> None:
    parser = build_parser(__doc__, "runs/habit")
    parser.add_argument("--only", nargs="+", choices=GAMES, default=list(GAMES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--source-steps", type=int, default=300_000)
    parser.add_argument("--steps", type=int, default=60_000, help="after --from")
    parser.add_argument("--steps-per-update", type=int, default=16)
    parser.add_argument("--no-control", action="store_true")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    rates = "Script: wins / losses, %", "League: wins / losses, % (members)"
    print_table(
        ["Game", "Seed", "Run", "Updates; steps; seconds", *rates],
        (row for name in args.only for seed in seeds for row in generate_rows(name, seed, args)),
    )


if __name__ == "__main__":
    main()
