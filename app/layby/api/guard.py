"""The checks in front of every route: token, role, query and body. No route can be left open."""

import asyncio
import json
import logging
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from layby.api.auth import Forbidden
from layby.api.problems import PROBLEMS, TooLarge, TooLate
from layby.api.services import Services
from layby.domain.access import PERMISSIONS, Caller, Permission
from layby.domain.errors import Invalid, Unavailable

log = logging.getLogger(__name__)

MOST_BODY_BYTES = 8 * 1024 * 1024
LONGEST_UPLOAD_SECONDS = 60
# All requests in progress together. Each counts as its body plus an allowance for the rest.
MOST_BYTES_IN_PROGRESS = 48 * 1024 * 1024
REQUEST_ALLOWANCE = 16 * 1024
REPEATABLE = ("partition", "state")

_LOGGED = ("/v1/subscriptions", "/v1/tokens")
_JSON = [(b"content-type", b"application/json")]


class Call(Request):
    """A request that has passed the guard."""

    caller: Caller
    services: Services
    parsed: Any = None
    weight = 0

    async def json(self) -> Any:
        return self.parsed

    def require_whole_subscription(self) -> None:
        if self.caller.scope.tenants is not None:
            raise Forbidden("forbidden", "This concerns every tenant, and the token is limited to some.")


def needs(permission: Permission) -> dict[str, Any]:
    """A route's `openapi_extra`, which both documents the rule and enforces it."""
    roles = [role for role, permissions in PERMISSIONS.items() if permission in permissions]
    return {"x-roles": roles, "security": [{"token": []}]}


def guarded_router(tag: str, prefix: str = "/v1") -> APIRouter:
    return APIRouter(
        prefix=prefix,
        tags=[tag],
        route_class=GuardedRoute,
        responses=PROBLEMS,
        generate_unique_id_function=lambda route: route.name,
    )


class GuardedRoute(APIRoute):
    in_progress = 0

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, roles = super().get_route_handler(), (self.openapi_extra or {})["x-roles"]

        async def guarded(request: Request) -> Response:
            call = Call(request.scope, request.receive)
            call.services = request.app.state.services
            try:
                _admit(call, REQUEST_ALLOWANCE)
                call.caller = await call.services.auth.caller(request)
                if call.caller.role not in roles:
                    raise Forbidden(
                        "forbidden",
                        f"This takes the role {' or '.join(roles)}; the token is {call.caller.role}.",
                    )
                if request.scope["query_string"]:
                    self._check_query(call)
                if self.body_field is not None:
                    await _read_body(call)
                response = await handle(call)
                # Pauses, settings and tokens have no history, so the log says who changed them.
                if call.method != "GET" and self.path.startswith(_LOGGED):
                    log.info(
                        "changed",
                        extra={"actor": call.caller.name, "route": self.name, "path": call.scope["path"]},
                    )
                return response
            finally:
                GuardedRoute.in_progress -= call.weight

        return guarded

    def _check_query(self, call: Call) -> None:
        for name, times in Counter(name for name, _ in call.query_params.multi_items()).items():
            if not self.dependant.query_params:
                raise Invalid("invalid_request", f"{name:.100}: unknown query parameter.")
            if times > 1 and name not in REPEATABLE:
                raise Invalid("invalid_request", f"{name:.100}: given {times} times, but takes one value.")


def _admit(call: Call, weight: int) -> None:
    call.weight += weight
    GuardedRoute.in_progress += weight
    if GuardedRoute.in_progress > MOST_BYTES_IN_PROGRESS:
        raise Unavailable("overloaded", "This node has more requests in progress than it can hold.")


async def _read_body(call: Call) -> None:
    too_large = TooLarge("body_too_large", "The body is over the limit of 8 MiB.")
    if int(call.headers.get("content-length", 0)) > MOST_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        # A sender that has vanished would otherwise keep its part of the node's room for ever.
        async with asyncio.timeout(LONGEST_UPLOAD_SECONDS):
            async for chunk in call.stream():
                body += chunk
                if len(body) > MOST_BODY_BYTES:
                    raise too_large
                _admit(call, len(chunk))
    except TimeoutError:
        raise TooLate("body_too_slow", f"The body took over {LONGEST_UPLOAD_SECONDS} s to arrive.") from None
    try:
        call.parsed = json.loads(body) if body else None
    except (ValueError, RecursionError) as error:
        raise Invalid("invalid_json", f"The body is not JSON: {error}") from None
    call._body = b"read" if body else b""
    # `curl -d` labels JSON as a form. Nothing here takes anything but JSON, so the label is not asked.
    call.scope["headers"] = _JSON + call.scope["headers"]
    del call._headers
