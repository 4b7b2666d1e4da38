"""Names of policy files, and file names for users' text."""

import hashlib
import re

POLICY = "policy.safetensors"  # the main side's
SIDE_POLICY = "side-{}.safetensors"


def get_file_stem(name: str) -> str:
    """A name that has to be sanitized gets a hash suffix, to prevent collisions."""
    stem = re.sub(r"[^a-z0-9_.]", "_", name.lower())[:64]
    if stem == name:
        return stem
    return f"{stem}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"
