"""Restricts what a worker imports or reads for a run, whose scenario id is untrusted input."""

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from ringspar.envs.godot.names import get_allow_list_entry, is_engine_name
from ringspar.errors import RingsparError
from ringspar.status import RANDOM_LABEL

if TYPE_CHECKING:
    from ringspar.config.model import EnvConfig

# The arguments with which registered environments read a file (MuJoCo's, and PettingZoo's Atari
# games) or forward another id, including its module (the Gym compatibility environments).
_LOADING_ARGUMENTS = ("xml_file", "auto_rom_install_path", "env_id")
_ADVICE = "add it to RINGSPAR_ALLOW_MODULES, or pass --allow-module"


def is_script_reference(text: str) -> bool:
    """Whether it has the form MODULE:FUNCTION."""
    module, _, function = text.partition(":")
    return all(map(str.isidentifier, [*module.split("."), function]))


def is_policy_reference(reference: str) -> bool:
    """Whether an opponent is a path. It depends on the text alone, so every process agrees."""
    return reference != RANDOM_LABEL and not is_script_reference(reference)


def can_load_code(scenario: str, env: EnvConfig) -> bool:
    """Whether constructing the environment imports a module or reads a file that the run names."""
    has_module = ":" in scenario or any(wrapper.has_module for wrapper in env.wrappers)
    return has_module or any(argument in env.kwargs for argument in _LOADING_ARGUMENTS)


def check_scenario_allowed(
    scenario: str, allowed: Sequence[str], kwargs: Collection[str] = ()
) -> None:
    """Reject an id whose exact module name is not in `allowed`, unless the whole id is.

    An id with no module can only name what is already registered: Gymnasium's and PettingZoo's own
    environments, and those of modules that were allowed. A submodule is not covered by its package,
    because importing one such as `package.__main__` runs a program.
    """
    if is_engine_name(scenario):
        if (entry := get_allow_list_entry(scenario)) not in allowed:
            raise RingsparError(
                f"the engine {entry!r} is not on this worker's allow-list: {_ADVICE}"
            )
        return
    module, has_module, _ = scenario.rpartition(":")
    if has_module and module not in allowed and scenario not in allowed:
        raise RingsparError(f"the module {module!r} is not on this worker's allow-list: {_ADVICE}")
    for argument in _LOADING_ARGUMENTS:
        if argument in kwargs and not has_module:
            raise RingsparError(
                f"env.kwargs.{argument} makes the worker load a file or module, so the id needs a "
                f"module that is on the allow-list: write gymnasium:{scenario}"
            )


def check_attribute_allowed(reference: str, attribute: object, allowed: Sequence[str]) -> None:
    """`attribute` is what MODULE:NAME refers to. A module also holds whatever it has imported."""
    if not (isinstance(attribute, type) and attribute.__module__ in allowed):
        _check_reference_allowed(reference, allowed)


def check_scripts_allowed(opponents: Iterable[str], allowed: Sequence[str]) -> None:
    for reference in filter(is_script_reference, opponents):
        _check_reference_allowed(reference, allowed)


def build_allow_list(scenario: str, references: Iterable[str] = ()) -> list[str]:
    """What a worker must allow to run this scenario, with these opponents and wrappers."""
    if is_engine_name(scenario):
        return [get_allow_list_entry(scenario), *filter(is_script_reference, references)]
    modules = filter(None, [scenario.rpartition(":")[0]])
    return [*modules, *filter(is_script_reference, [scenario, *references])]


def _check_reference_allowed(reference: str, allowed: Sequence[str]) -> None:
    if reference not in allowed:
        raise RingsparError(
            f"{reference!r} is not on this worker's allow-list, and an allowed module covers only"
            f" the environment classes that it defines: {_ADVICE}"
        )
