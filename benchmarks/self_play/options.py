"""The command-line options that the self-play benchmarks share."""

import argparse
from pathlib import Path


def build_self_play_parser(
    description: str | None, output_directory: str, max_seconds: float
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--out", type=Path, default=Path(output_directory), help="completed runs are reused"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102], metavar="SEED")
    parser.add_argument("--max-seconds", type=float, default=max_seconds, help="for each run")
    return parser
