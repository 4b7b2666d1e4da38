"""Registers the ids of the entry point group `ringspar.gymnasium_ids` with Gymnasium.

An entry point's name is the id. Its module has `make_env` and `make_vector_env`, which receive
the id as `env_id`.
"""

from types import ModuleType


def register_gymnasium_ids(gymnasium: ModuleType) -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group="ringspar.gymnasium_ids"):
        gymnasium.register(
            entry.name,
            entry_point=f"{entry.module}:make_env",
            vector_entry_point=f"{entry.module}:make_vector_env",
            kwargs={"env_id": entry.name},
        )
