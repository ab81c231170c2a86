"""The ASGI application: routes, request limits and error responses."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from tfrcnn.inference.server import protocol
from tfrcnn.inference.server.versions import Servable, VersionManager
from tfrcnn.utils.errors import ConfigError, InputError, ServerError
from tfrcnn.utils.html import render_page
from tfrcnn.utils.text import escape_text

logger = logging.getLogger(__name__)

UPLOAD_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class RequestLimits:
    """Together these bound the server's memory.

    Attributes:
        max_body_bytes: a larger request gets status 413.
        max_queue_length: with this many requests in progress, another gets status 503.
    """

    max_body_bytes: int
    max_queue_length: int

    def __post_init__(self) -> None:
        if self.max_body_bytes < 1 or self.max_queue_length < 1:
            raise ConfigError(f"Expected limits of at least 1. Received: {self}")


def create_application(
    versions: VersionManager, model_name: str, limits: RequestLimits, allowed_hosts: Sequence[str]
) -> Starlette:
    """Returns the application. A request's Host header must match one of `allowed_hosts`."""
    endpoints = _Endpoints(versions, model_name, limits)
    routes = [Route("/", endpoints.get_page)]
    for prefix in ("/v1/models/{name}/versions/{version}", "/v1/models/{name}"):
        routes += [
            Route(f"{prefix}:predict", endpoints.predict, methods=["POST"]),
            Route(f"{prefix}/metadata", endpoints.get_metadata),
            Route(prefix, endpoints.get_status),
        ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=allowed_hosts)],
        exception_handlers=dict.fromkeys(
            [HTTPException, InputError, ClientDisconnect, Exception], _create_error_response
        ),
    )


class _Endpoints:
    """All of these run in the event loop's thread, so the counter needs no lock."""

    def __init__(self, versions: VersionManager, model_name: str, limits: RequestLimits) -> None:
        self._versions, self._model_name, self._limits = versions, model_name, limits
        self._workers = asyncio.Semaphore(versions.servable.detector.worker_count)
        self._queue_length = 0
        self._page = render_page("tfrcnn", "server.html", model_name=model_name)

    async def get_page(self, request: Request) -> Response:
        return HTMLResponse(self._page)

    async def get_status(self, request: Request) -> Response:
        return JSONResponse(protocol.format_status(self._get_servable(request)))

    async def get_metadata(self, request: Request) -> Response:
        return JSONResponse(protocol.format_metadata(self._get_servable(request), self._model_name))

    async def predict(self, request: Request) -> Response:
        servable = self._get_servable(request)
        self._check_body_size(int(request.headers.get("content-length", 0)))
        if self._queue_length >= self._limits.max_queue_length:
            message = f"The queue is full (--max_queue_length={self._limits.max_queue_length})."
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, message, {"Retry-After": "1"})
        self._queue_length += 1
        try:
            body = await self._read_body(request)
            async with self._workers:
                if await request.is_disconnected():
                    raise ClientDisconnect
                content = await run_in_threadpool(protocol.run_prediction, servable, body)
        finally:
            self._queue_length -= 1
        return Response(content, media_type="application/json")

    def _get_servable(self, request: Request) -> Servable:
        servable, name = self._versions.servable, request.path_params["name"]
        version = request.path_params.get("version")
        if name != self._model_name or version not in (None, str(servable.version)):
            requested = f"Specific({name}, {version})" if version else f"Latest({name})"
            raise HTTPException(
                HTTPStatus.NOT_FOUND,
                f"Servable not found for request: {requested}. "
                f"This server has version {servable.version} of {self._model_name}.",
            )
        return servable

    async def _read_body(self, request: Request) -> bytes:
        """A chunked request declares no size, and a stalled one must not stay in the queue."""
        body = bytearray()
        try:
            async with asyncio.timeout(UPLOAD_TIMEOUT_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    self._check_body_size(len(body))
        except TimeoutError:
            message = f"The request body did not arrive within {UPLOAD_TIMEOUT_SECONDS} s."
            raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, message) from None
        return bytes(body)

    def _check_body_size(self, byte_count: int) -> None:
        if byte_count > self._limits.max_body_bytes:
            message = f"The request body exceeds --max_body_bytes={self._limits.max_body_bytes}."
            raise HTTPException(HTTPStatus.CONTENT_TOO_LARGE, message)


async def _create_error_response(request: Request, error: Exception) -> Response:
    """Every error has TF Serving's form: a JSON object with the key "error"."""
    status: int
    match error:
        case HTTPException():
            return JSONResponse({"error": error.detail}, error.status_code, error.headers)
        case ServerError():
            status, message = HTTPStatus.BAD_GATEWAY, "The upstream model server failed."
            logger.warning("%s", error)
        case InputError() | ClientDisconnect():
            status, message = HTTPStatus.BAD_REQUEST, escape_text(error)
        case _:
            status, message = HTTPStatus.INTERNAL_SERVER_ERROR, "See the server's log."
    return JSONResponse({"error": message}, status)
