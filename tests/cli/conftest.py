import json

import pytest
from typer.testing import CliRunner

from layby.cli.main import app


class Cli:
    """Runs commands in this process, against a real node. `cli("list", exit=2)` insists on that exit code."""

    def __init__(self, node):
        self.env = {
            "LAYBY_URL": node.url,
            "LAYBY_TOKEN": node.token,
            "LAYBY_ADMIN_TOKEN": None,
            "COLUMNS": None,
        }

    def __call__(self, *words, exit=0, answer=None, **env):
        __tracebackhide__ = True
        words = [str(word) for word in words]
        result = CliRunner().invoke(app, words, answer, self.env | env, catch_exceptions=False)
        assert result.exit_code == exit, result.output
        return result

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)


@pytest.fixture
def cli(layby):
    return Cli(layby)
