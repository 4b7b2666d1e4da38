"""`ringspar check`: validates a scenario's environment without training on it."""

import json

from ringspar.cli import options
from ringspar.cli.errors import to_single_line
from ringspar.cli.isolation import isolate_user_code
from ringspar.errors import RingsparError


def check_environment(
    scenario: options.Scenario,
    assignments: options.Assignments = None,
    as_json: options.Json = False,
) -> None:
    """Check an environment for faults before training."""
    from ringspar.scenarios.check import check_scenario
    from ringspar.scenarios.sources import load_config, parse_assignments

    config = load_config(scenario, parse_assignments(assignments or ()))
    with isolate_user_code() as stdout:
        findings = check_scenario(config)
    faults = [finding.message for finding in findings if finding.level == "fault"]
    if as_json:
        records = [finding._asdict() for finding in findings]
        report = {"scenario": config.scenario, "ok": not faults, "findings": records}
        print(json.dumps(report), file=stdout)
    else:
        for level, message in findings:
            print(f"{level}: {to_single_line(message)}", file=stdout)
    if faults:
        suffix = f" (and {len(faults) - 1} more)" if faults[1:] else ""
        raise RingsparError(f"{config.scenario} is faulty: {faults[0]}{suffix}")
    if not as_json:
        print(f"{config.scenario} is ready to train on", file=stdout)
