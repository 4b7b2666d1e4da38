"""The variables of `make deploy`, which make exports to the environment."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ringspar.core.limits import MAX_WORKERS
from ringspar.errors import RingsparError

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
SECRETS_ROOT = REPOSITORY_ROOT / ".secrets"

SpaceSeparated = Annotated[tuple[str, ...], BeforeValidator(str.split)]


class Settings(BaseModel):
    """docs/cluster.md describes each field. An unset image defaults to the manifests' one."""

    model_config = ConfigDict(alias_generator=str.upper, frozen=True)

    context: str | None = None
    namespace: str = Field("ringspar", pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")
    image: str | None = None
    redis_image: str | None = None
    prometheus_image: str | None = None
    grafana_image: str | None = None
    overlay: Path = Path("k8s/base")
    components: SpaceSeparated = ()
    workers: int | None = Field(None, ge=0, le=MAX_WORKERS)
    hosts: SpaceSeparated = ()
    wait_seconds: float = Field(600, gt=0)

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> Self:
        try:
            return cls.model_validate({name: value for name, value in environment.items() if value})
        except ValidationError as error:
            detail = error.errors()[0]
            raise RingsparError(f"{detail['loc'][0]}={detail['input']}: {detail['msg']}") from error
