"""A sandbox that lasts. `_blocking` has the same calls for code that is not async."""

from __future__ import annotations

import builtins
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import IO, TYPE_CHECKING, Any

from fumehood._cells import CellResult, read_cell
from fumehood._client import Client, default_client
from fumehood._errors import OF_FILES, SandboxError
from fumehood._files import FileInfo, to_body, to_file_info
from fumehood._jobs import Limits, Result
from fumehood._output import OnOutput
from fumehood._process import AsyncProcess, CommandOptions, Foreground, to_request
from fumehood._route import Route
from fumehood._transport import AsyncTransport, Transport, shorten

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

Path = str | os.PathLike[str]


class SandboxOptions(Limits, total=False):
    env: Mapping[str, str] | None
    idle_timeout: float | str | None


class AsyncSandbox:
    """A sandbox that keeps its files, processes and variables from call to call.

    Get one from `create`, `connect`, `list` or `fork`. Leaving an `async with` block deletes it.
    `id` can be a credential, so keep it out of logs.
    """

    def __init__(self, sandboxes: Route, described: Mapping[str, Any]) -> None:
        self.id: str = described["id"]
        self.created = datetime.fromisoformat(described["created"].replace("Z", "+00:00"))
        self._limits: dict[str, Any] = described["limits"]
        self._sandboxes, self._route = sandboxes, sandboxes / self.id
        self._files: Route = replace(self._route / "files", errors=OF_FILES)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {shorten(self.id)}>"

    @classmethod
    async def create(
        cls,
        *,
        client: Client | None = None,
        rootfs: str | None = None,
        **options: Unpack[SandboxOptions],
    ) -> AsyncSandbox:
        """Makes one on `client`'s server, which by default is a private one on this machine.

        `rootfs` is an image that the server lists. `timeout` and `output` limit each command or
        cell, and the other limits are shared by all of them.
        """
        return await create_at(sandboxes_of(client, AsyncTransport), {"rootfs": rootfs}, options)

    @classmethod
    async def connect(cls, id: str, *, client: Client | None = None) -> AsyncSandbox:
        """Finds one that exists."""
        return await connect_at(sandboxes_of(client, AsyncTransport), id)

    @classmethod
    async def list(cls, *, client: Client | None = None) -> builtins.list[AsyncSandbox]:
        """Those that were made with `client`'s token, the oldest first."""
        return await list_at(sandboxes_of(client, AsyncTransport))

    async def fork(self, **options: Unpack[SandboxOptions]) -> AsyncSandbox:
        """Makes another with its files and settings, but none of its processes or variables."""
        return await create_at(self._sandboxes, {"from": self.id}, options)

    async def delete(self) -> None:
        """Ends its processes and removes its files, unless it has gone already."""
        try:
            await self._route.call("DELETE")
        except SandboxError as error:
            if error.code != "no_such_sandbox":
                raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._route.transport.protect(self.delete)

    async def exec(
        self,
        command: str | Sequence[str],
        *,
        stdin: str | bytes | IO[bytes] = "",
        on_output: OnOutput | None = None,
        **options: Unpack[CommandOptions],
    ) -> Result:
        """Runs a line with `sh`, or a list of words with no shell, and waits for it.

        `on_output` is given each piece as it comes. If that raises, or the call is cancelled or
        interrupted, the command and its descendants are killed.
        """
        foreground = Foreground(self._route / "processes", on_output)
        return await foreground.run(to_request(command, options), stdin)

    async def spawn(
        self, command: str | Sequence[str], **options: Unpack[CommandOptions]
    ) -> AsyncProcess:
        """Starts a command in the background, with its standard input open."""
        processes = self._route / "processes"
        started = await processes.call("POST", to_request(command, options))
        return AsyncProcess(processes, started["id"], started["command"])

    async def processes(self) -> builtins.list[AsyncProcess]:
        """The commands that are running, the oldest first."""
        processes = self._route / "processes"
        listed = await processes.call("GET")
        return [AsyncProcess(processes, it["id"], it["command"]) for it in listed if it["running"]]

    async def cell(
        self,
        code: str,
        *,
        language: str | None = None,
        context: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | str | None = None,
        output: int | str | None = None,
        on_output: OnOutput | None = None,
    ) -> CellResult:
        """Runs Python or JavaScript as a notebook would. Cells of a `context` share variables.

        A context is made at its first use, and each language has one of its own name. If the call
        is cancelled or interrupted, so is the cell.
        """
        limits = {"timeout": timeout, "output": output}
        cell = {"code": code, "language": language, "context": context, "env": env}
        async with (self._route / "cell" / "stream").open("POST", {**cell, "limits": limits}) as it:
            return await read_cell(it, on_output)

    async def contexts(self) -> dict[str, str]:
        """The language of each context, by its name."""
        return {it["name"]: it["language"] for it in await (self._route / "contexts").call("GET")}

    async def delete_context(self, name: str) -> None:
        """Ends its interpreter, and with it its variables and any cell that is running."""
        await (self._route / "contexts" / name).call("DELETE")

    async def read_file(self, path: Path) -> bytes:
        """Returns all of a file. A relative path starts at the working folder."""
        async with self._file(path).open("GET") as reply:
            return await reply.whole()

    async def download(self, path: Path, into: IO[bytes]) -> None:
        """Copies a file into an open one, a piece at a time."""
        async with self._file(path).open("GET") as reply:
            while piece := await reply.piece():
                await self._route.transport.offload(partial(into.write, piece))

    async def write_file(self, path: Path, data: str | bytes | IO[bytes]) -> None:
        """Makes or replaces a file, and makes its folders. An open file is sent in pieces."""
        await self._file(path).call("PUT", to_body(data))

    async def list_files(self, path: Path = ".", *, depth: int = 1) -> builtins.list[FileInfo]:
        """What a folder holds, to `depth` levels, in order of path."""
        entries = await self._files.call("GET", path=os.fspath(path), depth=depth)
        return sorted(map(to_file_info, entries), key=lambda it: it.path)

    async def delete_file(self, path: Path) -> None:
        """Removes a file, or a folder with all that it holds."""
        await self._file(path).call("DELETE")

    def _file(self, path: Path) -> Route:
        return self._files / os.fspath(path)


def sandboxes_of(client: Client | None, transport: Callable[[Client], Transport]) -> Route:
    return Route(transport(client or default_client), "v1/sandboxes")


async def create_at(
    sandboxes: Route, origin: Mapping[str, Any], options: Mapping[str, Any]
) -> AsyncSandbox:
    if unknown := options.keys() - SandboxOptions.__optional_keys__:
        raise TypeError(f"a sandbox has no {', '.join(sorted(unknown))}")
    settings = dict(options)
    limits = {name: settings.pop(name) for name in Limits.__optional_keys__ & options.keys()}
    request = {**origin, **settings, "limits": limits}
    return AsyncSandbox(sandboxes, await sandboxes.call("POST", request))


async def connect_at(sandboxes: Route, sandbox_id: str) -> AsyncSandbox:
    return AsyncSandbox(sandboxes, await (sandboxes / sandbox_id).call("GET"))


async def list_at(sandboxes: Route) -> list[AsyncSandbox]:
    return [AsyncSandbox(sandboxes, it) for it in await sandboxes.call("GET")]
