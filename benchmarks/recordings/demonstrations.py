"""The cost of reaching a sparse-reward target, with and without 10 scripted demonstrations."""

import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

import ringspar
from benchmarks.timed_runs import (
    build_parser,
    build_train_command,
    format_median_range,
    format_reached_count,
    print_table,
    run_timed,
)

DEMONSTRATION_COUNT = 10
RANDOM_ACTION_PROBABILITY = 0.1


class Maze(gymnasium.Env):
    """A point crosses the unit square on an S-shaped path. Only the goal gives a reward."""

    observation_space, action_space = (gymnasium.spaces.Box(low, 1, (2,)) for low in (0, -1))
    walls = ((1 / 3, 0, 0.7), (2 / 3, 0.3, 1))  # y, and the range of x
    goal, speed, max_steps = (0.9, 0.85), 0.05, 150

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._position, self._step_count = self.np_random.uniform(0.05, 0.25, 2), 0
        return self._position.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple:
        old, new = self._position, (self._position + self.speed * action).clip(0, 1)
        for y, low, high in self.walls:
            if (old[1] < y) != (new[1] < y) and low <= new[0] <= high:
                new[1] = old[1]
        self._position, self._step_count = new, self._step_count + 1
        has_arrived = bool(np.linalg.norm(new - self.goal) < 0.1)
        is_truncated = self._step_count >= self.max_steps
        return new.astype(np.float32), float(has_arrived), has_arrived, is_truncated, {}


def follow_corridors(position: np.ndarray) -> np.ndarray:
    waypoint = [(0.85, 0.35), (0.15, 0.68), Maze.goal][min(int(3 * position[1]), 2)]
    offset = waypoint - position
    return offset / abs(offset).max()


def push_with_velocity(observation: np.ndarray) -> int:
    return 2 * int(observation[1] >= 0)


class Task(NamedTuple):
    scenario: str
    create_env: Callable[[], gymnasium.Env]
    select_action: Callable[[np.ndarray], Any]
    target_return: float


TASKS = {
    "maze": Task("benchmarks.recordings.demonstrations:Maze", Maze, follow_corridors, 0.8),
    "mountain-car": Task(
        "MountainCar-v0", lambda: gymnasium.make("MountainCar-v0"), push_with_velocity, -150
    ),
}


def record_demonstrations(task: Task, directory: Path, seed: int) -> None:
    env, rng = task.create_env(), np.random.default_rng(seed)
    env.action_space.seed(seed)
    recorder = ringspar.Recorder(directory, env)
    for _ in range(DEMONSTRATION_COUNT):
        observation, _ = env.reset(seed=int(rng.integers(2**31)))
        recorder.record_observation(observation)
        terminated = truncated = False
        while not (terminated or truncated):
            is_random = rng.random() < RANDOM_ACTION_PROBABILITY
            action = env.action_space.sample() if is_random else task.select_action(observation)
            recorder.record_action(action)
            observation, reward, terminated, truncated, _ = env.step(action)
            recorder.record_observation(observation, reward, terminated, truncated)
        recorder.save_game()


def generate_rows(name: str, out: Path, seeds: range, flags: list[str]) -> Iterator[list[str]]:
    """A run that misses the target counts with its budget, so a speed-up is a lower bound."""
    task, baseline = TASKS[name], None
    for count in (0, DEMONSTRATION_COUNT):
        runs = []
        for seed in seeds:
            arguments = [task.scenario, f"--target-return={task.target_return}", *flags]
            if count:
                if not (directory := out / f"{name}-games-{seed}").exists():
                    record_demonstrations(task, directory, seed)
                arguments.append(f"--recordings={directory}")
            command = build_train_command(arguments)
            runs.append(run_timed(out, f"{name}-{count}", seed, command, lambda *_: {}))
        costs = [[run.summary[key] / 1000 for run in runs] for key in ("updates", "env_steps")]
        costs += [[run.summary["train_seconds"] for run in runs], [run.seconds for run in runs]]
        medians = list(map(statistics.median, costs))
        baseline = baseline or medians
        ratios = (f"{old / new:.1f}" for old, new in zip(baseline, medians, strict=True))
        yield [
            f"{name}, to {task.target_return:g}",
            str(count),
            format_reached_count(runs),
            *(format_median_range(values, ",.1f") for values in costs),
            ", ".join(ratios) if count else "",
        ]


def main() -> None:
    parser = build_parser(__doc__, "runs/demonstrations")
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--max-seconds", type=float, default=60, help="for each run")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    flags = [f"--workers={args.workers}", f"--max-seconds={args.max_seconds}"]
    costs = "Thousand updates", "Thousand steps", "Training seconds", "Command seconds"
    print_table(
        ["Task", "Demonstrations", "Reached", *costs, "Speed-ups"],
        (row for name in args.only for row in generate_rows(name, args.out, seeds, flags)),
    )


if __name__ == "__main__":
    main()
