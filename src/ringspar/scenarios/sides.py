"""Decides which sides a run trains, and which of them share their weights."""

from collections.abc import Sequence
from dataclasses import replace

from ringspar.config.model import Config
from ringspar.config.self_play import apply_self_play_defaults
from ringspar.core.limits import MAX_PARAMETERS
from ringspar.core.side_names import describe_unknown_side
from ringspar.envs.contract import BatchedEnv
from ringspar.errors import RingsparError
from ringspar.policy.checkpoint import Checkpoint, join_checkpoints
from ringspar.scenarios.spec import Side


def describe_sides(env: BatchedEnv) -> tuple[Side, ...]:
    return tuple(
        Side(name=agents.name, spaces=agents.spaces, agent_count=agents.agent_count)
        for agents in env.sides
    )


def list_trained_sides(config: Config, sides: Sequence[Side]) -> list[Side]:
    """`sides` are those of the ScenarioSpec. The main side stays first."""
    names, requested = [side.name for side in sides], config.league.trained_sides
    for name in set(requested or ()) - set(names):
        raise RingsparError(f"league.trained_sides: {describe_unknown_side(name, names)}")
    if requested is not None and names[0] not in requested:
        raise RingsparError(f"league.trained_sides must include league.main_side, {names[0]}")
    return [side for side in sides if requested is None or side.name in requested]


def create_untrained_checkpoint(config: Config, sides: Sequence[Side]) -> Checkpoint:
    main, *others = trained = list_trained_sides(config, sides)
    groups = [[side] for side in trained]
    if config.league.symmetric is not False:
        # Shared weights learn from each side's games, and an update costs half as much.
        groups = [[other for other in trained if other.spaces == side.spaces] for side in trained]
        groups = [group for side, group in zip(trained, groups, strict=True) if group[0] is side]
    if config.league.symmetric:
        for side in (side for side in others if side.spaces != main.spaces):
            raise RingsparError(
                f"league.symmetric needs equal spaces, and those of {main.name} and {side.name}"
                " differ"
            )
    agent = apply_self_play_defaults(config.agent, len(trained))
    has_side_input = not config.league.symmetric
    specs = [
        agent.build_network_spec(first.spaces, 1 + len(rest) if rest and has_side_input else 0)
        for first, *rest in groups
    ]
    if (size := sum(spec.size for spec in specs)) > MAX_PARAMETERS:
        raise RingsparError(
            f"the networks must have at most {MAX_PARAMETERS:,} parameters, got {size:,}:"
            " lower agent.hidden, agent.atoms or agent.history_length"
        )
    parts = []
    for index, (group, spec) in enumerate(zip(groups, specs, strict=True)):
        names = tuple(side.name for side in group) if len(sides) > 1 else ()
        parts.append(replace(Checkpoint.create_untrained(spec, config.seed + index), sides=names))
    return join_checkpoints(parts)
