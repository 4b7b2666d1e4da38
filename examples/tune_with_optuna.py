"""Searches hyperparameters with Optuna, pruning the trials that learn slowly.

Usage: python examples/tune_with_optuna.py [SCENARIO] [--trials N] [--max-steps N] [--out DIR]
"""

import argparse
import functools
from pathlib import Path

import optuna

import ringspar

INTERVAL_COUNT = 10  # the pruner compares trials at the same tenth of the step budget


def run_trial(trial: optuna.Trial, scenario: str, max_steps: int, out: Path) -> float:
    settings = {
        "agent.critic_rate": trial.suggest_float("critic_rate", 1e-4, 3e-2, log=True),
        "agent.n_step": trial.suggest_int("n_step", 1, 5),
    }
    reported_intervals = set()

    def should_stop(status: dict) -> bool:
        interval = INTERVAL_COUNT * status["env_steps"] // max_steps
        if status["state"] != "running" or not status["latest_score"]:
            return False
        if interval in reported_intervals:
            return False
        reported_intervals.add(interval)
        trial.report(status["latest_score"]["mean_return"], interval)
        return trial.should_prune()

    result = ringspar.train(
        scenario,
        out=out / f"trial-{trial.number}",
        settings=settings,
        seed=trial.number,  # so that the search does not fit one seed
        workers=1,
        max_steps=max_steps,
        no_target=True,
        should_stop=should_stop,
    )
    if result.end_reason == "stopped":
        raise optuna.TrialPruned
    if result.score is None:
        raise ringspar.RingsparError(f"{result.out} ended without a score")
    return result.score.mean_return


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", nargs="?", default="Pendulum-v1")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--max-steps", type=int, default=30_000)
    parser.add_argument("--out", type=Path, default=Path("runs/search"))
    options = parser.parse_args(arguments)

    # With the study stored beside its runs, repeating the command adds trials.
    options.out.mkdir(parents=True, exist_ok=True)
    journal = optuna.storages.journal.JournalFileBackend(str(options.out / "study.log"))
    study = optuna.create_study(
        study_name=options.scenario,
        storage=optuna.storages.JournalStorage(journal),
        load_if_exists=True,
        direction="maximize",
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=2),
    )
    objective = functools.partial(
        run_trial, scenario=options.scenario, max_steps=options.max_steps, out=options.out
    )
    study.optimize(objective, n_trials=options.trials, catch=ringspar.RingsparError)
    print(f"best: trial {study.best_trial.number}, {study.best_params}")


if __name__ == "__main__":
    main()
