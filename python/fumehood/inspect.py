"""The provider behind inspect-ai's `sandbox="fumehood"`, which loads it by an entry point."""

from __future__ import annotations

import errno
import io
import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, overload

import anyio
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel, model_validator

from fumehood import AsyncSandbox, Client, Output, Result, SandboxError

if TYPE_CHECKING:
    from typing_extensions import Buffer, Self

__all__ = ["FumehoodConfig", "FumehoodSandboxEnvironment"]

_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "m": 60,
    "h": 3600,
    "day": 86_400,
    "month": 2_630_016,
    "year": 31_557_600,
}
_ERRNO: dict[str | None, int] = {
    "not_found": errno.ENOENT,
    "already_exists": errno.EEXIST,
    "permission_denied": errno.EACCES,
    "is_a_directory": errno.EISDIR,
    "not_a_directory": errno.ENOTDIR,
    "too_large": errno.EFBIG,
    "invalid": errno.EINVAL,
}
_CANNOT_EXECUTE = 126
_KILLED = 137


class FumehoodConfig(BaseModel, frozen=True, extra="forbid"):
    """Where samples run: on this machine under `policy`, or on the server at `url`.

    `image` is the sandbox's root. A server's token is taken from FUMEHOOD_TOKEN, since inspect-ai
    writes this configuration into its logs.
    """

    policy: str | None = None
    image: str | None = None
    url: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.url is not None and self.policy is not None:
            raise ValueError("the policy of a server at a URL is its operator's")
        return self


_clients: dict[SandboxEnvironmentConfigType | None, Client] = {}


def _parse(config: SandboxEnvironmentConfigType | None) -> FumehoodConfig:
    if isinstance(config, str):
        is_url = config.startswith(("http://", "https://"))
        return FumehoodConfig(url=config) if is_url else FumehoodConfig(policy=config)
    if config is None or isinstance(config, FumehoodConfig):
        return config or FumehoodConfig()
    raise TypeError(f"fumehood takes a FumehoodConfig, and not a {type(config).__name__}")


def _client_for(config: SandboxEnvironmentConfigType | None) -> Client:
    if config not in _clients:
        parsed = _parse(config)
        client = _clients[config] = Client(parsed.url, policy=parsed.policy)
        # These reach only a private server, which runs no jobs and so needs no template.
        client._options.append("--cold")
        if parsed.policy is None:
            # inspect-ai has limits of its own for both.
            client._options += ["--timeout=none", "--output=none"]
        if parsed.image is not None:
            client._options.append(f"--sandbox-image={parsed.image}")
    return _clients[config]


