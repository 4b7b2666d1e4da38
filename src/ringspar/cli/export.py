"""`ringspar export`: writes a run's policy as an ONNX model."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from ringspar.cli import options
from ringspar.cli.errors import to_single_line
from ringspar.cli.formatting import warn_if_untrained
from ringspar.cli.warnings import print_warning
from ringspar.core.atomic import open_atomically
from ringspar.errors import RingsparError
from ringspar.runs import open_policy_source


def export_policy(
    run: options.PolicySource,
    onnx: Annotated[Path, typer.Option("--onnx", metavar="FILE", help="The file to write.")],
    side: options.Side = None,
    engine: Annotated[
        Literal["godot"] | None,
        typer.Option("--for", help="Use the tensor layout of this engine's plugin."),
    ] = None,
    coordinator: options.Coordinator = None,
    as_json: options.Json = False,
) -> None:
    """Write a run's policy as one ONNX file, checked in onnxruntime."""
    try:
        from ringspar.onnx_export import export_godot_onnx, export_onnx, get_ports
        from ringspar.policy import onnx_godot
    except ModuleNotFoundError as error:
        raise RingsparError(f"export needs {error.name}: pip install onnx onnxruntime") from error

    policy = open_policy_source(run, coordinator).load_policy(side)
    warn_if_untrained(policy)
    if warning := policy.provenance and policy.provenance.describe_wrappers():
        print_warning(warning)
    model = export_godot_onnx(policy) if engine else export_onnx(policy)
    with open_atomically(onnx) as file:
        file.write(model)
    inputs, outputs = onnx_godot.get_ports(policy) if engine else get_ports(policy)
    if as_json:
        tensors = {
            "inputs": [port._asdict() for port in inputs],
            "output": outputs[0]._asdict(),
            "outputs": [port._asdict() for port in outputs],
        }
        record = {"file": str(onnx), "trained": not policy.is_untrained, "side": policy.side}
        print(json.dumps(record | tensors))
        return
    print(to_single_line(f"wrote {onnx}" + (f" for side {policy.side}" if policy.side else "")))
    for port in inputs + outputs:
        role = "input" if port in inputs else "output"
        shape = ", ".join(map(str, port.shape))
        print(to_single_line(f"{role} {port.name}: {port.dtype} [{shape}]"))
