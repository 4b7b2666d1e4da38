"""The main module of a pool's fork server, and the methods that need the whole scenario."""

import sys
from functools import partial

from ringspar.envs.pool.channel import Header
from ringspar.envs.pool.fork_server import Handler, serve_forks
from ringspar.envs.pool.host import SimulatorHost
from ringspar.scenarios.check import check_api
from ringspar.scenarios.check.findings import Findings
from ringspar.scenarios.env_provider import profile_scenario
from ringspar.scenarios.gymnasium_scenario import GymnasiumScenario
from ringspar.scenarios.resolution import resolve_config


def create_handler(arguments: Header) -> Handler:
    """It does not import the environment: each process does, so they share none of its state."""
    settings = arguments["settings"]
    scenario = GymnasiumScenario(resolve_config(settings["scenario"], settings))
    scenario.allow_list = arguments["allow_list"]
    methods = {
        "list_libraries": partial(_list_libraries, scenario, set(sys.modules)),
        "profile": partial(_profile_scenario, scenario, set(sys.modules)),
        "check_api": partial(_check_api, scenario),
    }
    return SimulatorHost(scenario.make_env, methods).serve_requests


def _list_libraries(scenario: GymnasiumScenario, earlier_modules: set[str]) -> Header:
    if isinstance(entry_point := scenario.factory.entry_point, str):
        scenario.factory.import_module(entry_point.partition(":")[0])
    return {"libraries": scenario.list_libraries(earlier_modules)}


def _profile_scenario(
    scenario: GymnasiumScenario, earlier_modules: set[str], should_step: bool
) -> Header:
    return {
        "profile": profile_scenario(scenario, should_step=should_step),
        "source_digest": scenario.compute_source_digest(earlier_modules),
        "env_count": scenario.env_count,
        "libraries": scenario.list_libraries(earlier_modules),
    }


def _check_api(scenario: GymnasiumScenario) -> Header:
    findings = Findings()
    is_usable = check_api(scenario, findings)
    return {"findings": findings, "is_usable": is_usable}


if __name__ == "__main__":
    serve_forks(create_handler)
