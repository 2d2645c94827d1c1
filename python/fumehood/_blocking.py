"""The calls of `AsyncSandbox` and `AsyncProcess`, for code that is not async."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Coroutine, Generator, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from fumehood._client import Client
from fumehood._output import Output
from fumehood._process import AsyncProcess, CommandOptions
from fumehood._sandbox import (
    AsyncSandbox,
    SandboxOptions,
    connect_at,
    create_at,
    list_at,
    sandboxes_of,
)
from fumehood._transport import BlockingTransport, complete

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    """Keeps the method's signature and its docstring."""

    def call(self: Any, /, *arguments: P.args, **options: P.kwargs) -> T:
        return complete(method(self._inner, *arguments, **options))

    functools.update_wrapper(call, method)
    call.__qualname__ = call.__qualname__.removeprefix("Async")
    return call


class Process:
    """A command in the background. `id` is its number in its sandbox, and is not a pid."""

    def __init__(self, inner: AsyncProcess) -> None:
        self._inner = inner
        self.id, self.command = inner.id, inner.command

    def __repr__(self) -> str:
        return repr(self._inner).replace("Async", "", 1)

    write = _blocking(AsyncProcess.write)
    signal = _blocking(AsyncProcess.signal)
    kill = _blocking(AsyncProcess.kill)
    is_running = _blocking(AsyncProcess.is_running)
    wait = _blocking(AsyncProcess.wait)

    def output(self) -> Generator[Output, None, None]:
        """Gives what is kept of its output, and then the rest as it comes."""
        pieces = self._inner.output()
        try:
            while True:
                yield complete(pieces.asend(None))
        except StopAsyncIteration:
            return
        finally:
            complete(pieces.aclose())


class Sandbox:
    """A sandbox that keeps its files, processes and variables from call to call.

    Get one from `create`, `connect`, `list` or `fork`. Leaving a `with` block deletes it. Threads
    may share it. `id` can be a credential, so keep it out of logs.
    """

    def __init__(self, inner: AsyncSandbox) -> None:
        self._inner = inner
        self.id, self.created = inner.id, inner.created

    def __repr__(self) -> str:
        return repr(self._inner).replace("Async", "", 1)

    @classmethod
    def create(
        cls,
        *,
        client: Client | None = None,
        rootfs: str | None = None,
        **options: Unpack[SandboxOptions],
    ) -> Sandbox:
        """Makes one on `client`'s server, which by default is a private one on this machine.

        `rootfs` is an image that the server lists. `timeout` and `output` limit each command or
        cell, and the other limits are shared by all of them.
        """
        sandboxes = sandboxes_of(client, BlockingTransport)
        return Sandbox(complete(create_at(sandboxes, {"rootfs": rootfs}, options)))

    @classmethod
    def connect(cls, id: str, *, client: Client | None = None) -> Sandbox:
        """Finds one that exists."""
        return Sandbox(complete(connect_at(sandboxes_of(client, BlockingTransport), id)))

    @classmethod
    def list(cls, *, client: Client | None = None) -> builtins.list[Sandbox]:
        """Those that were made with `client`'s token, the oldest first."""
        return [Sandbox(it) for it in complete(list_at(sandboxes_of(client, BlockingTransport)))]

    def fork(self, **options: Unpack[SandboxOptions]) -> Sandbox:
        """Makes another with its files and settings, but none of its processes or variables."""
        return Sandbox(complete(self._inner.fork(**options)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()

    def spawn(self, command: str | Sequence[str], **options: Unpack[CommandOptions]) -> Process:
        """Starts a command in the background, with its standard input open."""
        return Process(complete(self._inner.spawn(command, **options)))

    def processes(self) -> builtins.list[Process]:
        """The commands that are running, the oldest first."""
        return [Process(it) for it in complete(self._inner.processes())]

    delete = _blocking(AsyncSandbox.delete)
    exec = _blocking(AsyncSandbox.exec)
    cell = _blocking(AsyncSandbox.cell)
    contexts = _blocking(AsyncSandbox.contexts)
    delete_context = _blocking(AsyncSandbox.delete_context)
    read_file = _blocking(AsyncSandbox.read_file)
    download = _blocking(AsyncSandbox.download)
    write_file = _blocking(AsyncSandbox.write_file)
    list_files = _blocking(AsyncSandbox.list_files)
    delete_file = _blocking(AsyncSandbox.delete_file)
