"""Training, scoring, loading and managing runs from Python."""

import os
import signal
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from ringspar.core.tags import merge_tags
from ringspar.launch.job import Job, catch_signals, convert_flags_to_settings, parse_location
from ringspar.launch.result import TrainResult
from ringspar.runs import open_policy_source, open_whole_run
from ringspar.status import Evaluation

if TYPE_CHECKING:
    from ringspar.launch.seeds import SeedsResult
    from ringspar.policy.inference import Policy
    from ringspar.runs.deletion import Deletion


class _TrainOptions(TypedDict, total=False):
    """The keywords of `train` that do not affect its return type."""

    out: str | os.PathLike[str] | None
    workers: int | None
    seed: int | None
    settings: Mapping[str, Any] | None
    max_seconds: float | None
    max_steps: float | None
    target_return: float | None
    no_target: bool
    store: str | None
    exchange: Literal["ring", "allreduce"] | None
    device: Literal["cpu", "cuda"] | None
    coordinator: str | None
    run_id: str | None
    from_run: str | os.PathLike[str] | None
    recordings: str | os.PathLike[str] | None
    tags: str | Iterable[str]
    priority: int | None
    tensorboard: bool
    on_status: Callable[[dict[str, Any]], None] | None
    should_stop: Callable[[dict[str, Any]], bool] | None


@overload
def train(
    scenario: str | os.PathLike[str], *, seeds: None = None, **options: Unpack[_TrainOptions]
) -> TrainResult: ...
@overload
def train(
    scenario: str | os.PathLike[str], *, seeds: int, **options: Unpack[_TrainOptions]
) -> "SeedsResult": ...
def train(
    scenario: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    settings: Mapping[str, Any] | None = None,
    max_seconds: float | None = None,
    max_steps: float | None = None,
    target_return: float | None = None,
    no_target: bool = False,
    store: str | None = None,
    exchange: Literal["ring", "allreduce"] | None = None,
    device: Literal["cpu", "cuda"] | None = None,
    coordinator: str | None = None,
    run_id: str | None = None,
    from_run: str | os.PathLike[str] | None = None,
    recordings: str | os.PathLike[str] | None = None,
    tags: str | Iterable[str] = (),
    priority: int | None = None,
    tensorboard: bool = False,
    on_status: Callable[[dict[str, Any]], None] | None = None,
    should_stop: Callable[[dict[str, Any]], bool] | None = None,
) -> "TrainResult | SeedsResult":
    """Do what `ringspar train` does, and return once the run has ended.

    `settings` may be nested, or have dotted keys such as "agent.batch_size". `on_status` is called
    ten times a second with the object that `ringspar status --json` prints. `should_stop` gets the
    same object, and stops the run as `ringspar stop` does by returning true. A failed run raises
    RingsparError. Ctrl-C saves the run and then raises KeyboardInterrupt. `from_run` is `--from`.

    With `seeds`, the callbacks get each seed's object in turn, on other threads and with a `seed`
    key. A failed seed is logged and listed in the result, and raises only if no seed succeeds.
    """
    flag_settings = convert_flags_to_settings(
        workers=workers,
        seed=seed,
        max_seconds=max_seconds,
        max_steps=max_steps,
        target_return=target_return,
        no_target=no_target,
        exchange=exchange,
        device=device,
        priority=priority,
    )
    job = Job(
        scenario=scenario,
        settings=[settings or {}, flag_settings],
        start_time=time.monotonic(),
        out=out,
        location=parse_location(store, coordinator, run_id),
        store_url=store,
        should_write_tensorboard=tensorboard,
        should_stop=should_stop,
        source=from_run,
        recordings=recordings,
        tags=merge_tags((), tags),
    )
    on_status = on_status or (lambda _: None)
    with catch_signals() as signals:
        if seeds is None:
            result: TrainResult | SeedsResult = job.run(signals, on_status)
        else:
            from ringspar.launch.seeds import train_seeds

            result = train_seeds(job, seeds, signals, on_status)
    if signals:
        signal.raise_signal(signals[0])  # for the caller's handler
    return result


def evaluate(
    run: str | os.PathLike[str],
    *,
    side: str | None = None,
    against: str | os.PathLike[str] | None = None,
    scenario: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    episodes: int | None = None,
    seed: int = 0,
    where: str | Sequence[str] = (),
    coordinator: str | None = None,
) -> Evaluation:
    """Do what `ringspar evaluate` does, in this process.

    `against` is a run directory, a policy file, "MODULE:FUNCTION" or "random". `where` has
    the values of `--where`, such as "speed=18:22".
    """
    from ringspar.runs.evaluation import plan_evaluation

    if isinstance(against, os.PathLike):  # a path is never read as "random" or as a script
        against = str(Path(against).absolute())
    plan = plan_evaluation(
        open_policy_source(run, coordinator),
        side=side,
        against=against,
        scenario=None if scenario is None else os.fspath(scenario),
        overrides=settings or {},
    )
    return plan.run(episodes, seed, where=[where] if isinstance(where, str) else where)


def load_policy(
    run: str | os.PathLike[str], *, side: str | None = None, coordinator: str | None = None
) -> "Policy":
    """Load from a run directory, a policy file or, with `coordinator`, a run id.

    A run may end in @best (the default), @latest, @ID, @easy, @medium or @hard. `side` defaults to
    its main side.
    """
    return open_policy_source(run, coordinator).load_policy(side)


def list_levels(
    run: str | os.PathLike[str],
    *,
    side: str | None = None,
    episodes: int | None = None,
    coordinator: str | None = None,
) -> dict[str, Any]:
    """The object that `ringspar levels --json` prints."""
    from ringspar.runs.levels import load_levels

    table = load_levels(open_whole_run(run, coordinator), side, episode_count=episodes)
    return table.report.model_dump(mode="json")


def list_runs(
    directory: str | os.PathLike[str] | None = None,
    *,
    tags: str | Iterable[str] = (),
    coordinator: str | None = None,
) -> list[dict[str, Any]]:
    """The list that `ringspar runs --json` prints: those with all of `tags`, newest first."""
    from ringspar.runs import catalog

    return catalog.list_runs(directory, tags, coordinator)


def tag_run(
    run: str | os.PathLike[str],
    add: str | Iterable[str] = (),
    *,
    remove: str | Iterable[str] = (),
    coordinator: str | None = None,
) -> list[str]:
    """Do what `ringspar tag` does, and return the run's tags."""
    from ringspar.runs import catalog

    return catalog.tag_run(run, add, remove, coordinator)


def delete_run(
    run: str | os.PathLike[str], *, keep_store: bool | None = None, coordinator: str | None = None
) -> "Deletion":
    """Do what `ringspar delete` does, with no prompt."""
    from ringspar.runs.deletion import Deletion, delete_target, open_deletion_target

    delete_target(
        open_deletion_target(run, coordinator), result := Deletion(), keep_store=keep_store
    )
    return result