@sandboxenv(name="fumehood")
class FumehoodSandboxEnvironment(SandboxEnvironment):
    """One sample's sandbox. `sandbox` has fumehood's own calls, such as cells and forks."""

    def __init__(self, sandbox: AsyncSandbox) -> None:
        super().__init__()
        self.sandbox = sandbox
        self._uid: str | None = None

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return FumehoodConfig(**config)

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        # A bad policy, image or token then fails the task once, and not every sample.
        await AsyncSandbox.list(client=_client_for(config))

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        if cleanup and (client := _clients.pop(config, None)):
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(client.close)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        sandbox = await AsyncSandbox.create(client=_client_for(config), rootfs=_parse(config).image)
        return {"default": cls(sandbox)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            # Leaving the block deletes it even if the sample has been cancelled.
            async with environment.as_type(FumehoodSandboxEnvironment).sandbox:
                pass

    @classmethod
    def default_concurrency(cls) -> int:
        # Each may use all of its policy's memory, so this is inspect-ai's default for Docker.
        return 2 * len(os.sched_getaffinity(0))

    def default_polling_interval(self) -> float:
        return 0.2

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        await self._check_user(user)
        # A server refuses a timeout above the sandbox's own, which applies in any case.
        longest = _to_seconds(self.sandbox._limits["timeout"])
        asked = timeout if timeout and timeout < longest else None
        try:
            result = await self.sandbox.exec(
                cmd, stdin=input or "", cwd=cwd, env=env, timeout=asked, on_output=_OutputLimit()
            )
        except SandboxError as error:
            if error.code != "invalid":
                raise SandboxUnavailableError(str(error)) from error
            # A model can cause this with a bad folder or argument, and can try again.
            return ExecResult(False, _CANNOT_EXECUTE, "", f"{error}\n")
        printed = result.stdout + result.stderr
        if result.limit == "time":
            message = f"Command timed out after {asked or longest:g} seconds"
            raise SandboxTimeoutError(message, printed, reason="command")
        if result.limit == "output":
            raise OutputLimitExceededError(self.sandbox._limits["output"], printed)
        return _to_exec_result(cmd[0], result)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        await self._check_user(user)
        with _as_file_errors(file):
            await self.sandbox.write_file(file, contents)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        await self._check_user(user)
        contents = _LimitedFile()
        with _as_file_errors(file):
            await self.sandbox.download(file, contents)
        return contents.getvalue().decode() if text else contents.getvalue()

    async def _check_user(self, user: str | None) -> None:
        if user is None:
            return
        if self._uid is None:
            status = await self.read_file("/proc/self/status")
            self._uid = status.partition("\nUid:")[2].split()[0]
        name = "root" if self._uid == "0" else "sandbox"
        if user not in (name, self._uid):
            raise SandboxUserUnsupportedError(
                f"a fumehood sandbox has one user, {name}, and cannot act as {user!r}"
            )


class _OutputLimit:
    """Ends a command when either of its streams passes inspect-ai's limit."""

    def __init__(self) -> None:
        self._sizes: Counter[str] = Counter()
        self._kept: list[str] = []

    def __call__(self, output: Output) -> None:
        data = output.text.encode()
        room = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE - self._sizes[output.stream]
        if len(data) > room:
            kept = "".join(self._kept) + data[:room].decode(errors="ignore")
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, kept)
        self._sizes[output.stream] += len(data)
        self._kept.append(output.text)


class _LimitedFile(io.BytesIO):
    def write(self, data: Buffer, /) -> int:
        if self.tell() + memoryview(data).nbytes > SandboxEnvironmentLimits.MAX_READ_FILE_SIZE:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return super().write(data)


@contextmanager
def _as_file_errors(file: str) -> Iterator[None]:
    """inspect-ai tells the model of an `OSError` by its `strerror` and its `filename`."""
    try:
        yield
    except SandboxError as error:
        if (number := _ERRNO.get(error.code)) is None:
            raise SandboxUnavailableError(str(error)) from error
        reason = str(error) if error.code in ("invalid", "too_large") else os.strerror(number)
        raise OSError(number, reason, file) from error


def _to_seconds(limit: str) -> float:
    """Reads a time as the server writes it, such as "1h30m", "2days" or "none"."""
    parts = re.findall(r"(\d+)(day|month|year|[num]s|[smh])", limit)
    return sum(int(count) * _SECONDS[unit] for count, unit in parts) or math.inf


def _to_exec_result(program: str, result: Result) -> ExecResult[str]:
    outcome, stderr = result.receipt["outcome"], result.stderr
    if result.limit:
        stderr += f"fumehood: ended by the {result.limit} limit\n"
        return ExecResult(False, _KILLED, result.stdout, stderr)
    code = outcome["code"] if "code" in outcome else 128 + outcome["signal"]
    # A program that never started has printed nothing, and only the receipt says why.
    for denial in result.receipt.get("denials", ()) if code and not stderr else ():
        if (denial["operation"], denial["target"]) == ("execute", program):
            if code == _CANNOT_EXECUTE:
                raise PermissionError(errno.EACCES, denial["rule"], program)
            stderr = f"{program}: {denial['rule']}\n"
    return ExecResult(code == 0, code, result.stdout, stderr)
