"""Commands in a sandbox, in the foreground and in the background."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from signal import SIGKILL
from typing import IO, Any, TypedDict

from fumehood._errors import SandboxError
from fumehood._files import to_body
from fumehood._jobs import Result, encode_data
from fumehood._output import OnOutput, Output, Printed, to_output
from fumehood._route import Reply, Route

# More input than this does not go in the request that starts its command.
_MOST_INLINE_INPUT = 1 << 20
# What a server says of a process that has ended, and of one that it has since forgotten.
_ENDED = ("stopped", "not_found")


class CommandOptions(TypedDict, total=False):
    cwd: str | os.PathLike[str] | None
    env: Mapping[str, str] | None
    timeout: float | str | None
    output: int | str | None


def to_request(command: str | Sequence[str], options: CommandOptions) -> dict[str, Any]:
    if unknown := options.keys() - CommandOptions.__optional_keys__:
        raise TypeError(f"a command has no {', '.join(sorted(unknown))}")
    cwd = options.get("cwd")
    return {
        "command": ["sh", "-c", command] if isinstance(command, str) else [*command],
        "cwd": None if cwd is None else os.fspath(cwd),
        "env": options.get("env"),
        "limits": {"timeout": options.get("timeout"), "output": options.get("output")},
    }


class AsyncProcess:
    """A command in the background. `id` is its number in its sandbox, and is not a pid."""

    def __init__(self, processes: Route, process_id: int, command: Sequence[str]) -> None:
        self.id, self.command = process_id, [*command]
        self._route = processes / str(process_id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}: {self.command!r:.200}>"

    async def write(self, data: str | bytes | IO[bytes] = b"", *, close: bool = False) -> None:
        """Writes to its standard input, and waits while that is full. `close` then ends it."""
        await (self._route / "input").call("POST", to_body(data), close=close)

    async def signal(self, number: int) -> None:
        """Sends it a signal, unless it has ended."""
        try:
            await (self._route / "signal").call("POST", {"signal": int(number)})
        except SandboxError as error:
            if error.code not in _ENDED:
                raise

    async def kill(self) -> None:
        """Ends it and its descendants, unless it has ended."""
        await self.signal(SIGKILL)

    async def is_running(self) -> bool:
        """Asks without waiting for it."""
        try:
            return bool((await self._route.call("GET"))["running"])
        except SandboxError as error:
            if error.code not in _ENDED:
                raise
            return False

    async def output(self) -> AsyncGenerator[Output, None]:
        """Gives what is kept of its output, and then the rest as it comes."""
        async with (self._route / "output").open("GET") as reply:
            events = _Events(reply)
            while output := await events.next():
                yield output

    async def wait(self) -> Result:
        """Returns how it ended, with what is kept of its output. Giving up leaves it running."""
        async with (self._route / "output").open("GET") as reply:
            return await _Events(reply).result(None)


class _Events:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self.receipt: dict[str, Any] = {}

    async def next(self) -> Output | None:
        """None means that the process has ended."""
        skipped = 0
        while (event := await self._reply.event())["type"] != "result":
            if output := to_output(event, skipped):
                return output
            if event["type"] == "skipped":
                skipped += event["bytes"]
        self.receipt = event["receipt"]
        # A connection can be used again only once it has been read to its end.
        await self._reply.whole()
        if (outcome := self.receipt["outcome"])["kind"] == "refused":
            raise SandboxError(outcome["reason"], "invalid")
        return None

    async def result(self, on_output: OnOutput | None) -> Result:
        printed, truncated = Printed(on_output), False
        while output := await self.next():
            printed.add(output)
            truncated |= output.skipped > 0
        stdout, stderr = printed.text("stdout"), printed.text("stderr")
        return Result(stdout, stderr, self.receipt, truncated=truncated)


class Foreground:
    """A command that is killed if its caller stops waiting for it."""

    _process: AsyncProcess
    _events: _Events
    _result: Result

    def __init__(self, processes: Route, on_output: OnOutput | None) -> None:
        self._processes, self._on_output = processes, on_output
        self._cleanup = AsyncExitStack()
        self._input_error: Exception | None = None

    async def run(self, request: Mapping[str, Any], stdin: str | bytes | IO[bytes]) -> Result:
        transport = self._processes.transport
        is_inline = isinstance(stdin, (str, bytes)) and len(stdin) <= _MOST_INLINE_INPUT
        if isinstance(stdin, (str, bytes)) and is_inline:
            request = {**request, "stdin": encode_data(stdin)}
        try:
            # Its id must be heard, or there would be no way to kill it.
            await transport.protect(lambda: self._start(request))
            if is_inline:
                await self._follow()
            else:
                # It may not read more until its output has been read.
                await transport.beside(lambda: self._feed(stdin), self._follow)
        finally:
            await transport.protect(self._cleanup.aclose)
        if self._input_error:
            raise self._input_error
        return self._result

    async def _start(self, request: Mapping[str, Any]) -> None:
        opening = (self._processes / "stream").open("POST", request)
        reply = await self._cleanup.enter_async_context(opening)
        started = await reply.event()
        self._process = AsyncProcess(self._processes, started["id"], request["command"])
        self._events = _Events(reply)
        self._cleanup.push_async_callback(self._abandon)

    async def _follow(self) -> None:
        self._result = await self._events.result(self._on_output)

    async def _feed(self, stdin: str | bytes | IO[bytes]) -> None:
        try:
            await self._process.write(stdin, close=True)
        except Exception as error:  # noqa: BLE001
            # A command is free to leave its input unread.
            if not (isinstance(error, SandboxError) and error.code in _ENDED):
                self._input_error = error
                await self._abandon()

    async def _abandon(self) -> None:
        # A failure here must not hide the reason for giving up.
        with suppress(SandboxError):
            if not self._events.receipt:
                await self._process.kill()
