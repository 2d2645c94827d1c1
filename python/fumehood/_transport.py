"""The two ways to wait for a server.

Everything above this file is written once, as coroutines. Over `BlockingTransport` they never
suspend, so `complete` can run them in the caller's thread, with no event loop.
"""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import anyio
import httpx

from fumehood._client import Client

T = TypeVar("T")
Work = Callable[[], Coroutine[Any, Any, None]]
# Gives the next piece of a body, which is empty at the end.
Source = Callable[[], bytes]

_SECONDS_TO_TIDY_UP = 10


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: bytes | Source
    query: dict[str, str | int] | None


@dataclass(frozen=True)
class Response:
    status: int
    # Gives the next piece of the body, which is empty at the end.
    read: Callable[[], Coroutine[Any, Any, bytes]]


class Transport(Protocol):
    def send(self, request: Request) -> AbstractAsyncContextManager[Response]:
        """Sends it once. Leaving the block early hangs up."""

    async def offload(self, call: Callable[[], T]) -> T:
        """Makes a call that may block."""

    async def protect(self, work: Work) -> None:
        """Gives `work` a few seconds to finish if the caller is cancelled."""

    async def beside(self, side: Work, main: Work) -> None:
        """Runs both at once, and returns when `main` does. `side` must raise nothing."""


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        value: T = end.value
        return value
    coroutine.close()
    raise RuntimeError("a blocking call tried to wait for an event loop")


class _DiscreetURL(httpx.URL):
    """httpx logs each request's URL, and a sandbox's id can be a credential."""

    def __str__(self) -> str:
        start, route, rest = super().__str__().partition("/v1/sandboxes/")
        sandbox, slash, rest = rest.partition("/")
        return f"{start}{route}{shorten(sandbox)}{slash}{rest}" if route else start


def shorten(sandbox_id: str) -> str:
    """All of a server's ids start alike, so the end is what tells them apart."""
    return f"...{sandbox_id[-6:]}"


def _build(http: httpx.Client | httpx.AsyncClient, request: Request, body: Any) -> httpx.Request:
    built = http.build_request(request.method, request.path, content=body, params=request.query)
    built.url = _DiscreetURL(built.url)
    return built


class BlockingTransport:
    def __init__(self, client: Client) -> None:
        self._client = client

    @asynccontextmanager
    async def send(self, request: Request) -> AsyncIterator[Response]:
        body = request.body if isinstance(request.body, bytes) else iter(request.body, b"")
        with self._client._connect().lend() as http:
            response = http.send(_build(http, request, body), stream=True)
            pieces: Iterator[bytes] = response.iter_bytes()

            async def read() -> bytes:
                return next(pieces, b"")

            try:
                yield Response(response.status_code, read)
            finally:
                response.close()

    async def offload(self, call: Callable[[], T]) -> T:
        return call()

    async def protect(self, work: Work) -> None:
        await work()

    async def beside(self, side: Work, main: Work) -> None:
        threading.Thread(target=lambda: complete(side()), daemon=True).start()
        await main()


class AsyncTransport:
    def __init__(self, client: Client) -> None:
        self._client = client

    @asynccontextmanager
    async def send(self, request: Request) -> AsyncIterator[Response]:
        await self.offload(self._client._connect)
        # Connections belong to one event loop, so each request has its own.
        http = httpx.AsyncClient(**self._client._settings)
        try:
            body = request.body if isinstance(request.body, bytes) else self._drain(request.body)
            response = await http.send(_build(http, request, body), stream=True)
            pieces = response.aiter_bytes()

            async def read() -> bytes:
                return await anext(pieces, b"")

            yield Response(response.status_code, read)
        finally:
            with anyio.CancelScope(shield=True):
                await http.aclose()

    async def _drain(self, source: Source) -> AsyncIterator[bytes]:
        while piece := await self.offload(source):
            yield piece

    async def offload(self, call: Callable[[], T]) -> T:
        return await anyio.to_thread.run_sync(call)

    async def protect(self, work: Work) -> None:
        # A shield alone does not stop asyncio's own cancellation, so the work has its own task.
        shield, done = anyio.CancelScope(shield=True), anyio.Event()
        errors: list[Exception] = []

        async def attempt() -> None:
            with shield:
                await _catching(work, errors)
            done.set()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(attempt)
            try:
                await done.wait()
            finally:
                shield.deadline = anyio.current_time() + _SECONDS_TO_TIDY_UP
        if errors:
            raise errors[0]

    async def beside(self, side: Work, main: Work) -> None:
        errors: list[Exception] = []
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(side)
            await _catching(main, errors)
            tasks.cancel_scope.cancel()
        if errors:
            raise errors[0]


async def _catching(work: Work, errors: list[Exception]) -> None:
    """A task group would wrap the error in an exception group, which callers do not expect."""
    try:
        await work()
    except Exception as error:  # noqa: BLE001
        errors.append(error)
