"""Locates the external programs that some tests run."""

import os
import shutil

import pytest


def require_tool(name):
    """The program's path. Without it the test is skipped, except in CI, where it fails."""
    if path := shutil.which(name):
        return path
    reason = f"{name} is not installed; `make tools` installs it"
    return pytest.fail(reason) if os.environ.get("CI") == "true" else pytest.skip(reason)
