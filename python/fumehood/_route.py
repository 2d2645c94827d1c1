"""Requests to a server's routes, and their JSON.

Nothing is ever sent twice, since a request that seems to have failed may have run a command.
"""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote

import httpx

from fumehood._errors import SandboxError
from fumehood._transport import Request, Response, Source, Transport

Body = Mapping[str, Any] | bytes | Source


@dataclass(frozen=True)
class Route:
    transport: Transport
    path: str = field(repr=False)
    # The class to raise for each of the server's codes.
    errors: Mapping[str | None, type[SandboxError]] = field(default_factory=dict)

    def __truediv__(self, name: str) -> Route:
        if not name:
            raise self.error("an id, a name or a path cannot be empty", "not_found")
        # Dots are encoded too, or ".." would lead to another route.
        segment = quote(name, safe="", errors="surrogateescape")
        segment = segment if segment.strip(".") else segment.replace(".", "%2E")
        return replace(self, path=f"{self.path}/{segment}")

    def error(self, message: str, code: str | None) -> SandboxError:
        return self.errors.get(code, SandboxError)(message, code)

    @asynccontextmanager
    async def open(self, method: str, body: Body = b"", **query: str | int) -> AsyncIterator[Reply]:
        """Raises unless the answer is a success. Fields of `body` that are None are left out."""
        if isinstance(body, Mapping):
            body = json.dumps(without_none(body)).encode()
        try:
            request = Request(method, self.path, body, query or None)
            async with self.transport.send(request) as response:
                reply = Reply(response)
                if not httpx.codes.is_success(response.status):
                    raise self._explain(response.status, await reply.json())
                yield reply
        except httpx.InvalidURL as error:
            raise SandboxError(str(error), "invalid") from error
        except httpx.HTTPError as error:
            raise _unreachable(error) from error

    async def call(self, method: str, body: Body = b"", **query: str | int) -> Any:
        async with self.open(method, body, **query) as reply:
            return await reply.json()

    def _explain(self, status: int, problem: Any) -> SandboxError:
        if not isinstance(problem, dict) or "message" not in problem:
            return SandboxError(f"the answer, HTTP {status}, is not fumehood's")
        usual = "full" if status == httpx.codes.TOO_MANY_REQUESTS else None
        return self.error(problem["message"], problem.get("code", usual))


class Reply:
    def __init__(self, response: Response) -> None:
        self._response = response
        self._unread = bytearray()

    async def piece(self) -> bytes:
        """It is empty at the end."""
        try:
            return await self._response.read()
        except httpx.HTTPError as error:
            raise _unreachable(error) from error

    async def whole(self) -> bytes:
        pieces = []
        while piece := await self.piece():
            pieces.append(piece)
        return b"".join(pieces)

    async def json(self) -> Any:
        text = await self.whole()
        return None if self._response.status == httpx.codes.NO_CONTENT else self._parse(text)

    async def event(self) -> dict[str, Any]:
        """The next line of a stream. One of the type "error" is raised."""
        # httpx's own lines also end at characters that JSON leaves unescaped, such as U+2028.
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            searched = len(self._unread)
            if not (piece := await self.piece()):
                raise SandboxError("the server's answer was cut short")
            self._unread += piece
        event: dict[str, Any] = self._parse(self._unread[:end])
        del self._unread[: end + 1]
        if event["type"] == "error":
            raise SandboxError(event["message"], event.get("code"))
        return event

    def _parse(self, text: bytes | bytearray) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            status = self._response.status
            raise SandboxError(f"the answer, HTTP {status}, cannot be read as JSON") from error


def without_none(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings of any class become dictionaries, which is all that `json` takes."""
    return {
        name: without_none(value) if isinstance(value, Mapping) else value
        for name, value in fields.items()
        if value is not None
    }


def _unreachable(error: httpx.HTTPError) -> SandboxError:
    return SandboxError(f"cannot reach the server: {str(error) or type(error).__name__}")
