"""A real redis-server on loopback, with a password and an append-only file."""

import shutil
import socket
import subprocess

import redis

from tests.support.waiting import wait_until


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RedisServer:
    password = "redis-test-password"

    def __init__(self, directory):
        self.directory = directory
        self.port = find_free_port()
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url)
        self.process = None

    def start(self, **extra_settings):
        executable = shutil.which("redis-server")
        assert executable, "redis-server is not on PATH; `make test` installs it"
        self.directory.mkdir(exist_ok=True)
        settings = {
            "bind": "127.0.0.1",
            "port": self.port,
            "requirepass": self.password,
            "dir": self.directory,
            "appendonly": "yes",
            "save": "",
            **extra_settings,
        }
        flags = [str(part) for name, value in settings.items() for part in (f"--{name}", value)]
        self.process = subprocess.Popen([executable, *flags], stdout=subprocess.DEVNULL)
        wait_until(self._is_ready, "redis-server to be ready")

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.connection_pool.disconnect()

    def delete_data(self):
        """The server must not be running."""
        shutil.rmtree(self.directory)

    def _is_ready(self):
        assert self.process.poll() is None, "redis-server exited"
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False
