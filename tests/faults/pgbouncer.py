"""A real PgBouncer in transaction mode."""

import os
import socket
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

from tests.support.programs import free_port, require
from tests.support.waiting import eventually


@contextmanager
def pgbouncer(database_url, folder, server_connections):
    """Yields the database's URL by way of it. Its log is `pgbouncer.log` in the folder."""
    server, port = urlsplit(database_url), free_port()
    config = folder / "pgbouncer.ini"
    config.write_text(f"""
[databases]
* = host={server.hostname} port={server.port} user={server.username}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = {server_connections}
""")
    user = ["--user", "nobody"] if os.geteuid() == 0 else []  # it refuses to run as root
    with (folder / "pgbouncer.log").open("wb") as log:
        process = subprocess.Popen([require("pgbouncer"), *user, config], stdout=log, stderr=log)
    try:
        eventually(lambda: _listening(port))
        yield database_url.replace(f":{server.port}/", f":{port}/")
    finally:
        process.kill()
        process.wait()


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
