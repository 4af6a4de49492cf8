import subprocess
from contextlib import ExitStack

import pytest

from layby_client import Layby


@pytest.fixture
def client(layby):
    with Layby(layby.url, layby.token) as client:
        yield client


@pytest.fixture
def spawn():
    """`subprocess.Popen`, for a process that is killed when the test ends."""
    with ExitStack() as stack:

        def start(*command, **options):
            process = stack.enter_context(subprocess.Popen([str(part) for part in command], **options))
            stack.callback(process.kill)
            return process

        yield start
