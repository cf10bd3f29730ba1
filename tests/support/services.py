"""Real servers as separate processes on loopback."""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from support.runs import wait_until

BIN = Path(sys.executable).parent


class Service:
    """A subprocess with a separate working directory and cache, as on another host."""

    def __init__(self, directory, command, env, port=None):
        self.directory, self.command, self.port = directory, list(map(str, command)), port
        self.env = os.environ | env | {"HF_HOME": str(directory / "cache"), "PREFECT_HOME": str(directory / "prefect")}
        directory.mkdir(exist_ok=True)
        self.start()

    def start(self):
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(self.command, cwd=self.directory, env=self.env, stdout=log, stderr=log)
        return self

    def wait_until_ready(self):
        def is_listening():
            assert self.process.poll() is None, self.read_log()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        wait_until(is_listening)
        return self

    def kill(self):
        if self.process.poll() is None:
            for process in [parent := psutil.Process(self.process.pid), *parent.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()

    def read_log(self):
        return (self.directory / "log").read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
