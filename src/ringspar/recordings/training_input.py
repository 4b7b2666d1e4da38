"""What `train --recordings` adds to a run: settings, a file to upload and an opponent."""

import hashlib
import logging
import os
from collections.abc import Sequence
from contextlib import closing

from ringspar.config.coercion import Settings
from ringspar.config.model import Config
from ringspar.config.recordings import IMITATION
from ringspar.errors import RingsparError
from ringspar.policy.inference import Policy
from ringspar.recordings.directory import load_recordings
from ringspar.recordings.imitation import fit_imitation
from ringspar.recordings.matching import match_side
from ringspar.recordings.recording import encode_recordings
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import merge_layers, override_config, resolve_config
from ringspar.scenarios.sides import describe_sides
from ringspar.scenarios.spec import Side

log = logging.getLogger(__name__)


class TrainingInput:
    """The games in `directory`, as they were when it was constructed."""

    def __init__(self, directory: str | os.PathLike[str], scenario: str, settings: Settings):
        config, self._recordings = resolve_config(scenario, settings), load_recordings(directory)
        self.data = encode_recordings(self._recordings)
        self._changes: Settings = {"recordings": {"sha256": hashlib.sha256(self.data).hexdigest()}}
        self._imitations: list[Policy] = []
        named = [item for item in self._recordings if item.side]
        sides = _find_sides(config, should_construct=bool(named) and not config.league.main_side)
        main_side = sides[0].name if sides else config.league.main_side
        self._imitated = [item for item in named if item.side != main_side]
        if self._imitated:
            references = list(dict.fromkeys([*config.league.opponents, IMITATION]))
            self._changes["league"] = {"opponents": references}
            # A scenario that declares its sides may add one only if an opponent is to play it.
            sides = _find_sides(override_config(config, self._changes)) or sides
        for recording in self._recordings if sides else ():  # otherwise a worker checks
            match_side(recording, sides)
        self._warn_about_league(config, sides)

    def apply_settings(self, scenario: str, settings: Settings) -> Settings:
        return merge_layers(scenario, settings, self._changes)

    def fit_imitations(self, scenario: str, settings: Settings) -> dict[str, list[Policy]]:
        """By entry in league.opponents: a policy for each recorded side but the main one."""
        history_length = resolve_config(scenario, settings).agent.history_length
        self._imitations = self._imitations or [
            fit_imitation(recording, history_length) for recording in self._imitated
        ]
        return {IMITATION: self._imitations}

    def _warn_about_league(self, config: Config, sides: Sequence[Side]) -> None:
        league = config.league
        if not self._imitated and len(sides) > 1:
            log.warning(
                "the recordings are of the main side, %s, so they are only demonstrations; to train"
                " against an imitation of their player, set league.main_side=%s",
                *(side.name for side in sides[:2]),
            )
        has_self_play = league.trained_sides is None or len(league.trained_sides) > 1
        if self._imitated and not (has_self_play or league.enabled or league.opponents):
            log.warning(
                "the imitation is the only opponent, so the agent may forget others; to keep some,"
                " set league.opponents or league.enabled"
            )


def open_training_input(
    recordings: str | os.PathLike[str] | TrainingInput, scenario: str, settings: Settings
) -> TrainingInput:
    if isinstance(recordings, TrainingInput):
        return recordings
    return TrainingInput(recordings, scenario, settings)


def _find_sides(config: Config, *, should_construct: bool = False) -> Sequence[Side]:
    scenario = load_scenario(config)
    if scenario.spec.sides or not should_construct:
        return scenario.spec.sides
    try:
        with closing(scenario.make_env(1)) as env:
            return describe_sides(env)
    except RingsparError as error:
        raise RingsparError(
            f"without league.main_side, --recordings constructs the game to find its sides: {error}"
        ) from error
