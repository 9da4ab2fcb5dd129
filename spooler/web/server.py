"""Serves the page on loopback. Every path starts with a secret, so other users get nothing.

The secret is not in a cookie, because a browser sends localhost's cookies to every port.
"""

import secrets
import socket
from collections.abc import Callable
from pathlib import Path

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from spooler.api import Client, Error
from spooler.model.refusal import Refusal
from spooler.web import answers

_HEADERS = [
    ("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'; base-uri 'none'"),
    ("Referrer-Policy", "no-referrer"),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-store"),
]
_ROUTES: dict[str, Callable[..., object]] = {
    "/cluster": answers.cluster,
    "/job/{job:int}/story": answers.story,
    "/job/{job:int}/timeline": answers.timeline,
    "/job/{job:int}/program/{pid:int}/{at:float}": answers.program,
    "/job/{job:int}/output": lambda client, job: answers.output(client, job, None),
    "/job/{job:int}/output/{task:int}": answers.output,
    "/job/{job:int}/dag": answers.dag,
}


def _route(path: str, answer: Callable[..., object]) -> Route:
    def endpoint(request: Request) -> Response:
        try:
            found = {"answer": answer(Client(), **request.path_params)}
        except (Error, Refusal, OSError) as refusal:
            found = {"refusal": str(refusal)}
        return Response(msgspec.json.encode(found), media_type="application/json")

    return Route(path, endpoint)


def application(secret: str) -> ASGIApp:
    static = StaticFiles(directory=Path(__file__).with_name("static"), html=True)
    routes = [*(_route(*each) for each in _ROUTES.items()), Mount("/", static)]
    site = GZipMiddleware(Starlette(routes=[Mount(f"/{secret}", routes=routes)]), compresslevel=1)
    stranger = PlainTextResponse("Open the address that `bpspool web` printed.\n", 403)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        shown = scope["raw_path"].removeprefix(b"/").partition(b"/")[0]
        knows = secrets.compare_digest(shown, secret.encode())
        await (site if knows else stranger)(scope, receive, send)

    return guarded


def serve(listener: socket.socket, secret: str) -> None:
    settings = uvicorn.Config(
        application(secret),
        headers=_HEADERS,
        lifespan="off",
        ws="none",
        log_level="error",
        timeout_graceful_shutdown=1,
    )
    uvicorn.Server(settings).run([listener])
