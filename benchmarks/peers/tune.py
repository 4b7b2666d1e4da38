"""Compares recipes by the CPU seconds of training alone, which other load does not affect much."""

import argparse
import time
from typing import NamedTuple

from benchmarks.peers import recipes
from benchmarks.peers.actor import Actor
from benchmarks.peers.evaluator import ActorExporter, Evaluator
from benchmarks.peers.learner import Learner
from benchmarks.peers.tasks import TASKS
from benchmarks.timed_runs import print_table
from ringspar.config.model import Config
from ringspar.core.episodes import Score, compute_score

_EVALUATION_FRACTIONS = [tenths / 10 for tenths in range(3, 11)]  # of max_seconds


class TuningResult(NamedTuple):
    is_confirmed: bool
    seconds: float
    scores: list[Score]  # held out

    def __str__(self) -> str:
        if self.is_confirmed:
            return f"{self.seconds:.1f}"
        last = self.scores[-1]
        score = (
            f"{last.mean_return:,.0f}" if last.success_rate is None else f"{last.success_rate:.0%}"
        )
        return f"over {self.seconds:.0f} ({score})"


class CpuTimeStoppingRule:
    """Its clock excludes evaluations and the first update, in which JAX compiles."""

    def __init__(self, config: Config, max_seconds: float) -> None:
        self.seconds = 0.0
        self.scores: list[Score] = []
        self._evaluator = Evaluator(config)
        self._evaluation_times = [max_seconds * fraction for fraction in _EVALUATION_FRACTIONS]
        self._resume_time: float | None = None

    def is_timed_out(self) -> bool:
        return len(self.scores) == len(self._evaluation_times)

    def poll_result(self, export_actor: ActorExporter) -> Actor | None:
        if self._resume_time is not None:
            self.seconds += time.process_time() - self._resume_time
        if self.seconds >= self._evaluation_times[len(self.scores)]:
            actor = export_actor()
            held_out = self._evaluator.evaluate_held_out(actor)
            self.scores.append(compute_score(held_out))
            if self._evaluator.confirm_target(actor, held_out):
                return actor
        self._resume_time = time.process_time()
        return None


def measure_recipe(task: str, name: str, seed: int, max_seconds: float) -> TuningResult:
    recipe = recipes.load_recipe(task, name).model_copy(update={"second_core": ()})
    config = TASKS[task].build_config(seed)
    learner, stopping_rule = Learner(recipe, config), CpuTimeStoppingRule(config, max_seconds)
    confirmed = learner.train(stopping_rule, stopping_rule.is_timed_out)
    return TuningResult(confirmed is not None, stopping_rule.seconds, stopping_rule.scores)


def _format_row(task: str, name: str, seeds: list[int], max_seconds: float) -> list[str]:
    results = (measure_recipe(task, name, seed, max_seconds) for seed in seeds)
    return [name, recipes.load_recipe(task, name).label, *map(str, results)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("names", nargs="*", help="recipes in recipes.toml; default: all")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--max-seconds", type=float, default=20)
    args = parser.parse_args()
    names = args.names or recipes.list_recipes(args.task)
    if unknown := set(names) - set(recipes.list_recipes(args.task)):
        parser.error(f"{args.task} has no recipe {', '.join(sorted(unknown))}")
    print_table(
        ["Recipe", "Trainer", *(f"Seed {seed}" for seed in args.seeds)],
        (_format_row(args.task, name, args.seeds, args.max_seconds) for name in names),
    )


if __name__ == "__main__":
    main()
