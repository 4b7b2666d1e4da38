"""Scores a stored run: selects its policy, settings and opponents."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ringspar.config.coercion import Layer
from ringspar.config.model import Config
from ringspar.envs.allow import can_load_code, is_policy_reference, is_script_reference
from ringspar.envs.contract import BatchedEnv
from ringspar.envs.players import Opponent
from ringspar.errors import RingsparError
from ringspar.evaluation.opponent_schedule import BUILT_IN_SOURCE, OpponentChains, OpponentSource
from ringspar.evaluation.scoring import run_evaluation
from ringspar.league import opponents
from ringspar.policy.files import describe_missing_policy, select_policy
from ringspar.policy.inference import Policy
from ringspar.runs import PolicySource, RunDirectory, load_opponent_policies
from ringspar.runs.policy_file import PolicyFile
from ringspar.runs.remote import RemoteRun
from ringspar.runs.selectors import BEST
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import override_config
from ringspar.scenarios.sides import describe_sides
from ringspar.scenarios.sources import load_config
from ringspar.status import LEVEL_NAMES, SELF_LABEL, Evaluation

_POOL_LABEL = "snapshots"


class EvaluationPlan(NamedTuple):
    policy: Policy
    config: Config
    opponents: OpponentChains

    def run(
        self,
        episode_count: int | None,
        seed: int,
        replays: Path | None = None,
        where: Sequence[str] = (),
    ) -> Evaluation:
        count = self.config.default_episode_count if episode_count is None else episode_count
        arguments = self.policy, self.config, count, seed, replays, self.opponents
        return run_evaluation(*arguments, where=where).score


def plan_evaluation(
    source: PolicySource,
    *,
    side: str | None,
    against: str | None,
    scenario: str | None,
    overrides: Layer,
) -> EvaluationPlan:
    """The arguments are the flags of `ringspar evaluate`."""
    stored = _load_stored_config(source, scenario)
    config = override_config(stored, overrides) if stored else load_config(str(scenario), overrides)
    policies = strip_level(source).load_policies()
    side = config.league.main_side if side is None else side
    policy = _select_scored_policy(policies, side, stored)
    references = config.league.opponents
    # A run's fixed opponents play against its main side.
    if stored and references == stored.league.opponents and policy is not policies[0]:
        references = ()
    if side != config.league.main_side:  # the target describes the earlier main side
        config = override_config(config, {"league.main_side": side, "target": None})
    if against is not None:
        references, stored = (against,), None
        config = declare_opponents(config, references)
    fixed = [_load_fixed_source(source, stored, reference) for reference in references]
    chains = _chain_opponents(fixed, policies)
    if source.selector in LEVEL_NAMES:
        from ringspar.runs.levels import resolve_level

        table, policy = resolve_level(source, policy.side)
        chains = replace_self_play(chains, [item.load_policies() for item in table.pool])
    return EvaluationPlan(policy, config, chains)


def strip_level(source: PolicySource) -> PolicySource:
    """Replace a level selector with @best, which loads without a measurement."""
    if isinstance(source, PolicyFile) or source.selector not in LEVEL_NAMES:
        return source
    return source.with_selector(BEST)


def replace_self_play(chains: OpponentChains, pool: Sequence[Sequence[Policy]]) -> OpponentChains:
    """Snapshots play in turn, so that every difficulty level has the same opponents.

    A single one would not do: in self-play, a result against it says little about strength.
    """
    if all(policies[0].side is None for policies in pool):
        return chains
    sources = [create_policy_source(_POOL_LABEL, policies) for policies in pool]
    return [(*chain[:-1], source) for source in sources for chain in chains]


def declare_opponents(config: Config, references: Sequence[str]) -> Config:
    """A scenario that declares its sides may add one only if an opponent is to play it."""
    if not load_scenario(config).spec.sides:
        return config
    return override_config(config, {"league.opponents": references})


def load_default_opponents(
    source: PolicySource, config: Config, policies: Sequence[Policy]
) -> OpponentChains:
    """Those of `ringspar evaluate` without flags."""
    if source.selector in LEVEL_NAMES:
        plan = plan_evaluation(source, side=None, against=None, scenario=None, overrides={})
        return plan.opponents
    fixed = [_load_fixed_source(source, config, reference) for reference in config.league.opponents]
    return _chain_opponents(fixed, policies)


def _chain_opponents(fixed: Sequence[OpponentSource], policies: Sequence[Policy]) -> OpponentChains:
    own = create_policy_source(SELF_LABEL, policies)
    return [(source, own) for source in fixed or [BUILT_IN_SOURCE]]


def create_policy_source(label: str, policies: Sequence[Policy]) -> OpponentSource:
    """Each policy plays only the side that it was trained for."""
    names = {policy.side for policy in policies}

    def load_opponent(env: BatchedEnv) -> Opponent:
        sides = [side for side in describe_sides(env)[1:] if side.name in names]
        return opponents.assign_policies(policies, sides, "the run's policy")

    return OpponentSource(label, load_opponent)


def _load_fixed_source(
    source: PolicySource, stored: Config | None, reference: str
) -> OpponentSource:
    """For a path in the `stored` settings, it uses the run's copy: the path may have changed."""
    policies = None
    if is_policy_reference(reference):
        if stored and reference in stored.league.opponents and not isinstance(source, PolicyFile):
            policies = source.load_opponent_policies(stored.league.opponents.index(reference))
        else:
            coordinator = source.client if isinstance(source, RemoteRun) else None
            policies = load_opponent_policies(reference, coordinator)
    return OpponentSource(
        reference, lambda env: opponents.load_opponent(reference, describe_sides(env), policies)
    )


def is_untrusted(source: PolicySource, config: Config) -> bool:
    """Whether playing a run on a coordinator loads code that the run's author chose."""
    return not isinstance(source, RunDirectory | PolicyFile) and (
        can_load_code(config.scenario, config.env) or _has_scripts(config)
    )


def _select_scored_policy(
    policies: Sequence[Policy], side: str | None, stored: Config | None
) -> Policy:
    """`stored` are the run's own settings, unless another scenario replaces them."""
    main = policies[0]
    if main.side is None and side is not None and stored:
        # A scenario may declare a second side only in the runs that need one.
        names = [declared.name for declared in load_scenario(stored).spec.sides]
        if names and side not in names:
            raise RingsparError(describe_missing_policy(side, names))
    is_shared = len(policies) == 1 and main.can_play_any_side
    return main if is_shared else select_policy(policies, side)


def _has_scripts(config: Config) -> bool:
    return any(map(is_script_reference, config.league.opponents))


def _load_stored_config(source: PolicySource, scenario: str | None) -> Config | None:
    """The run's own settings, unless `scenario` replaces them."""
    if not isinstance(source, RemoteRun):
        return None if scenario else source.config
    if not is_untrusted(source, stored := source.config):
        return None if scenario else stored
    if scenario and scenario != stored.scenario:
        return None
    # Passing the run's own scenario expresses trust in it, but not in its scripted opponents.
    if scenario and not _has_scripts(stored):
        return stored
    flag = "" if _has_scripts(stored) else f"pass --scenario {stored.scenario}, or "
    raise RingsparError(
        f"evaluating this run loads code that its author chose; if you trust it, {flag}"
        f"`ringspar download {source.run_id}` and evaluate the copy"
    )
