"""A short video of the agent, where the environment has a renderer."""

import base64
from typing import NamedTuple

from ringspar.errors import RingsparError
from ringspar.policy.inference import Policy
from ringspar.report.data import ReportData
from ringspar.watch.clip import record_clip


class Video(NamedTuple):
    url: str = ""
    is_cut: bool = False
    error: str = ""  # such as a missing optional dependency, which is no fault of the run


def record_video(data: ReportData, policy: Policy, seed: int) -> Video | None:
    try:
        clip = record_clip(policy, data.config, data.opponents, seed=seed)
    except RingsparError as error:
        return Video(error=str(error))
    if not clip:
        return None
    return Video(
        f"data:{clip.mime_type};base64,{base64.b64encode(clip.data).decode()}", clip.is_cut
    )
