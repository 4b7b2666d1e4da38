"""Reads a local Minari dataset. It downloads nothing, and constructs no environment."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ringspar.envs.faults import describe_error
from ringspar.errors import RingsparError
from ringspar.recordings.recorder import Recorder
from ringspar.recordings.recording import Recording, check_size


def iterate_minari_games(directory: Path) -> Iterator[Recording]:
    try:
        storage = _open_storage(directory / "data")
        recorder = Recorder(directory, storage)
        for episode in storage.get_episodes(range(storage.total_episodes)):
            _record_episode(recorder, episode)
            if recording := recorder.take_recording():
                yield recording
    except ImportError as error:
        raise RingsparError(
            f"{directory} is a Minari dataset, which requires the minari extra:"
            " pip install 'minari[hdf5]' pillow"
        ) from error
    except Exception as error:  # Minari and h5py raise many types for a malformed dataset
        cause = error if isinstance(error, RingsparError) else describe_error(error)
        raise RingsparError(f"cannot read the Minari dataset {directory}: {cause}") from error


def _open_storage(path: Path) -> Any:
    from minari.dataset.minari_storage import MinariStorage

    metadata = MinariStorage.read_raw_metadata(path)
    # Without them, Minari imports and calls the entry point that the dataset names.
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise RingsparError("its metadata.json must have observation_space and action_space")
    if (data_format := metadata.get("data_format")) != "hdf5":
        raise RingsparError(f"its data_format must be 'hdf5', got {data_format!r:.40}")
    return MinariStorage.read(path)


def _record_episode(recorder: Recorder, episode: dict[str, Any]) -> None:
    check_size(0, len(episode["rewards"]))
    observations, masks = episode["observations"], (episode["infos"] or {}).get("action_mask")

    def record_observation(index: int, reward: float = 0, terminated: bool = False) -> None:
        info = None if masks is None else {"action_mask": _select_row(masks, index)}
        recorder.record_observation(_select_row(observations, index), reward, terminated, info=info)

    record_observation(0)
    results = zip(episode["rewards"], episode["terminations"], strict=True)
    for index, result in enumerate(results):
        recorder.record_action(_select_row(episode["actions"], index))
        record_observation(index + 1, *result)


def _select_row(values: Any, index: int) -> Any:
    if isinstance(values, dict):
        return {key: _select_row(child, index) for key, child in values.items()}
    if isinstance(values, tuple):
        return tuple(_select_row(child, index) for child in values)
    return values[index]
