"""A seed group: a directory with one ordinary run directory for each seed of `train --seeds`."""

import os
from collections.abc import Iterable
from pathlib import Path

from ringspar.errors import RingsparError
from ringspar.runs.directory import CONFIG, RunDirectory

SEEDS = "seeds.json"
MAX_SEEDS = 1000


def is_seed_group(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(Path(path, SEEDS))  # noqa: PTH113


class SeedGroup:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.directory = RunDirectory(path)  # for its lock, stop file and records

    def read_seeds(self) -> list[int]:
        """Includes those that have not started. Empty if the group does not exist."""
        if (record := self.directory.read_record(SEEDS)) is None:
            return []
        seeds = record.get("seeds")
        if not (isinstance(seeds, list) and seeds and all(type(seed) is int for seed in seeds)):
            raise RingsparError(f"{self.path / SEEDS} is corrupt, or not a ringspar file")
        return sorted(set(seeds))

    def write_seeds(self, seeds: Iterable[int]) -> None:
        self.directory.write_record(SEEDS, {"seeds": list(seeds)})

    def get_member(self, seed: int) -> RunDirectory:
        return RunDirectory(self.path / f"seed-{seed}")

    def list_members(self) -> dict[int, RunDirectory]:
        """The run directories that exist, by seed."""
        members = {seed: self.get_member(seed) for seed in self.read_seeds()}
        return {seed: run for seed, run in members.items() if (run.path / CONFIG).is_file()}
