"""The tasks of `make bench`, with their targets."""

from typing import NamedTuple

from ringspar.config.model import Config
from ringspar.scenarios.resolution import resolve_config


class Task(NamedTuple):
    name: str
    target_return: float | None  # with no target_success either, the scenario's own target applies
    max_seconds: float
    target_speedup: float
    seed_count: int = 5
    target_success: float | None = None
    is_held_out: bool = False  # ringspar's defaults must not be tuned on it
    module: str | None = None  # which registers `name`
    undelayed_id: str | None = None  # the same task without its step delay

    @property
    def scenario(self) -> str:
        return f"{self.module}:{self.name}" if self.module else self.name

    @property
    def title(self) -> str:
        if self.target_success is not None:
            return f"{self.name} to {self.target_success:.0%}"
        if self.target_return is not None:
            return f"{self.name} to {self.target_return:,.0f}"
        return self.name

    def build_undelayed_task(self) -> Task:
        return self._replace(name=self.undelayed_id, module=None) if self.undelayed_id else self

    def build_config(self, seed: int) -> Config:
        thresholds = {"mean_return": self.target_return, "success_rate": self.target_success}
        target = {f"target.{key}": value for key, value in thresholds.items() if value is not None}
        return resolve_config(self.scenario, {"seed": seed, **target})


TASKS = {
    task.name: task
    for task in (
        Task("solo", None, max_seconds=40, target_speedup=1),
        Task("pair", None, max_seconds=90, target_speedup=2),
        Task("Pendulum-v1", -175, max_seconds=30, target_speedup=1),
        Task("InvertedDoublePendulum-v5", 9000, max_seconds=40, target_speedup=1),
        Task("LunarLanderContinuous-v3", 200, max_seconds=90, target_speedup=2),
        Task("Hopper-v5", 2000, max_seconds=120, target_speedup=2, seed_count=3),
        Task("HalfCheetah-v5", 4000, max_seconds=75, target_speedup=2, seed_count=3),
        Task("CartPole-v1", 475, max_seconds=10, target_speedup=2, seed_count=3),
        Task("Acrobot-v1", -85, max_seconds=35, target_speedup=2, seed_count=3),
        Task("LunarLander-v3", 200, max_seconds=40, target_speedup=2, seed_count=3),
        # The optimal return is 7.93, and confirmation needs a margin.
        Task("Taxi-v4", 7, max_seconds=25, target_speedup=2, seed_count=3),
        Task(
            "Parking-v0",
            None,
            max_seconds=35,
            target_speedup=2,
            seed_count=3,
            target_success=0.9,
            module="benchmarks.parking_env",
        ),
        *(
            Task(name, target, seconds, target_speedup=2, seed_count=3, is_held_out=True)
            for name, target, seconds in (
                ("InvertedPendulum-v5", 950, 20),
                ("Reacher-v5", -5, 30),
                ("Pusher-v5", -35, 45),
                ("BipedalWalker-v3", 200, 60),
            )
        ),
    )
}

_DELAYED_MODULE = "benchmarks.scaling.delayed_env"
# `make bench` runs these only if they are named, because they take longer.
SLOW_TASKS = {
    task.name: task
    for task in (
        Task(
            "DelayedPendulum-v0",
            -200,
            max_seconds=60,
            target_speedup=3,
            seed_count=3,
            module=_DELAYED_MODULE,
            undelayed_id="Pendulum-v1",
        ),
        Task(
            "DelayedLander-v0",
            200,
            max_seconds=180,
            target_speedup=3,
            seed_count=3,
            module=_DELAYED_MODULE,
            undelayed_id="LunarLanderContinuous-v3",
        ),
        Task(
            "highway-fast-v0",
            20,
            max_seconds=240,
            target_speedup=2,
            seed_count=3,
            module="highway_env",
        ),
    )
}
ALL_TASKS = TASKS | SLOW_TASKS
