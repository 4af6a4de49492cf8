"""The callback's side: an endpoint that replays an aggregate's events through your handler."""

import asyncio
import concurrent.futures
import contextvars
import threading
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

from layby_client import asgi, signature
from layby_client.callback import Replay, Response, parse, refusal, reply
from layby_client.events import Event
from layby_client.modes import Awaiting, Blocking, require_blocking, run_now
from layby_client.progress import Progress
from layby_client.replayer import Replayer, Wait
from layby_client.server import Server

T = TypeVar("T")


class Headers(Protocol):
    def items(self) -> Iterable[tuple[str, str]]: ...


class _Receiver(Replayer):
    def __init__(self, read: Any, handle: Any, secret: str | Sequence[str], max_lag: float) -> None:
        super().__init__(read, handle, max_lag)
        self._keys = signature.keys_of(secret)

    async def __call__(self, scope: asgi.Message, receive: asgi.Receive, send: asgi.Send) -> None:
        await asgi.serve(lambda body, headers: self._respond(body, headers, _suspend), scope, receive, send)

    async def _respond(self, body: bytes, headers: Headers, wait: Wait) -> Response:
        lowered = {name.lower(): value for name, value in headers.items()}
        if objection := signature.objection(self._keys, lowered, body):
            return refusal(401, objection)
        try:
            replay, seconds = parse(body, lowered.get("traceparent"))
        except (ValueError, RecursionError) as error:
            return refusal(400, f"Not a Layby callback: {error}")
        return reply(await self._answer(replay, seconds, wait))


class Receiver(_Receiver, Blocking):
    """Answers Layby's callbacks. It is an ASGI app; or call `respond` from a view; or let it `serve`.

    `read` gives the aggregate's events in order, from the replay's start (or earlier) on, and raises
    `Expired` if that start is gone. `handle` is the gate's handler. Both run on a thread of their own.
    `secret` may be several. A source that has nothing yet is read again for up to `max_lag` seconds.
    """

    def __init__(
        self,
        read: Callable[[Replay], Iterable[Event[T]]],
        handle: Callable[[Event[T]], object],
        secret: str | Sequence[str],
        *,
        max_lag: float = 3,
    ) -> None:
        require_blocking(read, handle)
        super().__init__(read, handle, secret, max_lag)

    def respond(self, body: bytes, headers: Headers) -> Response:
        """Answer one callback, given its body exactly as it came."""
        return run_now(self._respond(body, headers, _block))

    def serve(self, port: int = 0, *, host: str = "127.0.0.1") -> Server:
        """Listen in the background, by default on any free port."""
        return Server(self.respond, host, port)

    def _spawn(self, progress: Progress, until: float) -> None:
        # The request's context goes along: Flask's current_app, a trace.
        run = contextvars.copy_context().run
        threading.Thread(target=run, args=(lambda: run_now(self._run(progress, until)),), daemon=True).start()


class AsyncReceiver(_Receiver, Awaiting):
    """`Receiver` for an async reader and handler, which run on the caller's event loop."""

    def __init__(
        self,
        read: Callable[[Replay], AsyncIterable[Event[T]] | Awaitable[Iterable[Event[T]]]],
        handle: Callable[[Event[T]], Awaitable[object]],
        secret: str | Sequence[str],
        *,
        max_lag: float = 3,
    ) -> None:
        super().__init__(read, handle, secret, max_lag)
        self._tasks: set[asyncio.Task[None]] = set()

    async def respond(self, body: bytes, headers: Headers) -> Response:
        """Answer one callback, given its body exactly as it came."""
        return await self._respond(body, headers, _suspend)

    def serve(self, port: int = 0, *, host: str = "127.0.0.1") -> Server:
        """Listen in the background, by default on any free port. Call it from the running event loop."""
        loop = asyncio.get_running_loop()

        def respond(body: bytes, headers: Headers) -> Response:
            return asyncio.run_coroutine_threadsafe(self.respond(body, headers), loop).result()

        return Server(respond, host, port)

    def _spawn(self, progress: Progress, until: float) -> None:
        task = asyncio.create_task(self._run(progress, until))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


async def _block(done: concurrent.futures.Future[None], seconds: float) -> None:
    concurrent.futures.wait([done], seconds)


async def _suspend(done: concurrent.futures.Future[None], seconds: float) -> None:
    await asyncio.wait([asyncio.wrap_future(done)], timeout=seconds)
