"""The entries of `env.wrappers`."""

from typing import Any

from pydantic import Field, JsonValue, model_validator

from ringspar.core.section import Section


class WrapperConfig(Section):
    name: str = Field(max_length=256)  # a class in gymnasium.wrappers, or MODULE:NAME
    kwargs: dict[str, JsonValue] = Field({})

    @property
    def has_module(self) -> bool:
        return ":" in self.name

    @model_validator(mode="before")
    @classmethod
    def _parse_entry(cls, entry: Any) -> Any:
        table = {"name": entry} if isinstance(entry, str) else entry
        match table:
            case {"name": str(name), **others} if others.keys() <= {"kwargs"}:
                module, colon, attribute = name.rpartition(":")
                parts = [*module.split("."), attribute] if colon else [attribute]
                if all(map(str.isidentifier, parts)):
                    return table
                raise ValueError(
                    f"expected a class in gymnasium.wrappers, such as ClipAction, or MODULE:NAME,"
                    f" got {name!r:.60}"
                )
        # The values may be secrets.
        actual = f"the keys {list(entry)!r:.60}" if isinstance(entry, dict) else f"{entry!r:.60}"
        raise ValueError(f'expected a name or {{name = "NAME", kwargs = {{...}}}}, got {actual}')
