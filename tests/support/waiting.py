"""Polls for a condition, so that no test depends on how fast the machine is."""

import time


def wait_until(condition, description, *, timeout=30, interval=0.02):
    """Return the condition's first truthy value. `description` completes the timeout message."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"timed out after {timeout} s waiting for {description}")
        time.sleep(interval)
    return value
