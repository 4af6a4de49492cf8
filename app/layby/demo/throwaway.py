"""A real `layby serve` on a data folder that is deleted afterwards."""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp

from layby.embedded.watcher import Watcher
from layby.errors import StartupError

Json = dict[str, Any]


class Api:
    def __init__(self, http: aiohttp.ClientSession, url: str, folder: Path) -> None:
        self._http, self.url, self.folder = http, url, folder
        self._headers = {"authorization": f"Bearer {(folder / 'admin-token').read_text().strip()}"}

    async def call(self, method: str, path: str, /, **body: object) -> Json:
        request = self._http.request(
            method, f"{self.url}/v1/{path}", json=body or None, headers=self._headers
        )
        async with request as response:
            response.raise_for_status()
            return dict(await response.json())

    async def sign_in_link(self) -> str:
        async with self._http.post(f"{self.url}/console/links", headers=self._headers) as response:
            response.raise_for_status()
            return f"{self.url}{(await response.json())['path']}"


@asynccontextmanager
async def throwaway_layby(port: int) -> AsyncIterator[Api]:
    if not port:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with _serving(port) as (process, folder):
        async with aiohttp.ClientSession() as http:
            while not ((folder / "url").exists() and await _ready(http, url)):
                if process.poll() is not None:
                    raise StartupError((folder / "log").read_text().strip().rpartition("\n")[2])
                await asyncio.sleep(0.05)
            yield Api(http, url, folder)


@contextmanager
def _serving(port: int) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
    folder = Path(tempfile.mkdtemp(prefix="layby-demo-"))
    # None of the user's settings: above all, not their database.
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("LAYBY_")}
    with closing(Watcher([folder], ())) as watcher, (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "layby", "serve", "--port", str(port)],
            env=environment | {"LAYBY_DATA_DIR": str(folder)},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Ctrl-C reaches only the demo, which then stops things in order.
        )
        watcher.guard(process.pid)
        try:
            yield process, folder
        finally:
            process.terminate()
            process.wait()
            watcher.guard(None)


async def _ready(http: aiohttp.ClientSession, url: str) -> bool:
    with suppress(aiohttp.ClientError):
        async with http.get(f"{url}/readyz") as response:
            return response.ok
    return False
