"""Measures how exploitable a run is, by training a best response to its frozen policies."""

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, chdir
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ringspar.config.coercion import Layer
from ringspar.config.model import Config
from ringspar.core.episodes import compute_standard_error, drop_missing
from ringspar.core.intervals import Interval, compute_mean_interval
from ringspar.core.metrics import get_return_metric
from ringspar.errors import RingsparError
from ringspar.evaluation.scoring import evaluate_policy, run_evaluation
from ringspar.launch.job import Job
from ringspar.launch.result import TrainResult
from ringspar.policy.files import select_policy, write_policies
from ringspar.runs import PolicySource, evaluation
from ringspar.runs.directory import EXPLOITS, LOCATION, RunDirectory, StoreLocation
from ringspar.runs.remote import RemoteRun
from ringspar.runs.selectors import join_reference
from ringspar.runs.state import State
from ringspar.scenarios.resolution import override_config
from ringspar.status import RANDOM_LABEL, SELF_LABEL, Evaluation

DEFAULT_SECONDS = 60
EXPLOITER_LABEL = "exploiter"
_SEED_OFFSET = 1000  # a run initializes its sides from consecutive seeds


@dataclass(frozen=True)
class BestResponse:
    """What `exploit --json` prints. The two scores are those of `side`."""

    side: str  # the attacked one
    exploiter_side: str
    gain: float  # the exploiter's mean return, minus that of the baseline's player of its side
    gain_interval: Interval | None
    exploiter_return: float
    baseline_return: float
    against_exploiter: Evaluation
    against_baseline: Evaluation
    budget: dict[str, float | None]
    training: TrainResult


class BestResponseSearch:
    """The exploiter plays the first side other than `side`. All remaining sides stay frozen."""

    def __init__(self, source: PolicySource, side: str | None, overrides: Layer) -> None:
        self._source, self._overrides = source, overrides
        self.policy, config, self._default_opponents = evaluation.plan_evaluation(
            source, side=side, against=None, scenario=None, overrides=overrides
        )
        self._config = evaluation.declare_opponents(
            config, config.league.opponents or [RANDOM_LABEL]
        )
        self.side, self.exploiter_side = self._find_sides()

    def train_exploiter(
        self,
        flag_settings: Mapping[str, Any],
        seed: int,
        out: Path | None,
        signals: Sequence[int],
        on_status: Callable[[State], None],
    ) -> TrainResult:
        """An ordinary local run, whose fixed opponent is the attacked one."""
        out = out or self._find_unused_directory()
        if (out / LOCATION).exists():
            raise RingsparError(f"{out} already holds a run; the exploiter needs a new --out")
        with ExitStack() as cleanup:
            source = self._source
            if isinstance(source, RemoteRun):
                path = Path(cleanup.enter_context(TemporaryDirectory(prefix=source.run_id)))
                write_policies(path, source.load_policies())
                opponent = str(path)
            else:
                path = source.path if isinstance(source, RunDirectory) else source.policy_path
                opponent = join_reference(str(path.absolute()), source.selector)
            self._training_config = config = self._build_config(flag_settings, seed, opponent)
            job = Job(
                scenario=config.scenario,
                settings=[config.model_dump(mode="json")],
                start_time=time.monotonic(),
                out=out,
                location=StoreLocation("folder"),
                store_url=None,
                should_write_tensorboard=False,
            )
            return job.run(signals, on_status)

    def measure_gain(self, training: TrainResult, episode_count: int, seed: int) -> BestResponse:
        """Both players meet the same initial conditions, so their returns are paired."""
        if not training.trained:
            raise RingsparError("the exploiter's budget ended before any update; raise it")
        # A live run may have replaced its policies since the exploiter's run copied them.
        frozen = RunDirectory(training.out).load_opponent_policies(0)
        policy = select_policy(frozen, self.policy.side)
        own = evaluation.create_policy_source(SELF_LABEL, frozen)
        exploiter = evaluation.create_policy_source(EXPLOITER_LABEL, [training.policy()])
        results = []
        for preferred in ([exploiter, own], [own]):
            chains = [(*preferred, *chain) for chain in self._default_opponents]
            results.append(run_evaluation(policy, self._config, episode_count, seed, None, chains))
        metric = get_return_metric(self.exploiter_side)
        returns = np.array([result.episodes.get_metric(metric) for result in results])
        differences = drop_missing(returns[0] - returns[1])  # a faulted episode has no return
        if not len(differences):
            raise RingsparError("every episode failed with one of the two players")
        gain, error = float(differences.mean()), compute_standard_error(differences)
        exploiter_return, baseline_return = returns[:, ~np.isnan(returns).any(0)].mean(1).tolist()
        return BestResponse(
            side=self.side,
            exploiter_side=self.exploiter_side,
            gain=gain,
            gain_interval=compute_mean_interval(gain, error, len(differences)),
            exploiter_return=exploiter_return,
            baseline_return=baseline_return,
            against_exploiter=results[0].score,
            against_baseline=results[1].score,
            budget=self._training_config.budget.model_dump(),
            training=training,
        )

    def _find_sides(self) -> tuple[str, str]:
        """It plays one episode, so that a policy that does not fit fails before any training."""
        with chdir(Path.cwd()):
            score = evaluate_policy(self.policy, self._config, 1, 0, None, self._default_opponents)
        if score.side is None:
            raise RingsparError(f"exploit needs opponents; {self._config.scenario} has none")
        return score.side, next(iter(score.against))

    def _build_config(self, flag_settings: Mapping[str, Any], seed: int, opponent: str) -> Config:
        # The attacked run may have used another machine.
        seed = (self._config.seed + _SEED_OFFSET + seed) % 2**53
        defaults = {"budget": None, "workers": None, "device": "cpu", "seed": seed}
        league = {
            "enabled": False,
            "main_side": self.exploiter_side,
            "trained_sides": [self.exploiter_side],
            "symmetric": False,
            "pool_share": 0,
            "exploiter_share": 0,
            "opponents": [opponent],
        }
        fixed = {"league": league, "target": None, "recordings": None}
        config = override_config(self._config, defaults, self._overrides, flag_settings, fixed)
        if config.budget.max_seconds or config.budget.max_steps:
            return config
        return override_config(config, {"budget.max_seconds": DEFAULT_SECONDS})

    def _find_unused_directory(self) -> Path:
        source = self._source
        if isinstance(source, RunDirectory):
            parent = source.path / EXPLOITS
        else:
            name = source.run_id if isinstance(source, RemoteRun) else source.policy_path.stem
            parent = Path("runs", f"{name}-{EXPLOITS}")
        paths = (parent / str(number) for number in itertools.count(1))
        return next(path for path in paths if not path.exists())
