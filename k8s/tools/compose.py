"""Generates the secrets of docker/compose.yaml, unless they exist."""

from pathlib import Path

from k8s.tools.credentials import generate_credentials, save_client_credentials, write_file
from k8s.tools.settings import SECRETS_ROOT


def create_secrets(directory: Path) -> None:
    env_file = directory / "stack.env"
    if env_file.exists():
        return
    credentials = generate_credentials(["ringspar-coordinator"])
    save_client_credentials(credentials, directory)
    # Compose keeps these files' mode, and containers run as other users. The directory is 0700.
    auth_file = {"auth.conf": credentials["ringspar-redis"]["auth.conf"]}
    for name, text in (credentials["ringspar-tls"] | auth_file).items():
        write_file(directory / name, text, mode=0o644)
    # Written last, since it marks the directory as complete.
    write_file(
        env_file,
        f"STACK_CLIENT_TOKEN={credentials['ringspar-client']['token']}\n"
        f"STACK_WORKER_TOKEN={credentials['ringspar-worker']['token']}\n"
        f"STACK_REDIS_PASSWORD={credentials['ringspar-redis']['password']}\n"
        f"STACK_GRAFANA_PASSWORD={credentials['ringspar-grafana']['password']}\n",
    )


if __name__ == "__main__":
    create_secrets(SECRETS_ROOT / "compose")
