"""Reads a directory of recordings, and joins each side's games."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from ringspar.core.limits import MAX_RECORDING_BYTES, MAX_RECORDING_STEPS, MAX_SIDES
from ringspar.errors import RingsparError
from ringspar.recordings.matching import describe_difference
from ringspar.recordings.recording import SUFFIX, Recording, check_size, decode_recordings

log = logging.getLogger(__name__)

_MINARI_METADATA = "data/metadata.json"
_TRAJECTORY_HEADER_BYTES = 16


def load_recordings(directory: str | os.PathLike[str]) -> list[Recording]:
    """One for each side. Past the size limits, the remaining games are left out with a warning."""
    games: dict[str | None, list[Recording]] = {}
    byte_count = step_count = 0
    for path, game in _iterate_games(Path(directory)):
        if not (side_games := games.get(game.side, [])):
            byte_count += len(game.spaces.model_dump_json()) + 2**11  # the side's header
        elif difference := _compare_games(game, side_games[0]):
            raise RingsparError(f"{path} does not match the other recordings: {difference}")
        byte_count, step_count = byte_count + _count_bytes(game), step_count + game.step_count
        if games and (byte_count > MAX_RECORDING_BYTES or step_count > MAX_RECORDING_STEPS):
            count = sum(item.game_count for items in games.values() for item in items)
            limits = f"{MAX_RECORDING_STEPS:,} steps and {MAX_RECORDING_BYTES // 2**20} MiB"
            log.warning("using only %d games of %s: the limits are %s", count, directory, limits)
            break
        games.setdefault(game.side, side_games).append(game)
    if not games:
        raise RingsparError(f"{directory} has no *{SUFFIX} file, and is no Minari dataset")
    if len(games) > MAX_SIDES:
        raise RingsparError(f"{directory} must have at most {MAX_SIDES} sides, got {len(games)}")
    return [_join_games(games[side]) for side in sorted(games, key=str)]


def _iterate_games(directory: Path) -> Iterator[tuple[Path, Recording]]:
    """File names begin with the time, so the newest game is first."""
    if not directory.is_dir():
        raise RingsparError(f"--recordings must be a directory, and {directory} is not one")
    if (directory / _MINARI_METADATA).is_file():
        from ringspar.recordings.minari_dataset import iterate_minari_games

        yield from ((directory, game) for game in iterate_minari_games(directory))
        return
    paths = filter(Path.is_file, directory.rglob(f"*{SUFFIX}"))
    for path in sorted(paths, key=lambda path: (path.name, path), reverse=True):
        try:
            check_size(path.stat().st_size)
            yield from ((path, game) for game in decode_recordings(path.read_bytes()))
        except OSError as error:
            raise RingsparError(f"cannot read {path}: {error.strerror}") from error
        except RingsparError as error:
            raise RingsparError(f"{path}: {error}") from error


def _compare_games(game: Recording, other: Recording) -> str | None:
    """Both directions, since one without action masks must not join one with them."""
    difference = describe_difference(game.spaces, other.spaces)
    if difference is None and describe_difference(other.spaces, game.spaces):
        return "expected no action masks, got some"
    return difference


def _count_bytes(game: Recording) -> int:
    sizes = (
        4 * (item.observations.size + item.masks.size + item.actions.size + item.rewards.size)
        for item in game.trajectories
    )
    return sum(sizes) + _TRAJECTORY_HEADER_BYTES * len(game.trajectories)


def _join_games(games: list[Recording]) -> Recording:
    trajectories = tuple(trajectory for game in games for trajectory in game.trajectories)
    game_count = sum(game.game_count for game in games)
    return Recording(games[0].side, games[0].spaces, trajectories, game_count)
