import os
import secrets
import shutil
import socket
from contextlib import suppress

import pytest


def require(program):
    """The program's path. Without it a test is skipped, but in CI it fails."""
    if path := shutil.which(program) or shutil.which(program, path="/usr/sbin:/usr/local/sbin"):
        return path
    if os.environ.get("CI") == "true":
        pytest.fail(f"{program} is not installed")
    pytest.skip(f"{program} is not installed")


def free_port():
    """Below the ephemeral range, so that no outgoing connection takes it while a server (re)starts."""
    while True:
        port = 10_000 + secrets.randbelow(22_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
