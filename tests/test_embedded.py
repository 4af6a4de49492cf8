import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from layby.embedded import URL_FILE, binaries, embedded_postgres
from layby.errors import StartupError
from tests.support.node import Node
from tests.support.postgres import sql

HOLD_OPEN = """
import pathlib, sys
from layby.embedded import embedded_postgres
with embedded_postgres(pathlib.Path(sys.argv[1])) as server:
    print(server.url, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    """Holds a cluster. Its parent is private and its path too long for a socket."""
    folder = tmp_path_factory.mktemp("home") / ("a long name, with 'quotes' " * 5).strip()
    folder.parent.chmod(0o700)
    folder.mkdir(mode=0o700)
    (folder / "postgres.new").mkdir()  # as an interrupted first start leaves it
    (folder / "postgres.new" / "PG_VERSION").touch()
    with embedded_postgres(folder):
        pass
    return folder


@pytest.fixture
def no_system_binaries(monkeypatch):
    monkeypatch.setattr(binaries, "SYSTEM_FOLDERS", [])
    monkeypatch.setenv("PATH", "/nonexistent")


def setting(url, name):
    return sql(url, "SELECT current_setting(%s)", [name])[0][0]


def refusal(folder):
    with pytest.raises(StartupError) as raised, embedded_postgres(folder):
        pass
    assert "\n" not in str(raised.value)
    return str(raised.value)


def test_it_is_durable_private_and_tidy(data_dir):
    with embedded_postgres(data_dir) as server:
        assert [setting(server.url, each) for each in ("fsync", "server_encoding", "listen_addresses")] == [
            "on",
            "UTF8",
            "",
        ]
        assert (data_dir / URL_FILE).read_text().strip() == server.url
        sockets = Path(setting(server.url, "unix_socket_directories"))
        for folder in (sockets, data_dir, data_dir.parent):
            assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert not (server.running() or sockets.exists() or (data_dir / URL_FILE).exists())


def test_a_second_layby_on_the_folder_is_refused_and_harms_nothing(data_dir):
    with embedded_postgres(data_dir) as server:
        assert "Another Layby is already using" in refusal(data_dir)
        assert sql((data_dir / URL_FILE).read_text().strip(), "SELECT 1") and server.running()


def test_it_notices_when_postgresql_dies(data_dir, eventually):
    with embedded_postgres(data_dir) as server:
        os.kill(int((data_dir / "postgres/postmaster.pid").read_text().split()[0]), signal.SIGQUIT)
        eventually(lambda: not server.running())


def test_it_stops_after_a_kill_9_and_an_immediate_restart_finds_the_data(data_dir):
    command = [sys.executable, "-c", HOLD_OPEN, data_dir]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:
        old_url = parent.stdout.readline().strip()
        sql(old_url, "CREATE TABLE kept AS SELECT 7 AS number")
        sockets = Path(setting(old_url, "unix_socket_directories"))
        parent.kill()
        with embedded_postgres(data_dir) as server:
            assert sql(server.url, "SELECT number FROM kept") == [(7,)]
            assert (data_dir / URL_FILE).exists() and not sockets.exists()


def test_ctrl_c_stops_layby_first_and_its_database_after(data_dir, tmp_path):
    own_group = (sys.executable, "-c", "import os; from layby.cli.main import main; os.setsid(); main()")
    with Node(tmp_path, None, data_dir=data_dir, command=own_group) as node:
        node.park("billing")
        os.killpg(node.pid, signal.SIGINT)
        assert node.process.wait(60) == 0
        assert "Traceback" not in node.log and "terminating connection" not in node.log
    assert not (data_dir / "postgres/postmaster.pid").exists()


def test_without_system_binaries_it_uses_the_embedded_extra(tmp_path, no_system_binaries):
    with embedded_postgres(tmp_path) as server:
        major = setting(server.url, "server_version").split(".")[0]
        sockets = Path(setting(server.url, "unix_socket_directories"))
    assert (tmp_path / "postgres/PG_VERSION").read_text().strip() == major
    assert not sockets.exists()


def test_with_no_binaries_at_all_it_says_what_to_do(tmp_path, no_system_binaries, monkeypatch):
    monkeypatch.setattr(binaries, "BUNDLE", "not_installed")
    assert "LAYBY_DATABASE_URL" in refusal(tmp_path)


def test_data_of_another_major_version_is_left_alone(tmp_path):
    (tmp_path / "postgres").mkdir()
    (tmp_path / "postgres/PG_VERSION").write_text("99\n")
    assert "needs PostgreSQL 99" in refusal(tmp_path)


def test_a_failure_to_start_gives_postgresqls_reason(data_dir, request):
    overrides = data_dir / "postgres/postgresql.auto.conf"
    request.addfinalizer(lambda: overrides.write_text(""))
    overrides.write_text("no_such_setting = 1\n")
    assert "postgresql.auto.conf" in refusal(data_dir)
